"""Scalars, variables, loops, `--set`, and the limits on them."""

import json
from pathlib import Path

import pytest

from pipeline.compiler.checker import check
from pipeline.compiler.spec import parse_spec
from pipeline.syntax.diagnostics import PipelineError, Source
from pipeline.syntax.loader import parse_tree
from pipeline.syntax.templates import Expander

SPEC = """\
vars: {hidden: 4, wide: $(hidden * 2), sizes: [1, 2]}
inputs:
  x: {type: dense, size: 6}
layers:
  first: {op: fc, input: x, size: $wide, dropout: 0.5}
  heads:
    for: {n: $sizes}
    do:
      head_$n: {op: fc, input: first, size: $n}
train: {optimizer: sgd}
"""


def expanded(text, variables="{}"):
    return Expander(parse_tree(Source("vars", variables))).expand(parse_tree(Source("text", text)), {}).plain()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (
            "[1e-3, 1_000, -.5, 007, no, True, ~, '3', 12:30]",
            [0.001, 1000, -0.5, "007", "no", True, None, "3", "12:30"],
        ),
        ("{a: &base {x: 1, y: 2}, b: {<<: *base, y: 3}}", {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}),
        ("[$n, $(n)x, a$n, $$n, $(n / 2), $(n * 0.5), $all]", [6, "6x", "a6", "$n", 3, 3.0, [1, 2]]),
        ("['$(all[1])', '$(max(n, 9))', '$(1 if n > 5 else 2)', $(len(all))]", [2, 9, 1, 2]),
        ("{for: {i: 1..3}, do: $i}", [1, 2, 3]),
        ("[0, {for: {i: 10..0 by -5}, do: [$i, x]}]", [0, 10, "x", 5, "x", 0, "x"]),
        ("{for: {i: 1..$(n - 6)}, do: $i}", []),
        ("{all: {for: {k: [a, b], v: $all}, do: {$k: $v}}}", {"a": 1, "b": 2}),
        ("{all: {for: {i: $all}, do: {for: {j: 1..$i}, do: {$i.$j: 0}}}}", {"1.1": 0, "2.1": 0, "2.2": 0}),
    ],
)
def test_expansion(text, value):
    assert expanded(text, "{n: $(2 * m), m: 3, all: [1, 2]}") == value


def sizes(*overrides):
    return {name: node.type.size for name, node in check(parse_spec(SPEC, overrides)).nodes.items()}


def test_set_applies_before_variables_expand():
    assert sizes() == {"first": 8, "head_1": 1, "head_2": 2}
    assert sizes("hidden=5", "vars.sizes=[7]") == {"first": 10, "head_7": 7}
    assert sizes("layers.first.size=$hidden", "sizes.1=3") == {"first": 4, "head_1": 1, "head_3": 3}


def test_set_creates_keys_and_joins_short_forms():
    spec = parse_spec(
        SPEC, ["train.optimizer.learning_rate=1e-2", "train.seed=3", "layers.first.dropout.scale=inference"]
    )
    assert (spec.train.optimizer.name, spec.train.optimizer.learning_rate, spec.train.seed) == ("sgd", 0.01, 3)
    dropout = check(spec).nodes["first"].layer.dropout
    assert (dropout.rate, dropout.scale) == (0.5, "inference")


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("hidden", "KEY=VALUE"),
        ("vars.hiden=3", "Did you mean `hidden`?"),
        ("train.epoch=3", "Did you mean `epochs`?"),
        ("train.epochs=many", "--set train.epochs=many: error"),
        ("sizes.2=3", "list of 2"),
    ],
)
def test_a_wrong_set_is_refused(override, said):
    with pytest.raises(PipelineError) as caught:
        sizes(override)
    assert said in str(caught.value)


def test_a_resolved_spec_is_the_same_spec():
    spec = parse_spec(SPEC + "description: Costs in $$, for $hidden\n")
    assert parse_spec(json.dumps(spec.resolved())).document == spec.document
    assert spec.document.description == "Costs in $, for 4"


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
DOUBLING = "vars:\n  a0: xx\n" + "".join(f"  a{n + 1}: $a{n}$a{n}\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a: " + "[" * 500 + "]" * 500, "more than 100 deep"),
        (ALIASES, "more than 1,000,000 values"),
        ("a: &a [*a]", "no complete anchor"),
        ("layers: {for: {i: 1..999999999999}, do: $i}", "more than 1,000,000 values"),
        (DOUBLING, "more than 10,000 characters"),
        ("a: $(9 ** 9 ** 9)", "cannot compute"),
        ("a: $(range(10 ** 12))", "at most 1,000,000"),
        ("a: !!python/object/apply:os.getcwd []", "has no meaning"),
    ],
    ids=lambda value: value[:24],
)
def test_limits(text, said):
    with pytest.raises(PipelineError, match=said):
        parse_spec(text)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + SPEC.replace("\n", "\r\n").encode(),
        b"---\n" + SPEC.replace("\n", "  \n\n").encode() + b"...\n",
        SPEC.replace("size: 6", 'size: "6"').replace("0.5", ".5").encode() + b"data:\n# train: none yet",
        b'version: "1"\n' + SPEC.replace("size: 6", "size: 6.0").replace("op: fc", "op: 'fc'").encode(),
    ],
)
def test_files_as_people_save_them(cli, saved):
    Path("clean.yaml").write_text(SPEC)
    Path("saved.yaml").write_bytes(saved)
    assert cli("check", "saved.yaml").out == cli("check", "clean.yaml").out


@pytest.mark.parametrize(
    ("text", "said"),
    [(f"```yaml\n{SPEC}```", "Remove the ```"), (f"version:\xa01\n{SPEC}", "Line 1 holds a no-break space")],
)
def test_text_copied_from_a_page_says_what_came_with_it(text, said):
    with pytest.raises(PipelineError, match=said):
        parse_spec(text)


def test_a_file_that_cannot_be_read_says_why(cli):
    Path("spec.yaml").write_bytes(SPEC.encode("utf-16"))
    assert "UTF-8" in cli("check", "spec.yaml", code=1).err
    assert "missing.yaml" in cli("check", "missing.yaml", code=1).err
    Path("spec.yaml").write_bytes(b"#" * 20_000_001)
    assert "at most 20 MB" in cli("check", "spec.yaml", code=1).err


@pytest.mark.parametrize(
    ("expression", "value"),
    [("3 ** 37", 3**37), ("(3 ** 37) / 3", 3**36), ("2 ** -2", 0.25), ("9 ** 0.5", 3), ("7 / 2", 3.5), ("1 / 0.5", 2)],
)
def test_whole_numbers_are_exact(expression, value):
    assert parse_spec(SPEC + f"description: is $({expression})\n").document.description == f"is {value}"


def test_or_does_not_pass_for_a_default():
    with pytest.raises(PipelineError, match="give true or false, and never"):
        parse_spec(SPEC, ["train.optimizer.learning_rate=$(hidden or 0.001)"])
