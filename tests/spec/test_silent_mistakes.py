"""What `check` says about specs that would otherwise give a wrong answer in silence."""

import pytest

from pipeline import PipelineError, parse
from pipeline.compiler.checker import check
from tests.support.engines import graph_of

NO_EFFECT = [
    ("op: accuracy, input: x, label: id", "threshold: 0.2"),
    ("op: accuracy, input: id, label: id", "top_k: 2"),
    ("op: accuracy, input: x, label: bag", "top_k: 2"),
    ("op: affine, input: x", "per: channel"),
    ("op: attention, input: xs, query: x", "score_act: relu"),
    ("op: batch_norm, input: x, statistics: batch", "momentum: 0.5"),
    ("op: batch_norm, input: x", "mean: {frozen: true}"),
    ("op: concat_steps, input: [xs, ys]", "level: inner"),
    ("op: context_window, input: xs, length: 1", "padding: true"),
    ("op: conv, input: image, channels: 1, kernel: 1", "dilation: 2"),
    ("op: fc, input: x, size: 2", "weight: {frozen: true, l2: 0.1}"),
    ("op: fc, input: x, size: 2, weights: {x: a}", "weight: b"),
    ("op: gru, input: xs, size: 2, projected: true", "input_weight: a"),
    ("op: gru, input: xs, size: 2, reset: before", "candidate_bias: a"),
    ("op: gru_cell, input: x, state: y, size: 6, bias: false", "candidate_bias: a"),
    ("op: image_pool, input: image, how: max, kernel: 2, padding: 1", "count_padding: true"),
    ("op: hierarchical_sigmoid, input: x, label: id, classes: 8", "pad_paths: true"),
    ("op: image_pool, input: image, how: max", "stride: 2"),
    ("op: normalize, input: x", "over: channels"),
    ("op: pool, input: xs, how: max", "level: inner"),
    ("op: prior_boxes, input: image, image: image, min_size: 2", "larger_square: last"),
    ("op: reduce, input: x, how: sum", "axis: 0"),
    ("op: resize, input: image, scale: 2, how: nearest", "align_corners: true"),
    ("op: step_network, each: {step: xs}, layers: {h: {op: fc, input: step, size: 2}}", "reverse: true"),
]


@pytest.mark.parametrize(("layer", "option"), NO_EFFECT)
def test_an_option_without_effect_is_reported(layer, option):
    assert not graph_of(f"{{{layer}}}").warnings
    (warning,) = graph_of(f"{{{layer}, {option}}}").warnings
    assert (warning.severity, warning.code) == ("warning", "no-effect")
    assert warning.fields["option"] == option.partition(":")[0]


SHARING = {
    "embeddings": "a: {op: embedding, input: p, size: 4, weight: t}, b: {op: embedding, input: q, size: 4, weight: t}",
    "after other layers": """pp: {op: pool, input: p, how: last}, qq: {op: concat, input: [q]},
        a: {op: fc, input: pp, size: 4, weight: t}, b: {op: lstm, input: qq, size: 1, input_weight: t}""",
    "in a step": """a: {op: embedding, input: p, size: 4, weight: t},
        b: {op: step_network, each: {word: q}, layers: {c: {op: embedding, input: word, size: 4, weight: t}}}""",
    "tied to the output": """a: {op: embedding, input: p, size: 4, weight: t},
        b: {op: fc, input: a, size: {of: q}, act: softmax, weight: {name: t, transposed: true}},
        cost: {op: cross_entropy, input: b, label: q}""",
    "one sequence": "a: {op: concat_steps, input: [p, q]}",
}


def two_inputs(p, q, layers=SHARING["embeddings"]):
    inputs = f"p: {{type: ids, sequence: true, {p}}}, q: {{type: ids, sequence: true, {q}}}"
    return parse(f"inputs: {{{inputs}}}\nlayers: {{{layers}}}")


