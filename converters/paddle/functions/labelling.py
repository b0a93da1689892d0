"""Labelling sequences: CRF and CTC, and their evaluators."""

from collections.abc import Sequence

from converters.core.recording import WeightView
from converters.paddle import notes
from converters.paddle.functions.costs import cost
from converters.paddle.functions.evaluators import metric
from converters.paddle.network.arguments import listed
from converters.paddle.network.attributes import ExtraAttr, ParamAttr
from converters.paddle.network.layer import Layer, current, need, record
from converters.paddle.network.parameters import weight
from converters.paddle.network.registry import legacy

# The places within a chunk, in the order of their ids.
_SCHEMES = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "I"}


def _check_size(input: Layer, size: int | None) -> None:
    if size is not None and size != input.size:
        notes.error(
            f"{current().function} has size {size}, but its input {input.label} has size {input.size}",
            "Both are the number of classes. Make them equal.",
        )


def _transitions(name: str, input: Layer, attr: ParamAttr | None) -> WeightView:
    need(input, "dense", levels=1)
    found = weight(name, attr, input.size + 2, input.size)
    current().parameters[found.parameter].named = True  # or else the spec would share it with others on this input
    return found


@legacy("crf")
def crf_layer(
    input: Layer,
    label: Layer,
    size: int | None = None,
    weight: Layer | None = None,
    param_attr: ParamAttr | None = None,
    name: str = "",
    coeff: float = 1.0,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    _check_size(input, size)
    need(label, "ids", levels=1, size=label.size if label.size > 1 else input.size)
    transitions = _transitions(name, input, param_attr)
    return cost("crf", name, input, weight, coeff, label=label).set(weight=transitions).with_levels(0)


@legacy("viterbi")
def crf_decoding_layer(
    input: Layer,
    size: int,
    label: Layer | None = None,
    param_attr: ParamAttr | None = None,
    name: str = "",
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    _check_size(input, size)
    need(label, "ids", levels=1, size=input.size)
    transitions = _transitions(name, input, param_attr)
    layer = record("viterbi", name, input.size, input=input, weight=transitions).with_kind("ids")
    layer.decoded_label = label

    def check_shared() -> None:
        costs = [each for each in layer.network.layers if each.op == "crf" and each.options["input"] is input]
        if costs and all(each.options["weight"] != transitions for each in costs):
            notes.warn(
                f"{layer.label} does not share the transitions that {costs[0].label} trains, so its own stay random",
                "Give both the same param_attr=ParamAttr(name=...).",
            )

    return layer.with_parents(input, *filter(None, [label])).defer(check_shared)


def _ctc(name: str, input: Layer, label: Layer, size: int | None, blank: int, norm_by_times: bool) -> Layer:
    _check_size(input, size)
    is_last = blank == input.size - 1
    if label.size != input.size - 1:
        notes.error(
            f"{current().function} needs a class for each of the {label.size} symbols of {label.label} and one for "
            f"the blank, but {input.label} has size {input.size}",
            f"Give {input.label} size={label.size + 1}.",
        )
    need(input, "dense", levels=1)
    # The symbols are class numbers, so with any other blank they reach the last class.
    need(label, "ids", levels=1, size=input.size - is_last)
    layer = cost("ctc", name, input, label=label, blank=None if is_last else blank)
    return layer.set(average_gradient=bool(norm_by_times)).with_levels(0)


@legacy("ctc")
def ctc_layer(
    input: Layer,
    label: Layer,
    size: int | None = None,
    name: str = "",
    norm_by_times: bool = False,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    return _ctc(name, input, label, size, input.size - 1, norm_by_times)


@legacy("ctc")
def warp_ctc_layer(
    input: Layer,
    label: Layer,
    size: int | None = None,
    name: str = "",
    blank: int = 0,
    norm_by_times: bool = False,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    act = input.activation.native if input.activation else "identity"
    if act != "identity":
        notes.error(
            f"{current().function} takes raw scores, but the activation of {input.label} is {act}",
            "Give it a linear activation: the cost applies the softmax itself.",
        )
    return _ctc(name, input, label, size, blank, norm_by_times).set(logits=act == "identity")


@legacy("ctc_decode, edit_distance", module="evaluators")
def ctc_error_evaluator(input: Layer, label: Layer, name: str = "") -> Layer:
    need(input, "dense", levels=1)
    need(label, "ids", levels=1)
    decoded = record("ctc_decode", name, input.size - 1, part="decoded", input=input).with_kind("ids").with_levels(1)
    layer = metric("edit_distance", name, input=decoded, label=label).with_levels(0)

    def check_blank() -> None:
        for each in layer.network.layers:
            if each.op == "ctc" and each.options["label"] is label and "blank" in each.options:
                notes.warn(
                    f"{layer.function} takes the last class for the blank, but {each.label} trains another",
                    f"To measure what is trained, give its `ctc_decode` `blank: {each.options['blank']}` in the spec.",
                )

    return layer.defer(check_blank)


@legacy("chunk_f1", module="evaluators")
def chunk_evaluator(
    input: Layer | Sequence[Layer],
    label: Layer | None = None,
    chunk_scheme: str = "",
    num_chunk_types: int = 0,
    name: str = "",
    excluded_chunk_types: Sequence[int] | None = None,
) -> Layer:
    given = [*listed(input), *filter(None, [label])]  # release 0.9 took both as its input
    if len(given) != 2 or num_chunk_types < 1:
        raise notes.ConfigError(f"{current().function} needs an input, a label and num_chunk_types")
    if chunk_scheme not in _SCHEMES:
        raise notes.ConfigError(f"there is no chunk_scheme {chunk_scheme!r}", f"Use one of: {', '.join(_SCHEMES)}.")
    input, label = given
    for each in given:
        need(each, "ids", levels=1)
    tags = [
        "O" if type in (excluded_chunk_types or ()) else f"{place}-{type}"
        for type in range(num_chunk_types)
        for place in _SCHEMES[chunk_scheme]
    ]
    return metric("chunk_f1", name, input=input, label=label, tags=tags + ["O"] * (label.size - len(tags)))
