"""`ImageOps` on torch."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.backends.torch.placement import never_compiled
from pipeline.backends.torch.tensors import TorchTensorOps
from pipeline.ir.boxes import overlaps
from pipeline.ir.ops.images import POOLING_FILL, ImageOps, ImagePooling
from pipeline.ir.windows import Window

ByAxes = dict[int, Callable[..., Tensor]]  # by the number of axes after the channels

CONVOLUTIONS: ByAxes = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
TRANSPOSED_CONVOLUTIONS: ByAxes = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}
MAX_POOLINGS: ByAxes = {1: F.max_pool1d, 2: F.max_pool2d, 3: F.max_pool3d}
MEAN_POOLINGS: ByAxes = {1: F.avg_pool1d, 2: F.avg_pool2d, 3: F.avg_pool3d}


class TorchImageOps(TorchTensorOps, ImageOps):
    def conv(self, x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int) -> Tensor:
        convolve, padding = CONVOLUTIONS[len(window.axes)], window.each("before")
        if padding != window.each("after"):
            x, padding = self.run(F.pad, x, _margins(window)), [0] * len(padding)
        stride, dilation = window.each("stride"), window.each("dilation")
        return self.on_device(convolve, x, weight, bias, stride, padding, dilation, groups)

    def conv_transposed(self, x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int) -> Tensor:
        convolve, cut = TRANSPOSED_CONVOLUTIONS[len(window.axes)], window.each("before")
        settings = {"stride": window.each("stride"), "groups": groups, "dilation": window.each("dilation")}
        if cut == window.each("after"):
            return self.on_device(convolve, x, weight, bias, padding=cut, **settings)
        whole = self.on_device(convolve, x, weight, bias, **settings)
        return self.run(F.pad, whole, [-margin for margin in _margins(window)])

    def pool(self, how: ImagePooling, x: Tensor, window: Window) -> Tensor:
        return self.run(_pool, x, how, window)

    def pool_regions(self, x: Tensor, regions: Tensor, size: tuple[int, int], scale: float) -> Tensor:
        return self.on_device(_pool_regions, x, regions, size, scale)

    def suppress(self, boxes: Tensor, valid: Tensor, overlap: float) -> Tensor:
        return self.on_device(_suppress, boxes, valid, overlap)


def _margins(window: Window) -> list[int]:
    """The padding in `F.pad`'s order."""
    return [margin for axis in reversed(window.axes) for margin in (axis.before, axis.after)]


def _pool(x: Tensor, how: ImagePooling, window: Window) -> Tensor:
    padding = window.each("before")
    # torch pads both ends alike, by half a window at most, and wants the image itself to hold a window.
    if not all(
        each.before == each.after <= each.kernel // 2 and each.kernel <= size
        for each, size in window.along(x.shape[2:])
    ):
        fill = max(POOLING_FILL[how], torch.finfo(x.dtype).min)  # bfloat16 ends a little sooner
        x, padding = F.pad(x, _margins(window), value=fill), [0] * len(padding)
    pool = (MAX_POOLINGS if how == "max" else MEAN_POOLINGS)[x.ndim - 2]
    return pool(x, window.each("kernel"), window.each("stride"), padding)


@never_compiled
def _pool_regions(x: Tensor, regions: Tensor, size: tuple[int, int], scale: float) -> Tensor:
    given = regions.detach().float().cpu().numpy()
    scaled = given[:, 1:] * np.float32(scale)
    corners = np.trunc(scaled + np.copysign(0.5, scaled))
    images, pooled = x.unbind(), [x.new_zeros((0, x.shape[1], *size))]
    for row, (x1, y1, x2, y2) in zip(given[:, 0], corners, strict=True):
        bands = _pool_bins(images[int(row)], y1, y2, size[0], 1)
        pooled.append(_pool_bins(bands, x1, x2, size[1], 2).unsqueeze(0))
    return torch.cat(pooled)


def _pool_bins(x: Tensor, first: float, last: float, count: int, axis: int) -> Tensor:
    """Maxima of `count` bins along an axis, or zeros outside the image. Edges are in float32, as in onnxruntime."""
    ops = TorchTensorOps(x.device, x.dtype, training=False)
    edges = np.arange(count + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / np.float32(count))
    starts, stops = (
        np.clip(each + first, 0, x.shape[axis]).astype(np.int64) for each in (np.floor(edges[:-1]), np.ceil(edges[1:]))
    )
    widest = np.arange(max((stops - starts).max(), 1))
    pixels = np.minimum(starts[:, None] + widest, np.maximum(stops - 1, 0)[:, None])  # a short bin repeats its end
    largest = ops.gather(x, torch.from_numpy(pixels), axis).max(axis + 1).values
    return ops.where(torch.from_numpy(stops > starts).view(-1, *[1] * (2 - axis)), largest, 0.0)


@never_compiled
def _suppress(boxes: Tensor, valid: Tensor, overlap: float) -> Tensor:
    ops = TorchTensorOps(boxes.device, boxes.dtype, training=False)
    kept, boxes = valid.clone(), boxes.detach()
    for place in ops.nonzero(valid.any(0)).tolist():
        close = overlaps(ops, boxes[:, place : place + 1], boxes[:, place + 1 :]) > overlap
        kept[:, place + 1 :] &= ~(close & kept[:, place : place + 1])
    return kept
