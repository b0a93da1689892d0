"""Sizes that wait on a vocabulary, and `{of: NAME}`."""

import itertools
import math
import operator
import re
from dataclasses import replace

import pytest

from pipeline import PipelineError, parse
from pipeline.compiler import checker
from pipeline.compiler.schema.inputs import Input
from pipeline.extend import Layer, Ref, dense, fan_in
from pipeline.ir.layer import REGISTRY
from pipeline.ir.sizes import is_known, same_size, symbolic
from tests.layers.test_every_layer import EXAMPLES
from tests.support.engines import graph_of, refusal, spec_text

K, M = symbolic("k"), symbolic("m")
INPUTS = "inputs:\n  x: {type: dense, size: 3}\n  k: {type: ids, classes: auto}\nlayers:\n"
WIDE = INPUTS + "  f: {op: fc, input: x, size: {of: k}}\n"


def check(text, **sizes):
    return checker.check(parse(text), sizes)


def test_formulas_are_simplified():
    assert [K + 1 - 1, 3 * K // K, K - K, (4 * K + 3) // 4, 6 * K % 3, (2 * K + 2) // (K + 1)] == [K, 3, 0, K, 0, 2]
    assert [str(each) for each in (K - 1, 2 * (K + M) + 1, 5 - K, (K + 1) // 2)] == [
        "k-1",
        "2*k+2*m+1",
        "-k+5",
        "((k+1)//2)",
    ]
    assert not isinstance(K, int)
    assert same_size(K, 3) and same_size(K, M) and not same_size(K, K + 1)


def test_arithmetic_agrees_with_numbers():
    operations = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
    sides = [lambda k, m: k, lambda k, m: 4, lambda k, m: 2 * k + 3, lambda k, m: k * m, lambda k, m: k // 2 + m]
    for operation, a, b in itertools.product(operations, sides, sides):
        formula = operation(a(K, M), b(K, M))
        for k, m in [(1, 1), (2, 7), (9, 4)]:
            value = formula if is_known(formula) else formula.evaluate({"k": k, "m": m}.get)
            assert value == operation(a(k, m), b(k, m)), formula


def test_an_equality_is_settled_once_the_vocabulary_is_fitted():
    text = WIDE + "  s: {op: slice, input: f, start: 1}\n  t: {op: add, input: [s, x]}"
    assert str(check(text).type_of("s")) == "dense[k-1]"
    assert str(check(text, k=4).type_of("t")) == "dense[3]"
    with pytest.raises(PipelineError, match=r"`s` is \[4\] and `x` is \[3\]"):
        check(text, k=5)


def test_sizes_that_no_vocabulary_can_make_equal_are_refused_at_once():
    with pytest.raises(PipelineError, match=r"`s` is \[k-1\] and `f` is \[k\]"):
        check(WIDE + "  s: {op: slice, input: f, start: 1}\n  t: {op: add, input: [s, f]}")


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_every_layer_takes_symbolic_sizes(example, monkeypatch):
    """With the first size of each input unknown, the sizes that are found are right, or else symbolic."""
    spec = parse(spec_text(example.text))
    known = checker.check(spec)
    first = {name: type.shape[0] for name, type in known.inputs.items()}

    def symbolic_type(self, name, fitted_size):
        type = known.inputs[name]
        return type if first[name] == 1 else replace(type, shape=(symbolic(name), *type.shape[1:]))

    monkeypatch.setattr(Input, "static_type", symbolic_type)
    graph = checker.check(spec)
    assert graph.nodes.keys() == known.nodes.keys()
    pairs = [(graph.type_of(name).shape, known.type_of(name).shape) for name in known.nodes]
    pairs += [(graph.parameters[name].shape, each.shape) for name, each in known.parameters.items()]
    for got, want in pairs:
        for size, number in zip(got, want, strict=True):
            if is_known(size) or set(size.variables) <= first.keys():
                assert (size if is_known(size) else size.evaluate(first.get)) == number


def plugin(monkeypatch, rule):
    class Plugin(Layer):
        op = "plugin"
        input: Ref

        def infer(self, scope, input):
            size = rule(input.size)
            if not size:
                raise scope.problem(f"cannot take {input.size} values", input)
            scope.parameter("weight", (input.size, size), None, fan_in(input.size))
            return dense(size, levels=input.levels)

    monkeypatch.setitem(REGISTRY, "plugin", Plugin)
    return WIDE + "  out: {op: plugin, input: f}\n"


@pytest.mark.parametrize(
    ("rule", "shown"),
    [
        (lambda size: size // 2 + 1, "(k//2)+1"),
        (lambda size: size % 2 == 0 and size // 2, "out"),
        (lambda size: size >= 4 and 7, "7"),
        (lambda size: size <= 10 and size, "out"),
        (lambda size: min(size, 32), "out"),
        (lambda size: math.ceil(math.sqrt(size)), "out"),
        (lambda size: len(range(size)), "out"),
    ],
)
def test_a_plugin_may_treat_a_size_as_a_number(monkeypatch, rule, shown):
    text = plugin(monkeypatch, rule)
    graph = check(text)
    assert (str(graph.type_of("out")), graph.parameter_count) == (f"dense[{shown}]", None)
    assert check(text, k=8).type_of("out").size == rule(8)


@pytest.mark.parametrize("rule", [lambda size: 0, lambda size: size < 0])
def test_a_plugin_that_takes_no_size_is_refused_without_an_invented_number(monkeypatch, rule):
    with pytest.raises(PipelineError) as caught:
        check(plugin(monkeypatch, rule))
    (found,) = caught.value.diagnostics
    assert not re.search(r"\d", found.message) and found.layer == "out"


def test_a_fix_writes_a_symbolic_size_as_a_spec_does():
    wider = "  g: {op: fc, input: x, size: {of: k, plus: 1}, act: softmax}\n"
    with pytest.raises(PipelineError, match=re.escape("Give `g` `size: {of: k}`")):
        check(INPUTS + wider + "  cost: {op: cross_entropy, input: g, label: k}")


def test_any_whole_number_may_be_the_size_of_an_input():
    text = WIDE + "  twice: {op: repeat, input: f, times: 2}\n  out: {op: slice, input: twice, start: {of: k, plus: 1}}"
    assert str(check(text).type_of("out")) == "dense[k-1]"
    assert check(text, k=5).type_of("out").size == 4


def test_the_size_of_a_layer_that_is_written_later_and_not_read():
    graph = graph_of("""
        wide: {op: fc, input: y, size: {of: both, plus: 1}}
        both: {op: concat, input: [x, x]}
        out: {op: reshape, input: wide, shape: [1, {of: wide}]}
    """)
    assert graph.type_of("out").shape == (1, 13)
    assert list(graph.inputs) == ["y"]


def test_a_block_is_as_wide_as_its_input():
    graph = check(
        """
blocks:
  residual:
    args: {input: null}
    layers:
      hidden: {op: fc, input: $input, size: 7}
      again: {op: fc, input: hidden, size: {of: hidden}}
      back: {op: fc, input: again, size: {of: $input}}
      sum: {op: add, input: [$input, back]}
"""
        + WIDE
        + "  hidden: {op: fc, input: x, size: 5}\n  a: {op: residual, input: hidden}\n  b: {op: residual, input: f}"
    )
    assert [graph.type_of(name).size for name in ("a.again", "a.back", "b.back")] == [7, 5, K]


def test_sizes_inside_a_step_network():
    graph = graph_of("""
        steps:
          op: step_network
          each: {step: xs}
          memories: {before: state, other: {previous: sum, size: {of: step, plus: 1}}}
          layers:
            state: {op: fc, input: [step, before], size: {of: later}}
            sum: {op: fc, input: [state, other], size: {of: step, plus: 1}}
        later: {op: fc, input: x, size: 9}
        out: {op: concat, input: [state, sum]}
    """)
    assert graph.type_of("out").size == 9 + 7


@pytest.mark.parametrize(
    ("size", "said"),
    [
        ("{of: hiden}", "Did you mean `hidden`?"),
        ("{of: out}", "in a circle"),
        ("{of: hidden, plus: -2}", "should be greater than 0, but is `0`"),
        ("{of: score}", "has no size"),
    ],
)
def test_a_size_that_cannot_be_taken(size, said):
    before = "hidden: {op: fc, input: x, size: 2}\nscore: {op: mean, input: x}\n"
    assert said in refusal(before + f"out: {{op: fc, input: x, size: {size}}}")
