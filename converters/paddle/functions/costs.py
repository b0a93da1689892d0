"""Costs for classification and regression."""

from collections.abc import Callable, Sequence
from typing import Any

from converters.paddle import notes
from converters.paddle.functions.evaluators import classification_error_evaluator, need_classes
from converters.paddle.network.attributes import ExtraAttr, Linear, SequenceSoftmax, Softmax
from converters.paddle.network.layer import VECTOR_KINDS, Layer, need, placeholder, record
from converters.paddle.network.registry import legacy
from converters.paddle.network.spelling import spelled
from converters.paddle.network.traversal import ancestors

_KEEP_PROBABILITIES = ("pool", "expand", "dropout", "add", "scale")


def cost(op: str, name: str, input: Layer, weight: Layer | None = None, coeff: float = 1.0, **options: Any) -> Layer:
    """A loss on `input`. Legacy's `coeff` scaled the gradient, and not the value that it reported."""
    need(weight, "dense")
    return record(op, name, 1, input=input, **options, sample_weight=weight, gradient_scale=coeff).loss(input)


def costs_in(layer: Layer) -> list[Layer]:
    """The loss layers that a layer is, or is the plain sum of. Empty for any other layer."""
    if layer.role == "loss":
        return [layer]
    plain = layer.op == "add" and isinstance(layer.activation, Linear) and not layer.options.get("bias")
    terms = [costs_in(each) for each in layer.reads] if plain and layer.size == 1 else []
    return [each for term in terms for each in term] if all(terms) else []


def _refused_as_probabilities(input: Layer, label: Layer) -> bool:
    """Report an input that is no softmax, nor pooled or mixed from one. Returns whether it was reported."""

    def sources(layer: Layer) -> list[Layer]:
        plain = layer.op in _KEEP_PROBABILITIES and not layer.weights and isinstance(layer.activation, Linear | None)
        return [layer.alias_of] if layer.alias_of else layer.reads if plain else []

    def is_wrong(layer: Layer) -> bool:
        activated = not isinstance(layer.activation, Linear | None)
        return (activated or bool(layer.weights)) and not isinstance(layer.activation, Softmax | SequenceSoftmax)

    softmax, binary = f"act={spelled('SoftmaxActivation')}()", spelled("multi_binary_label_cross_entropy")
    if input.size == 1:
        problem = f"{input.label} has size 1"
        fix = f"End in a layer with size=2 and {softmax} or, for one sigmoid output, use {binary}."
    elif wrong := next((each for each in ancestors([input], sources) if not sources(each) and is_wrong(each)), None):
        act = wrong.activation.native if wrong.activation else None
        problem = f"the activation of {wrong.label} is {act}" if act else f"{wrong.label} is no softmax"
        problem += f", and {input.label} comes from it" * (wrong is not input)
        fix = f"Give it {softmax}"
        if wrong is not input or wrong.op != "fc":
            fix = f"Put a {spelled('fc_layer')} with {softmax} last"
        fix += f" or, if several classes can be true at once, use {binary}." if act == "sigmoid" else "."
    else:
        return False
    notes.error(f"classification_cost needs the probability of each class of {label.label}, but {problem}", fix)
    return True


@legacy("cross_entropy, error_rate", prefix="cost")
def classification_cost(
    input: Layer,
    label: Layer,
    weight: Layer | None = None,
    name: str = "",
    evaluator: Callable[..., Any] | Sequence[Callable[..., Any]] | None = classification_error_evaluator,
    layer_attr: ExtraAttr | None = None,
    coeff: float = 1.0,
    top_k: int | None = None,
) -> Layer:
    need_classes(label, input)
    if _refused_as_probabilities(input, label):
        return placeholder(name, 1, input, label).loss(input)
    loss = cost("cross_entropy", name, input, weight, coeff, label=label)
    for each in evaluator if isinstance(evaluator, Sequence) else filter(None, [evaluator]):
        extra = {"top_k": top_k} if each is classification_error_evaluator else {}
        if isinstance(added := each(name=name, input=input, label=label, weight=weight, **extra), Layer):
            added.part = "error" if added.op == "error_rate" else added.op
    return loss


@legacy("cross_entropy")
def cross_entropy(
    input: Layer,
    label: Layer,
    name: str = "",
    coeff: float = 1.0,
    weight: Layer | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    need_classes(label, input)
    return cost("cross_entropy", name, input, weight, coeff, label=label)


@legacy("binary_cross_entropy")
def multi_binary_label_cross_entropy(
    input: Layer, label: Layer, name: str = "", coeff: float = 1.0, layer_attr: ExtraAttr | None = None
) -> Layer:
    need(label, ("sparse_binary", "ids", "dense", "sparse_float"), size=max(input.size, 2), classes=True)
    return cost("binary_cross_entropy", name, input, None, coeff, label=label)


@legacy("squared_error", aliases=("regression_cost", "mse_cost"))
def square_error_cost(
    input: Layer,
    label: Layer,
    weight: Layer | None = None,
    name: str = "",
    coeff: float = 1.0,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    need(label, VECTOR_KINDS)
    return cost("squared_error", name, input, weight, coeff, label=label)


@legacy("sum_loss")
def sum_cost(input: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    if costs_in(input):  # they are losses already, and would count twice
        return record("add", name, 1, input=[input], act=Linear())
    return cost("sum_loss", name, input)


@legacy("huber")
def huber_regression_cost(
    input: Layer,
    label: Layer,
    name: str = "",
    delta: float = 1.0,
    coeff: float = 1.0,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    need(label, "dense")
    return cost("huber", name, input, None, coeff, label=label, delta=delta)


@legacy("huber")
def smooth_l1_cost(
    input: Layer, label: Layer, name: str = "", coeff: float = 1.0, layer_attr: ExtraAttr | None = None
) -> Layer:
    need(label, "dense")
    return cost("huber", name, input, None, coeff, label=label)


@legacy("hinge", aliases=("huber_cost",))
def huber_classification_cost(
    input: Layer, label: Layer, name: str = "", coeff: float = 1.0, layer_attr: ExtraAttr | None = None
) -> Layer:
    need(label, "ids", size=2)
    return cost("hinge", name, input, None, coeff, label=label, form="huber")


@legacy("cross_entropy")
def cross_entropy_with_selfnorm(
    input: Layer,
    label: Layer,
    name: str = "",
    coeff: float = 1.0,
    softmax_selfnorm_alpha: float = 0.1,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    need_classes(label, input)
    return cost("cross_entropy", name, input, None, coeff, label=label, normalizer_penalty=softmax_selfnorm_alpha)
