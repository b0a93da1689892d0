"""Costs for very many classes."""

from collections.abc import Sequence

from converters.paddle import notes
from converters.paddle.functions.dense import declare_matrices, matrices
from converters.paddle.network.arguments import listed
from converters.paddle.network.attributes import BaseActivation, BiasAttr, ExtraAttr, ParamAttrs
from converters.paddle.network.layer import Layer, current, need, record
from converters.paddle.network.parameters import bias
from converters.paddle.network.registry import legacy


def _cost(
    op: str, name: str, inputs: list[Layer], label: Layer, rows: int, param_attr: ParamAttrs, bias_attr: BiasAttr
) -> Layer:
    weights = declare_matrices(name, inputs, param_attr, rows, by_row=True)
    for each, matrix in zip(inputs, weights, strict=True):
        need(each, "dense")
        # NCE's were stepped early too, but its random draws leave no course of training to keep to.
        current().parameters[matrix.parameter].updates.early |= op == "hierarchical_sigmoid"
    offset = bias(name, bias_attr, rows)
    return record(op, name, 1, input=inputs, label=label, **matrices(inputs, weights), bias=offset).loss(*inputs)


@legacy("hierarchical_sigmoid")
def hsigmoid(
    input: Layer | Sequence[Layer],
    label: Layer,
    num_classes: int | None = None,
    name: str = "",
    bias_attr: BiasAttr = None,
    param_attr: ParamAttrs = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    classes = num_classes or label.size
    if classes < 2:
        raise notes.ConfigError(f"{current().function} has {classes} class", "Give their number as num_classes=.")
    need(label, "ids", size=classes)
    layer = _cost("hierarchical_sigmoid", name, listed(input), label, classes - 1, param_attr, bias_attr)
    return layer.set(classes=classes, pad_paths=classes.bit_count() > 1)


@legacy("nce")
def nce_layer(
    input: Layer | Sequence[Layer],
    label: Layer,
    num_classes: int | None = None,
    param_attr: ParamAttrs = None,
    weight: Layer | None = None,
    num_neg_samples: int = 10,
    neg_distribution: Sequence[float] | None = None,
    name: str = "",
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
    act: BaseActivation | None = None,  # of release 0.10
) -> Layer:
    classes, link = num_classes or label.size, act.native if act else "sigmoid"
    if link not in ("sigmoid", "exp"):
        notes.unsupported(f"{current().function} with the activation {link} cannot be converted", "Use a sigmoid.")
        link = "sigmoid"
    need(label, ("ids", "sparse_binary"), size=classes)
    need(weight, "dense")
    layer = _cost("nce", name, listed(input), label, classes, param_attr, bias_attr)
    layer.set(classes=classes, negatives=num_neg_samples, noise=neg_distribution, link=link)
    return layer.set(sample_weight=weight)
