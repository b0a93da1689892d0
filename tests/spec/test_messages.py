"""Each file in messages/ is a wrong spec, a line of `=====`, and all that `pipeline check` says about it."""

from pathlib import Path

import pytest

from pipeline import PipelineError
from tests.support.engines import graph_of

FIXTURES = sorted(Path(__file__).with_name("messages").glob("*.txt"))


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_message(cli, path):
    spec, expected = path.read_text().split("=====\n")
    Path("spec.yaml").write_text(spec)
    result = cli("check", "spec.yaml", code=1)
    assert (result.out, result.err) == ("", expected)


def test_the_fix_for_an_lstm_on_a_flat_vector_works(cli):
    spec, message = FIXTURES[0].with_name("lstm_on_flat_vector.txt").read_text().split("=====\n")
    fix = message.split("add:  ")[1].split("  and use")[0]
    Path("spec.yaml").write_text(spec.replace("input: history", "input: steps") + f"  {fix}\n")
    assert "sequence of 24 x dense[16]" in cli("check", "spec.yaml").out


def diagnostic_of(text):
    with pytest.raises(PipelineError) as caught:
        graph_of(text)
    (found,) = caught.value.diagnostics
    return found


@pytest.mark.parametrize(
    ("text", "code", "fields"),
    [
        ("{op: to_sequence, input: xss}", "depth", {"most": 1}),
        ("{op: squared_error, input: x, label: one}", "size", {"resize": 1}),
        ("{op: power, input: x, exponent: y}", "size", {"wanted": 1}),
        ("{op: add, input: [x, one]}", "shape", {"op": "add"}),
        ("{op: concat, input: [x, bag], act: relu}", "gives-sparse", {"option": "act"}),
        ("{op: pool, input: xs, how: max, align: end}", "bad-option", {"predicate": "has no runs to align"}),
    ],
)
def test_a_diagnostic_has_a_code_and_fields(text, code, fields):
    found = diagnostic_of(text)
    assert found.code == code
    assert {key: found.fields[key] for key in fields} == fields


def test_a_diagnostic_gives_the_types_concerned_and_where_they_come_from():
    found = diagnostic_of("h: {op: fc, input: xs, size: 2}\nout: {op: fc, input: [h, x], size: 1}")
    assert [(each.name, each.size) for each in found.fields["types"]] == [("h", 2), ("x", 6)]
    assert [each.name for each in found.fields["roots"]] == ["xs", "x"]
