"""Files as people save them give the same rows as a clean one, or a message that names the cause."""

import bz2
import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.data.files import table
from pipeline.syntax.diagnostics import PipelineError

INPUTS = (
    "price: {type: dense, fill: -1}, item_id: {type: ids, vocabulary: auto}, sold: {type: dense, date: [month, day]}"
)
CLEAN = "item_id,price,sold\n007,1234.5,2024-01-31\nZürich,,2024-02-03\n7,-0.25,2024-12-01\n"
SEMICOLONS = CLEAN.replace(",", ";")


def dated(*dates):
    text = CLEAN
    for old, new in zip(["2024-01-31", "2024-02-03", "2024-12-01"], dates, strict=True):
        text = text.replace(old, new)
    return text


def assert_clean(loaded):
    assert loaded.values("price") == [[1234.5], [-1], [-0.25]]
    assert [loaded.encoders["item_id"].names[id] for id in loaded.values("item_id")] == ["007", "Zürich", "7"]
    assert loaded.values("sold") == [[1, 31], [2, 3], [12, 1]]


SAME = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "spaces between thousands": SEMICOLONS.replace(".", ",").replace("1234", "1\u00a0234"),
    "commas between thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "points between thousands": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "amounts": CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "($0.25)"),
    "percentages": CLEAN.replace("1234.5", "123450%").replace("-0.25", "-25 %"),
    "Unix times": dated("1706659200", "1706918400000", "1733011200.5"),
    "title": "Prices, by item\n\nprice\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n7", "\n\n  \n,,\n7") + ",,\n\n",
    "header case": CLEAN.replace("item_id,price", "Item ID , PRICE"),
    "quotes after spaces": CLEAN.replace(",1234.5", ', "1234.5"'),
    "empty cells at the end": CLEAN.replace("-31\n", "-31,,\n"),
    "a cell of two lines": CLEAN.replace("\n", ",x\n").replace("03,x", '03,"a\n1,2,3,4"'),
    "NA": CLEAN.replace(",,", ",NA,"),
    "exponents and a typographic minus": CLEAN.replace("1234.5", "1.2345E+03").replace("-0.25", "\u22120.25"),
    "day first": dated("31/01/2024", "03/02/2024", "01/12/2024"),
    "month first": dated("1/31/24 1:05 PM", "2/3/24 11:00 AM", "12/1/24 0:00"),
    "points": dated("31.01.2024", "3.2.2024", "01.12.2024 08:00"),
    "month names": dated("31 Jan 2024", '"February 3, 2024"', "01-Dec-24"),
    "zones": dated("2024-01-31T23:00:00-08:00", "2024/02/03", "2024-12-01 00:00:00.5Z"),
}


@pytest.mark.parametrize("chunk_bytes", [1 << 20, 30])
@pytest.mark.parametrize("name", SAME)
def test_everyday_variants(load, write, monkeypatch, name, chunk_bytes):
    monkeypatch.setattr(table, "CHUNK_BYTES", chunk_bytes)
    write("a.csv", SAME[name])
    assert_clean(load(INPUTS, "train: a.csv"))


