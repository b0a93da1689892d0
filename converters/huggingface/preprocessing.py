"""preprocessor_config.json as the options of an image input."""

import re
from typing import Any, Literal

from converters.core.notes import ConversionError
from converters.huggingface.checkpoint import Checkpoint, CheckpointSettings
from pipeline.ir.options import OneOrMore, Positive, Size

_FILE = "preprocessor_config.json"
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
_DEFAULTS = {"ViT": {"size": 224, "resample": 2}, "ConvNext": {"size": 384, "resample": 3}}
_UNCROPPED_FROM = 384  # at this size and above, ConvNeXt's processor stretches an image to a square

_ImageSize = Size | tuple[Size, Size] | dict[Literal["height", "width", "shortest_edge"], Size]


class _ProcessorConfig(CheckpointSettings):
    size: _ImageSize
    resample: Literal[0, 1, 2, 3, 4, 5]
    do_resize: Literal[True] = True
    crop_pct: Positive | None = None
    do_center_crop: bool | None = None
    crop_size: _ImageSize | None = None
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    do_normalize: bool = True
    image_mean: OneOrMore[float] = [0.5]
    image_std: OneOrMore[Positive] = [0.5]
    do_pad: Literal[False] | None = None


def image_input(checkpoint: Checkpoint, channels: int, default_processor: str) -> dict[str, Any]:
    written = checkpoint.json(_FILE)
    named = written.get("image_processor_type") or written.get("feature_extractor_type") or default_processor
    kind = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(named))
    if kind not in _DEFAULTS:
        raise ConversionError(f"the converter lacks the image processor `{named}`", "It has those of ViT and ConvNext.")
    config = _ProcessorConfig.read(_DEFAULTS[kind] | {k: v for k, v in written.items() if v is not None}, _FILE)
    resize, shape = _sizes(config, kind)
    options: dict[str, Any] = {} if resize == shape else {"resize": resize}
    options["resample"] = _FILTERS[config.resample]
    # Our pixels run from 0 to 1, so any other scale goes into the mean and the deviation.
    scale = round(255 * (config.rescale_factor if config.do_rescale else 1), 9)
    mean, std = (config.image_mean, config.image_std) if config.do_normalize else ([0.0], [1.0])
    options |= {"mean": [each / scale for each in mean], "std": [each / scale for each in std]}
    return {"type": "dense", "shape": [channels, *shape], "image": options}


def _sizes(config: _ProcessorConfig, kind: str) -> tuple[int | list[int], list[int]]:
    """What to resize to, which is the shorter side or both, and the height and width of the crop."""
    resize: int | list[int]
    size = config.size
    shortest = size.get("shortest_edge") if isinstance(size, dict) else size if kind == "ConvNext" else None
    if kind == "ConvNext" and isinstance(shortest, int):
        shape: list[int] | None = [shortest, shortest]
        resize = int(shortest / (config.crop_pct or 0.875)) if shortest < _UNCROPPED_FROM else [shortest, shortest]
    elif isinstance(shortest, int):
        resize, shape = shortest, None
    else:
        resize = shape = _sides(size, "size")
    if config.do_center_crop:
        shape = _sides(config.crop_size, "crop_size")
    if shape is None:
        raise ConversionError(f"{_FILE} has a `shortest_edge` and no crop, so its images have no one size")
    return resize, shape


def _sides(size: _ImageSize | None, key: str) -> list[int]:
    if isinstance(size, int):
        return [size, size]
    if isinstance(size, tuple):
        return list(size)
    if size is None or "height" not in size or "width" not in size:
        raise ConversionError(f"{_FILE} needs a height and a width in `{key}`")
    return [size["height"], size["width"]]
