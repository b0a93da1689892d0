"""Evaluators for classification, and sums. Each becomes a metric layer; those that only printed are left out."""

from typing import Any

from converters.paddle import notes
from converters.paddle.functions.geometry import as_vector
from converters.paddle.network.layer import VECTOR_KINDS, Layer, need, record
from converters.paddle.network.registry import Module, legacy, public


def need_classes(label: Layer, input: Layer) -> None:
    """Require a class label: usually an id below the width of the prediction, whatever its data layer declares."""
    need(label, ("ids", *VECTOR_KINDS), size=max(input.size, 2), classes=True)


def metric(op: str, name: str, weight: Layer | None = None, **options: Any) -> Layer:
    need(weight, "dense")
    return record(op, name, 1, **options, sample_weight=weight).metric()


@legacy("error_rate", module="evaluators")
def classification_error_evaluator(
    input: Layer,
    label: Layer,
    name: str = "",
    weight: Layer | None = None,
    top_k: int | None = None,
    threshold: float | None = None,
) -> Layer:
    need_classes(label, input)
    layer = metric("error_rate", name, weight, input=input, label=label, top_k=top_k, threshold=threshold)

    def drop_unused_threshold() -> None:
        if label.kind == "ids" and input.size > 1 and layer.options.pop("threshold", 0.5) != 0.5:
            notes.warn("legacy ignored the threshold where the label is an id, so the spec leaves it out")

    return layer if threshold is None else layer.defer(drop_unused_threshold)


@legacy("auc", module="evaluators")
def auc_evaluator(input: Layer, label: Layer, name: str = "", weight: Layer | None = None) -> Layer:
    need(label, ("ids", "dense"), size=2, classes=True)
    return metric("auc", name, weight, input=input, label=label)


@legacy("precision_recall", module="evaluators")
def precision_recall_evaluator(
    input: Layer, label: Layer, positive_label: int | None = None, weight: Layer | None = None, name: str = ""
) -> Layer:
    need_classes(label, input)
    positive = None if positive_label == -1 else positive_label
    return metric("precision_recall", name, weight, input=input, label=label, positive=positive)


@legacy("mean, error_rate", module="evaluators")
def sum_evaluator(input: Layer, name: str = "", weight: Layer | None = None) -> Layer:
    if input.decoded_label:
        return metric("error_rate", name, weight, input=input, label=input.decoded_label)
    return metric("mean", name, weight, input=input)


@legacy("slice, mean", module="evaluators")
def column_sum_evaluator(input: Layer, name: str = "", weight: Layer | None = None) -> Layer:
    if input.size > 1:
        input = record("slice", name, 1, part="last", input=as_vector(input, name), start=input.size - 1)
    return metric("mean", name, weight, input=input)


def _publish_printer(name: str, module: Module) -> None:
    def left_out(*arguments: Any, **keywords: Any) -> None:
        hint = "To see a layer's values, use `pipeline predict --outputs`."
        notes.inform(f"{name} is left out: it only printed", hint)

    public(left_out, name, module, "left out with a note: it only printed")


for _kind in ("value", "gradient", "maxid", "maxframe", "seqtext", "classification_error"):
    _publish_printer(f"{_kind}_printer_evaluator", "evaluators")
_publish_printer("printer_layer", "layers")
_publish_printer("print_layer", "layers")