@pytest.mark.parametrize(
    ("content", "message", "option"),
    [
        (CLEAN.encode("cp1252"), "not utf-8 text.*data.encoding", "encoding: cp1252"),
        (CLEAN.encode("utf-16"), "not utf-8 text.*data.encoding", "encoding: utf-16"),
        (CLEAN.replace(",,", ",?,"), r":3: error: row 2: input `price` .* is `\?`.*data.missing", "missing: '?'"),
        (CLEAN.partition("\n")[2], "no column `price`.*data.columns", "columns: [item_id, price, sold]"),
        (CLEAN.replace(",", "~"), "no column `price`.*data.delimiter", "delimiter: '~'"),
        (dated("31012024", "03022024", "01122024"), "should be a date.*data.dates", "dates: '%d%m%Y'"),
        (CLEAN.replace("\n", ",x\n").replace("03,x", '03,"x'), ":3: .*quote.*data.quotes", "quotes: false"),
        (CLEAN + "Total,1234.25\n", ":5: error: row 4: it has 2 cells, but the header has 3", "bad_rows: 1"),
    ],
)
def test_the_message_names_the_option_that_helps(load, write, content, message, option):
    write("a.csv", content)
    with pytest.raises(PipelineError, match=f"(?s){message}"):
        load(INPUTS, "train: a.csv")
    assert_clean(load(INPUTS, f"train: a.csv, {option}"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", dated("01/02/2024", "03/02/2024", "01/12/2024"), "day or month may come first"),
        ("a.csv", dated("2024-02-30", "2024-02-03", "2024-12-01"), "should be a date, but is `2024-02-30`"),
        ("a.csv", "item_id;price;sold\n1;1,234;2024-01-01\n", "`1,234`"),
        ("a.csv", CLEAN.replace("price", "prize"), "Did you mean `prize`"),
        ("a.csv", CLEAN.replace("sold", "sold,price"), "columns 2 and 4 are both called `price`"),
        ("a.csv", CLEAN.replace("1234.5", "1,234.5"), "row 1: it has 4 cells"),
        ("a.csv", 'item_id,price,sold\n"a\nb",1,2024-01-01\n\nc,x,2024-01-01\n', "a.csv:5: error: row 2"),
        ("a.csv", "", "no rows"),
        ("a.csv", "item_id,price,sold\n", "no rows"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot read the file"),
        ("a.parquet", CLEAN, "cannot read the file"),
        ("a.xlsx", b"PK", "cannot read the spreadsheet"),
        ("a.npy", b"", "Save it as CSV"),
        ("a.jsonl", '[\n{"price": 1}\n]\n', "not JSON Lines"),
        (
            "a.jsonl",
            '{"item_id": 1, "price": 1, "sold": "2024-01-01"}\n\n{"price": 1,\n',
            ":3: error: row 2: not valid",
        ),
    ],
)
def test_what_cannot_be_read_is_refused(load, write, name, content, message):
    write(name, content)
    with pytest.raises(PipelineError, match=message):
        load(INPUTS, f"train: {name}")


def test_a_given_spelling_of_dates_comes_before_iso(load, write):
    write("a.csv", dated("2024-31-01", "2024-03-02", "2024-01-12"))
    assert_clean(load(INPUTS, "train: a.csv, dates: '%Y-%d-%m'"))


def test_json_lines_as_people_save_it(load, write):
    lines = [
        '\ufeff{"Item_ID": "007", "price": "1234.5", "sold": "2024-01-31", "more": {"a": 1}}',
        "",
        '  {"sold": "2024-02-03", "Item_ID": " Z\\u00fcrich "}',
        '{"Item_ID": 7.0, "price": -25e-2, "sold": "2024-12-01"}',
    ]
    write("a.JSONL", "\r\n".join(lines))
    assert_clean(load(INPUTS, "train: a.JSONL"))


def test_the_order_of_day_and_month_holds_for_the_whole_file(load, write):
    write("a.csv", dated("31/01/2024", "03/02/2024", "01/12/2024"))
    assert load(INPUTS, "train: a.csv, test: {where: {item_id: 7}}").values("sold", "test") == [[12, 1]]


@pytest.mark.parametrize(
    ("column", "names"),
    [
        (pa.array([0.1, 2], pa.float32()), ("0.1", "2")),
        (pa.array([b"\xfe", b"\xff"], pa.binary(1)), ("\\xfe", "\\xff")),
        (pa.array([bytes(16)], pa.uuid()), ("00000000-0000-0000-0000-000000000000",)),
    ],
)
def test_parquet_categories(load, tmp_path, column, names):
    pq.write_table(pa.table({"x": column}), tmp_path / "a.parquet")
    assert load("x: {type: ids, classes: auto}", "train: a.parquet").encoders["x"].names == names


def test_parquet_types(load, tmp_path):
    columns = {
        "item_id": pa.array(["007", "Zürich", "7"], pa.large_string()).dictionary_encode(),
        "price": pa.array([1234.5, None, -0.25]).cast(pa.decimal128(8, 2)),
        "sold": pa.array(["2024-01-30T20:00Z", "2024-02-03T00:00Z", "2024-12-01T00:00Z"]).cast(
            pa.timestamp("ns", "+09:00")
        ),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert_clean(load(INPUTS, "train: a.parquet"))


@pytest.mark.parametrize("train", ["'[x]/part-*'", "'[x]'", "['[x]/part-2*', '[x]/part-1*']"])
def test_patterns_folders_and_compression(load, write, train):
    header, *rows = CLEAN.splitlines(keepends=True)
    write("[x]/part-2.csv.gz", gzip.compress((header + rows[0] + rows[1]).encode()))
    write("[x]/part-10.tsv.bz2", bz2.compress((header + rows[2]).replace(",", "\t").encode()))
    write("[x]/_SUCCESS", "")
    assert_clean(load(INPUTS, f"train: {train}"))


def test_a_missing_file_is_reported_at_its_line(load, write):
    write("train.csv", CLEAN)
    with pytest.raises(PipelineError, match=r"(?s)spec\.yaml:3:.*no data file.*Did you mean `train\.csv`"):
        load(INPUTS, "train: trian.csv")


def test_column_ranges(load, write):
    write("a.csv", "c08,c09,c10,low,mid,high\n1,2,3,4,5,6\n")
    loaded = load("x: {type: dense, from: c08..c10}, y: {type: dense, from: [low..high, c08]}", "train: a.csv")
    assert (loaded.values("x"), loaded.values("y")) == ([[1, 2, 3]], [[4, 5, 6, 1]])


def test_libsvm(load, write):
    write("a.txt", "# made by hand\n+1 qid:3 1:0.5 7:-2 # first\n-1\n")
    inputs = "features: {type: sparse, size: 8, values: true}, label: {type: ids, classes: auto}"
    loaded = load(inputs, "train: a.txt, format: libsvm")
    assert (loaded.values("features"), loaded.values("label")) == ([[[1, 0.5], [7, -2]], []], [1, 0])
    write("a.libsvm", "1 1:0.5\n1 2\n")
    with pytest.raises(PipelineError, match=r"a\.libsvm:2: .*`id:value` pairs"):
        load(inputs, "train: a.libsvm")


def test_the_budget_of_bad_rows(load, write):
    write("a.csv", "x\n" + "1\n" * 17 + "a\nb\nc\n")
    for budget in (3, 0.15):
        splits = load("x: {type: dense, standardize: true}", f"train: a.csv, bad_rows: {budget}").splits
        assert (splits.train.rows, splits.bad_rows) == (17, 3)
        assert "left out 3 bad rows of 20" in str(splits.warnings[0]) and "a.csv:19: row 18" in str(splits.warnings[0])
    for budget in (2, 0.14):
        with pytest.raises(PipelineError, match=f"3 bad rows in 20: more than `data.bad_rows: {budget}`"):
            load("x: {type: dense, size: 1}", f"train: a.csv, bad_rows: {budget}")


def test_a_row_that_is_filled_only_in_a_column_that_no_input_reads_is_not_empty(write, load):
    write("a.csv", "id,x,note\n1,5,\n,,kept\n,,\n")
    loaded = load("x: {type: dense, fill: -1}", "train: a.csv")
    assert loaded.values("x") == [[5], [-1]]
    assert "left out 1 row in which every cell is empty" in loaded.splits.warnings[0].message
