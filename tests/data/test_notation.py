"""What a cell means is decided by its own column: in the training files, and in the file at hand."""

import datetime
import decimal
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.data import Encoders, read_rows
from pipeline.data.errors import RowLog
from pipeline.data.files import table
from pipeline.syntax.diagnostics import PipelineError

NUMBER, DATE = "dense, fill: -1", "dense, date: [month, day]"


def as_csv(cells, delimiter):
    """With another column, whose numbers and dates must have no say."""
    others = ["1,5", "25/12/2024"] * len(cells)
    return f"x{delimiter}other\n" + "".join(f'"{a}"{delimiter}"{b}"\n' for a, b in zip(cells, others, strict=False))


@pytest.fixture
def read(load, write):
    """The values of `new` cells, and what is said of them, for a stored model that was trained on `trained`."""

    def read(declared, trained, new, delimiters=",,", data=""):
        write("a.csv", as_csv(trained, delimiters[0]))
        encoders = load(f"x: {{type: {declared}}}", f"train: a.csv, {data}").encoders
        stored, log = Encoders.from_json(json.loads(json.dumps(encoders.to_json()))), RowLog()
        path = write("b.csv", as_csv(new, delimiters[1])) if isinstance(new, list) else new
        parts = read_rows(path, stored, ["x"], size=1, keep=["other"] * isinstance(new, list), log=log)
        values = np.concatenate([rows.batch.arrays["x"].ravel() for rows in parts]).tolist()
        return values, "\n".join(map(str, log.close()))

    return read


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,5", 1.5), ("0,125", 0.125), ("1234,125", 1234.125), ("1,234,567", 1234567), ("12,34,567.5", 1234567.5),
        ("1.234,5", 1234.5), ("1'234.5", 1234.5), ("1\u202f234", 1234), ("1.250", 1.25), ("$5", 5), ("-$5.5", -5.5),
        ("$-5", -5), ("(US$ 1,200.50)", -1200.5), ("12,50 €", 12.5), ("CHF 3.25", 3.25), ("2.5-", -2.5),
        ("12.5%", 0.125), ("Yes", 1), ("none", -1), ("1,5e3", 1500),
    ],
)  # fmt: skip
def test_a_number_that_needs_no_context(read, cell, value):
    assert read(NUMBER, ["1"], [cell])[0] == [value]


@pytest.mark.parametrize("cell", ["$", "%", "5 kg", "1,2,3", "2.10.3", "1-2", "$5%", "--5", "1 23"])
def test_what_is_not_a_number(read, cell):
    with pytest.raises(PipelineError, match="should be a number"):
        read(NUMBER, ["1"], [cell])


@pytest.mark.parametrize(
    ("trained", "new", "delimiters", "first"),
    [
        (["1"], ["1,250"], ",,", None),
        (["1"], ["1,250", "2,5"], ",;", 1.25),
        (["1"], ["1,250", "2,000.5"], ",,", 1250),
        (["2.5"], ["1,250"], ",,", None),
        (["2,5"], ["1,250"], ";,", 1.25),
        (["2,000.5"], ["1,250"], ",,", 1250),
        (["2,000", "2.5"], ["1,250"], ",,", 1250),
        (["2,5"], ["1,250", "2.5"], ";,", None),
        (["2.5"], ["1.250", "950"], ",;", None),
        (["1"], ["1.250", "2.5"], ",;", 1.25),
        (["2.5"], ["1.250"], ";;", 1.25),
        (["1"], ["1.250", "1.000.000"], ",;", 1250),
        (["1"], ["1.250", "1.000.000"], ",,", None),
        (["2.000,5", "1.100"], ["1.250"], "\t\t", 1250),
        (["1"], ["1.250", "2,5"], ",,", None),
        (["1"], ["€1.250"], ",,", None),
    ],
)
def test_a_mark_before_three_digits(read, trained, new, delimiters, first):
    if first is None:
        with pytest.raises(PipelineError, match=r"(?s)input `x` has .*data\.decimal"):
            read(NUMBER, trained, new, delimiters)
    else:
        assert read(NUMBER, trained, new, delimiters)[0][0] == first


def test_the_spec_s_decimal_mark_decides(read, write):
    assert read(NUMBER, ["1"], ["1.250", "1,250"], data="decimal: ','")[0] == [1250, 1.25]
    with pytest.raises(PipelineError, match="but the decimal mark is `,`"):
        read(NUMBER, ["1"], ["1.5"], data="decimal: ','")
    mixed = write("b.jsonl", [{"x": 1.125}, {"x": "1.125"}])
    assert read(NUMBER, ["1"], mixed, data="decimal: ','")[0] == [1.125, 1125]