@pytest.mark.parametrize("layers", SHARING.values(), ids=SHARING)
def test_two_counted_vocabularies_cannot_share_ids(layers):
    spec = two_inputs("vocabulary: {max_size: 3}", "vocabulary: {max_size: 3}", layers)
    with pytest.raises(PipelineError, match="have different vocabularies"):
        check(spec)
    trained = check(spec, {"p": 4, "q": 4})
    assert [each.code for each in trained.warnings] == ["two-vocabularies"]


@pytest.mark.parametrize(
    ("p", "q", "codes"),
    [
        ("vocabulary: words.txt", "vocabulary: {file: words.txt}", []),
        ("hash: 9", "hash: 9", []),
        ("vocabulary: auto", "vocabulary: auto, from: p", []),
        ("size: 3", "size: 3", []),
        ("vocabulary: [a, b]", "vocabulary: [b, a]", ["vocabularies-may-differ"]),
        ("classes: auto", "classes: auto", ["vocabularies-may-differ"]),
    ],
)
def test_other_vocabularies_may_share_a_table(p, q, codes):
    assert [each.code for each in check(two_inputs(p, q)).warnings] == codes


def test_the_fix_for_tables_of_two_sizes_is_one_vocabulary():
    with pytest.raises(PipelineError, match=r"give one `vocabulary: \{of: THE_OTHER\}`"):
        check(two_inputs("vocabulary: [a, b]", "vocabulary: [a]"))


HAND_MADE = """
inputs: {x: {type: dense, size: 2}, y: {type: dense, size: 2}}
layers:
  hidden: {op: fc, input: x, size: 2}
  guess: {op: activation, input: hidden, act: tanh}
  minus: {op: scale, input: LABEL, by: -1}
  difference: {op: add, input: [guess, minus]}
  squared: {op: multiply, input: [difference, difference]}
  cost: {op: sum_loss, input: squared}
"""


@pytest.mark.parametrize("label", ["y", "x"])
def test_a_hand_made_loss_is_not_the_output(label):
    graph = check(parse(HAND_MADE.replace("LABEL", label)))
    assert graph.outputs == ("guess",)
    assert list(graph.for_inference().inputs) == ["x"]
    assert [each.code for each in graph.warnings] == ["guessed-outputs"]
    assert not check(parse(HAND_MADE.replace("LABEL", label) + "outputs: [squared]")).warnings


def test_init_normal_zeroes_running_variances_but_no_other_stored_constant():
    text = """
    init: normal
    inputs: {x: {type: dense, size: 3}, y: {type: ids, size: 2}}
    layers:
      normed: {op: batch_norm, input: x}
      band: {op: quantiles, input: normed, calibrate: true}
      guess: {op: fc, input: x, size: 2, act: softmax}
      calibrated: {op: calibrate, input: guess, label: y}
      decision: {op: threshold, input: calibrated, label: y}
    """
    parameters = check(parse(text)).parameters
    wanted = {"normed.variance": 0, "band.stretch": 1, "calibrated.scale": 1, "decision.cut": 0.5}
    assert {name: parameters[name].init.mean for name in wanted} == wanted


@pytest.mark.parametrize(
    ("setting", "warned"),
    [
        ("train.optimizer={name: adam, learning_rate: $(a or b)}", True),
        ("train.epochs=true", True),
        ("layers.out={op: scale, input: x, by: true}", True),
        ("layers.out.weight={l2: true}", True),
        ("layers.out={op: step_network, each: {s: x}, layers: {h: {op: scale, input: s, by: true}}}", True),
        ("layers.out.bias=true", False),
        ("layers.out.dropout=false", False),
    ],
)
def test_true_in_place_of_a_number_is_warned_of(setting, warned):
    text = """
vars: {a: 0, b: 0.1}
inputs: {x: {type: dense, size: 1, sequence: true}}
layers: {out: {op: fc, input: x, size: 1}}"""
    warnings = check(parse(text, overrides=[setting])).warnings
    assert ["`true` is read as the number 1" in each.message for each in warnings] == [True] * warned
