"""The layers and the evaluator of single-shot detection."""

from collections.abc import Sequence
from typing import Any

from converters.paddle import notes
from converters.paddle.functions.geometry import as_image, image_shape, shaped
from converters.paddle.network.arguments import listed
from converters.paddle.network.layer import Layer, current, need, record
from converters.paddle.network.registry import legacy

Layers = Layer | Sequence[Layer]


@legacy("prior_boxes", prefix="priorbox")
def priorbox_layer(
    input: Layer,
    image: Layer,
    aspect_ratio: Sequence[float],
    variance: Sequence[float],
    min_size: Sequence[int],
    max_size: Sequence[int] = (),
    name: str = "",
) -> Layer:
    cells, ratios = image_shape(input), [each for each in aspect_ratio if abs(each - 1) >= 1e-6]
    boxes = len(min_size) * (2 * len(ratios) + 1) + len(max_size)
    sources = {"input": as_image(input, cells, name), "image": as_image(image, image_shape(image), name)}
    layer = shaped("prior_boxes", name, (cells[1] * cells[2] * boxes, 8), **sources, min_size=list(min_size))
    layer.num_filters = 4 * boxes
    layer.set(max_size=list(max_size) or None, aspect_ratios=ratios, variance=list(variance))
    # 0.11 could not run several sizes. The releases that could had also moved the larger square.
    return layer.set(larger_square="last" if len(min_size) > 1 else None)


def _heads(name: str, offsets: Layers, scores: Layers, priors: Layer, classes: int, background: int) -> dict[str, Any]:
    def images(layers: Layers) -> list[Layer]:
        return [as_image(each, image_shape(each), name) if each.height else each for each in listed(layers)]

    heads = {"offsets": images(offsets), "scores": images(scores)}
    return heads | {"priors": priors, "classes": classes, "background": background}


@legacy("multibox_loss", prefix="multibox_loss")
def multibox_loss_layer(
    input_loc: Layers,
    input_conf: Layers,
    priorbox: Layer,
    label: Layer,
    num_classes: int,
    overlap_threshold: float = 0.5,
    neg_pos_ratio: float = 3.0,
    neg_overlap: float = 0.5,
    background_id: int = 0,
    name: str = "",
) -> Layer:
    need(label, "dense", levels=1)
    if neg_pos_ratio != int(neg_pos_ratio):
        notes.warn(f"legacy rounded neg_pos_ratio down to {int(neg_pos_ratio)}, and so does the spec")
    heads = [*listed(input_loc), *listed(input_conf)]
    options = _heads(name, input_loc, input_conf, priorbox, num_classes, background_id)
    layer = record("multibox_loss", name, 1, **options)
    layer.set(label=label, overlap=overlap_threshold, negative_overlap=neg_overlap, negatives=int(neg_pos_ratio))
    return layer.set(batch_gradient=True).with_levels(0).with_parents(priorbox, label, *heads).loss(*heads)


@legacy("detections", prefix="detection_output")
def detection_output_layer(
    input_loc: Layers,
    input_conf: Layers,
    priorbox: Layer,
    num_classes: int,
    nms_threshold: float = 0.45,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    confidence_threshold: float = 0.01,
    background_id: int = 0,
    name: str = "",
) -> Layer:
    heads = _heads(name, input_loc, input_conf, priorbox, num_classes, background_id)
    layer = shaped("detections", name, [7], **heads)
    layer.set(threshold=confidence_threshold, overlap=nms_threshold, indexed=True)
    boxes = priorbox.size // 8  # a limit of 0 was none
    layer.set(candidates=nms_top_k if nms_top_k > 0 else boxes)
    layer.set(keep=keep_top_k if keep_top_k > 0 else boxes * num_classes)
    return layer.with_levels(1).with_parents(priorbox, *listed(input_loc), *listed(input_conf))


@legacy("mean_average_precision, from 0 to 1 and not in percent", module="evaluators")
def detection_map_evaluator(
    input: Layer,
    label: Layer,
    overlap_threshold: float = 0.5,
    background_id: int = 0,
    evaluate_difficult: bool = False,
    ap_type: str = "11point",
    name: str = "",
) -> Layer:
    areas = {"11point": "11_points", "Integral": "integral"}
    if ap_type not in areas:
        raise notes.ConfigError(f"ap_type of {current().function} is '11point' or 'Integral', not {ap_type!r}")
    need(label, "dense", levels=1)
    layer = record("mean_average_precision", name, 1, input=input, label=label, overlap=overlap_threshold)
    return layer.set(area=areas[ap_type], count_difficult=bool(evaluate_difficult), skip_undetected=True).metric()