@pytest.mark.parametrize(
    ("trained", "new", "first"),
    [
        (["2024-01-31"], ["03/04/2024"], None),
        (["2024-01-31"], ["03/04/2024", "04/25/2024"], [3, 4]),
        (["31/01/2024"], ["03/04/2024"], [4, 3]),
        (["31/01/2024"], ["03/04/2024", "04/25/2024"], None),
        (["31/01/2024"], ["04/25/2024"], [4, 25]),
        (["2024-01-31"], ["05/05/2024"], [5, 5]),
    ],
)
def test_the_order_of_day_and_month(read, trained, new, first):
    if first is None:
        with pytest.raises(PipelineError, match="day or month may come first"):
            read(DATE, trained, new)
    else:
        assert read(DATE, trained, new)[0][:2] == first


def test_training_files_may_show_their_order_late_or_each_have_their_own(load, write, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_BYTES", 20)
    write("a.csv", "x\n" + "01/02/2024\n" * 9 + "13/02/2024\n")
    assert load(f"x: {{type: {DATE}}}", "train: a.csv").values("x")[0] == [2, 1]
    write("b.csv", "x\n13/02/2024\n01/02/2024\n")
    write("c.csv", "x\n02/13/2024\n01/02/2024\n")
    assert load(f"x: {{type: {DATE}}}", "train: [b.csv, c.csv]").values("x") == [[2, 13], [2, 1], [2, 13], [1, 2]]


def test_unix_times(read):
    hour = "dense, date: [year, month, day, hour]"
    cells = ["1701011200", "1701011200000", "1701011200000000", "1701011200000000000", "1701011200.25"]
    assert read(hour, ["20231126"], cells)[0] == [2023, 11, 26, 15] * 5
    with pytest.raises(PipelineError, match="Unix seconds"):
        read(hour, ["20231126"], ["2023112615"])
    assert read(hour, ["0"], ["-3600"], data="dates: '%s'")[0] == [1969, 12, 31, 23]


def test_a_change_of_unit_is_told(read):
    assert "percent signs here and not in the training data" in read(NUMBER, ["12.5"], ["12.5%"])[1]
    assert "percent signs in the training data and not here" in read(NUMBER, ["12.5%"], ["12.5"])[1]
    assert "mixes the currencies $ and €" in read(NUMBER, ["$1"], ["€1"])[1]
    assert read(NUMBER, ["$1"], ["$2", "3"]) == ([2, 3], "")


def test_equal_numbers_are_one_category(read, tmp_path):
    vocabulary, words = "ids, vocabulary: auto", ["1.1", "1.10", "2.5", "7", "7.00"]
    assert read(vocabulary, words, ["1.10", "1.1", "2.50", "2,5", "7.00", "7.0", "07"])[0] == [1, 0, 2, 2, 3, 3, 4]
    assert read(vocabulary, ["2.50", "7.00"], ["7", "2.5", "7E+00", "7e0"])[0] == [1, 0, 1, 2]
    pq.write_table(pa.table({"x": [decimal.Decimal("7.00"), decimal.Decimal("2.50")]}), tmp_path / "b.parquet")
    assert read(vocabulary, ["2.5", "7"], tmp_path / "b.parquet")[0] == [1, 0]


@pytest.mark.parametrize(
    ("trained", "new"),
    [("1018.0", "1018"), ("1018", "1018.0"), ("1018", "1018.00"), ("True", "TRUE"), ("é", "e\u0301")],
)
def test_a_hashed_value_is_spelled_as_in_training(read, trained, new):
    same, other, different = read("ids, hash: 1000003", [trained], [trained, new, "01018"])[0]
    assert same == other != different


def test_a_category_in_another_case_is_told(read):
    ids, told = read("ids, vocabulary: auto", ["Oslo", "Rome"], ["Rome", "Bern", "OSLO"])
    assert ids == [1, 2, 2] and "`x` (2 of 3)" in told
    assert "warning: `x` has `OSLO`, which is unknown to the model; it was trained on `Oslo`" in told


def test_missing_marks_by_column(load, write):
    write("a.csv", "x,y\nunknown,unknown\n-9,-9\n1,1\n")
    inputs = "x: {type: dense, fill: 0}, y: {type: ids, classes: auto}"
    loaded = load(inputs, "train: a.csv, missing: {X: [unknown, -9]}")
    assert loaded.values("x") == [[0], [0], [1]] and loaded.encoders["y"].names == ("-9", "1", "unknown")


def test_each_json_row_may_spell_a_key_its_own_way(read, write):
    assert read(NUMBER, ["1"], write("b.jsonl", [{"X": 1}, {"x": 2, "X": 9}, {"_x": 3}, {}]))[0] == [1, 2, 3, -1]
    with pytest.raises(PipelineError, match="either may be `x`"):
        read(NUMBER, ["1"], write("b.jsonl", [{"x": 1}, {"X": 1, "_x": 2}]))


def test_an_empty_row_is_named(read, write):
    values, told = read(NUMBER, ["1"], write("b.csv", "x,y\n1,1\n\n,\n2,2\n"))
    assert values == [1, 2] and "left out 1 row in which every cell is empty" in told and "b.csv:4" in told


def test_columns_in_the_names_of_folders(load, tmp_path):
    rows = pa.table({"x": [1, 2, 3], "sales region": ["a/b", None, "north"]})
    pq.write_to_dataset(rows, tmp_path / "sales", partition_cols=["sales region"])
    loaded = load("x: {type: ids, size: 9}, sales_region: {type: ids, vocabulary: [a/b, north]}", "train: sales")
    assert sorted(zip(loaded.values("x"), loaded.values("sales_region"), strict=True)) == [(1, 0), (2, 2), (3, 1)]


def test_a_point_in_a_spreadsheets_text_is_not_taken_for_a_decimal_point(load, tmp_path):
    def values(cells, data=""):
        book = openpyxl.Workbook()
        for cell in ("x", *cells):
            book.active.append([cell])
        book.save(tmp_path / "a.xlsx")
        return [value for [value] in load(f"x: {{type: {NUMBER}}}", f"train: a.xlsx, {data}").values("x")]

    with pytest.raises(PipelineError, match=r"`3\.125`, whose mark may be a decimal mark or stand between thousands"):
        values([900, "3.125"])
    assert values([900, 0.5, "3.125"], "decimal: ','") == [900, 0.5, 3125]
    assert values(["1.234,5", "3.125"]) == [1234.5, 3125]
    assert values(["0.50", "3.125"]) == [0.5, 3.125]
    assert values([3.125, "N.A."], "missing: N.A.") == [3.125, -1]


@pytest.mark.parametrize("other", ["Mom's Pie-crust", "mom\u2019s pie\u2013crust", "mom's\xa0pie-crust"])
def test_two_spellings_of_a_category_are_told(load, write, read, other):
    write("a.csv", as_csv(["mom's pie-crust", "mom's pie-crust", other, "jam"], ","))
    [warning] = (each.message for each in load("x: {type: ids, vocabulary: auto}", "train: a.csv").splits.warnings)
    assert warning.startswith("`mom's pie-crust` and `") and warning.endswith("in `x` are taken as two categories")
    assert not list(load("x: {type: ids, vocabulary: [a, A]}", "train: a.csv").encoders.spelling_warnings())
    assert "it was trained on `mom's pie-crust`" in read("ids, vocabulary: auto", ["mom's pie-crust"], [other])[1]


def test_a_spreadsheet(load, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Orders")
    for row in (
        ["Orders"],
        [],
        ["X", "Code", "Day"],
        [1.125, "007", datetime.date(2024, 3, 4)],
        ["NA", 7, "25.12.2024"],
    ):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    inputs = f"x: {{type: {NUMBER}}}, code: {{type: ids, classes: auto}}, day: {{type: {DATE}}}"
    loaded = load(inputs, "train: a.xlsx")
    assert loaded.values("x") == [[1.125], [-1]] and loaded.values("day") == [[3, 4], [12, 25]]
    assert loaded.encoders["code"].names == ("007", "7")
    with pytest.raises(PipelineError, match=r"a\.xlsx:5: error: row 2: input `x` has a missing value"):
        load("x: {type: dense, size: 1}", "train: a.xlsx")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", 'x,y\n"[1,2]",0\n,0\nNA,0\n"[3,null]",0\n'),
        ("rows.jsonl", [{"x": x} for x in ([1, 2], None, None, [3, None])]),
    ],
)
def test_a_vector_that_is_missing_as_a_whole_is_filled(write, load, name, content):
    write(name, content)
    loaded = load("x: {type: dense, size: 2, fill: -1}", f"train: {name}")
    assert loaded.values("x") == [[1, 2], [-1, -1], [-1, -1], [3, -1]]
    write("empty.jsonl", [{"x": None}])
    assert load("x: {type: dense, size: 2, fill: -1}", "train: empty.jsonl").values("x") == [[-1, -1]]
    write("short.jsonl", [{"x": None}, {"x": [1]}])
    with pytest.raises(PipelineError, match=r"row 2: .* should have 2 values"):
        load("x: {type: dense, size: 2, fill: -1}", "train: short.jsonl")


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_a_duration_is_read_in_the_unit_of_its_table_with_a_warning(tmp_path, load, unit):
    pq.write_table(pa.table({"x": pa.array([1, 2], pa.duration(unit))}), tmp_path / "rows.parquet")
    loaded = load("x: {type: dense, from: [x]}", "train: rows.parquet")
    assert loaded.values("x") == [[1], [2]]
    assert [f"`x` has durations, read in {unit}" in each.message for each in loaded.splits.warnings] == [True]
