"""`ImageOps` as ONNX nodes."""

from typing import Any

from pipeline.backends.onnx.builder import INT, Symbol
from pipeline.backends.onnx.tensors import OnnxTensorOps
from pipeline.ir.ops.images import POOLING_FILL, ImageOps, ImagePooling
from pipeline.ir.windows import Window


class OnnxImageOps(OnnxTensorOps, ImageOps):
    def conv(self, x: Symbol, weight: Symbol, bias: Symbol | None, window: Window, groups: int) -> Symbol:
        return self._convolve("Conv", x, weight, bias, window, groups)

    def conv_transposed(self, x: Symbol, weight: Symbol, bias: Symbol | None, window: Window, groups: int) -> Symbol:
        return self._convolve("ConvTranspose", x, weight, bias, window, groups)

    def _convolve(self, op: str, x: Symbol, weight: Symbol, bias: Symbol | None, window: Window, groups: int) -> Symbol:
        return self.node(op, x, weight, bias, group=groups, dilations=window.each("dilation"), **_attributes(window))

    def pool(self, how: ImagePooling, x: Symbol, window: Window) -> Symbol:
        attributes = _attributes(window)
        # onnxruntime refuses padding as wide as a window.
        if any(max(each.before, each.after) >= each.kernel for each in window.axes):
            axes = self.literal(range(2, 2 + len(window.axes)))
            x = self.node("Pad", x, self.literal(attributes.pop("pads")), self.constant(POOLING_FILL[how]), axes)
        if how == "max":
            return self.node("MaxPool", x, **attributes)
        return self.node("AveragePool", x, count_include_pad=1, **attributes)

    def pool_regions(self, x: Symbol, regions: Symbol, size: tuple[int, int], scale: float) -> Symbol:
        return self.node("MaxRoiPool", x, regions, pooled_shape=list(size), spatial_scale=float(scale))

    def suppress(self, boxes: Symbol, valid: Symbol, overlap: float) -> Symbol:
        lists, count = self.size(valid), self.size(valid, 1)
        scores = self.unsqueeze(self.where(valid, self.cast(count - self.arange(count), "float"), 0.0), 1)
        limits = self.extents([count]), self.constant([overlap]), self.constant([0.5])
        chosen = self.node("NonMaxSuppression", boxes, scores, *limits, dtype=INT)  # rows of (list, 0, box)
        cells = self.gather(chosen, self.literal(0), 1) * count + self.gather(chosen, self.literal(2), 1)
        marks = self.scatter_add(self.full([self.size(cells)], 1), cells, lists * count)
        return self.reshape(marks, [lists, count]) > 0


def _attributes(window: Window) -> dict[str, Any]:
    pads = window.each("before") + window.each("after")
    return {"kernel_shape": window.each("kernel"), "strides": window.each("stride"), "pads": pads}
