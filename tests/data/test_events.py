"""Histories from an event log, the split of each user's last events, and shared vocabularies."""

import random

import pytest

from pipeline.compiler.checker import check
from pipeline.compiler.spec import parse_spec
from pipeline.data import events, fit_encoders, open_splits, read_rows, sorting
from pipeline.syntax.diagnostics import PipelineError
from tests.support.rows import unpack

INPUTS = "x: {type: ids, size: 999}, past: {type: ids, size: 999, from: x, history: 3}"
SERIES = "train: log.csv, series: {time: t, group: user}"
SHARED = "item: {type: ids, vocabulary: {min_count: 2}}, other: {type: ids, vocabulary: {of: item}}"


def spec_of(folder, inputs, data, layers="y: {op: embedding, input: x, size: 2}"):
    return parse_spec(f"inputs: {{{inputs}}}\nlayers: {{{layers}}}\ndata: {{{data}}}", folder=folder)


@pytest.fixture
def log(tmp_path):
    """Event `t` of user `u` is `100 * u + t`. User 3's events 1 and 2 have the same time."""
    rows = [(100 * user + t, user, t) for user, count in enumerate([9, 1, 2]) for t in range(count)]
    rows += [(300, 3, 0), (301, 3, 1), (302, 3, 1), *((300 + t, 3, t) for t in range(3, 7))]
    random.Random(0).shuffle(rows)
    (tmp_path / "log.csv").write_text("x,user,t\n" + "".join("{},{},{}\n".format(*row) for row in rows))
    return [row[0] for row in rows]


def histories(graph, batches):
    found = {}
    for batch in batches:
        found |= zip(*(unpack(name, graph.inputs[name], batch.arrays) for name in ("x", "past")), strict=True)
    return found


def splits_of(folder, data):
    layers = "y: {op: embedding, input: past, size: 1}, cost: {op: sum_loss, input: y}"
    graph = check(spec := spec_of(folder, INPUTS, f"{SERIES}, {data}", layers))
    splits = open_splits(spec, fit_encoders(spec), graph)
    return [
        histories(graph, each.batches(4)) if each else {} for each in (splits.train, splits.validation, splits.test)
    ]


@pytest.mark.parametrize("is_cut_small", [False, True])
def test_the_last_events_are_held_out_and_see_only_earlier_splits(tmp_path, log, monkeypatch, is_cut_small):
    if is_cut_small:
        monkeypatch.setattr(sorting, "CHUNK_BYTES", 100)
        monkeypatch.setattr(events, "EVENTS_AT_ONCE", 4)
    train, validation, test = splits_of(tmp_path, "validation: {last: 2}, test: {last: 2}")
    assert test == {7: [4, 5, 6], 8: [4, 5, 6], 201: [200], 305: test[305], 306: test[305]}
    assert test[305][1:] == [303, 304]
    assert {x: sorted(past) for x, past in validation.items()} == {
        **dict.fromkeys([5, 6], [2, 3, 4]),  # noqa: RUF024
        **dict.fromkeys([303, 304], [300, 301, 302]),  # noqa: RUF024
    }
    firsts = {0: [], 100: [], 200: [], 300: []}
    assert train == firsts | {1: [0], 2: [0, 1], 3: [0, 1, 2], 4: [1, 2, 3], 301: [300], 302: [300]}


def test_after_a_split_by_time_a_row_sees_all_that_came_before_it(tmp_path, log):
    train, _, test = splits_of(tmp_path, "test: {start: 7}")
    assert test == {7: [4, 5, 6], 8: [5, 6, 7]}
    assert not test.keys() & {x for past in train.values() for x in past}


def test_prediction_keeps_the_order_of_the_file_and_takes_given_histories(tmp_path, log):
    spec = spec_of(tmp_path, INPUTS, SERIES)
    graph, encoders = check(spec), fit_encoders(spec)
    (tmp_path / "asked.jsonl").write_text('{"x": 1, "x.history": [5, 6, 7, 8]}\n{"x": 2, "x.history": []}\n')
    from_log, given = (
        histories(graph, (rows.batch for rows in read_rows(tmp_path / name, encoders, graph.inputs, size=4)))
        for name in ("log.csv", "asked.jsonl")
    )
    assert list(from_log) == log and from_log[8] == [5, 6, 7]
    assert given == {1: [6, 7, 8], 2: []}


def test_a_shared_vocabulary_counts_each_cell_once(tmp_path):
    (tmp_path / "log.csv").write_text("item,other,user,t\na,b,1,1\nb,c,1,2\nb,a,1,3\nd,e,1,4\nf,e,1,5\n")
    inputs = SHARED + ", past: {type: ids, from: item, history: 9, vocabulary: {of: item}}"
    layers = ", ".join(f"{name}_: {{op: embedding, input: {name}, size: 2, weight: w}}" for name in ("item", "other"))
    encoders = fit_encoders(spec_of(tmp_path, inputs, SERIES, layers))
    assert {each.names for each in encoders.inputs.values()} == {("b", "a", "e", "<unknown>")}
    # As when `start_from` takes only the weights that read `other`.
    (tmp_path / "log.csv").write_text("item,other,user,t\nz,z,1,1\n")
    again = fit_encoders(spec_of(tmp_path, inputs, SERIES, layers), known=encoders.only(["other"]))
    assert again["item"].names == encoders["item"].names


@pytest.mark.parametrize(
    ("inputs", "data", "message"),
    [
        (INPUTS, "train: log.csv", "needs `data.series`"),
        (INPUTS, "series: {time: t}", "needs `data.series.group`"),
        (INPUTS, SERIES + ", test: {where: {fold: 1}}", "split `test` by its `time` or its `group`"),
        (INPUTS, "test: {last: 1}", "needs a `series`"),
        (INPUTS, SERIES + ", test: 0.1, validation: {last: 1}", "cannot have the `last` ones"),
        (INPUTS + ", next: {type: dense, ahead: 1}", SERIES, "cannot go with `window`"),
        (INPUTS + ", " + SHARED.replace("of: item", "of: iten"), SERIES, "Did you mean `item`"),
        (INPUTS + ", " + SHARED.replace("of: item", "of: item, max_size: 3"), SERIES, "belong there"),
    ],
)
def test_refusals(inputs, data, message):
    with pytest.raises(PipelineError, match=message):
        check(spec_of(".", inputs, data))
