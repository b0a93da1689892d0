"""Images with a given mean and deviation for each channel, as a pretrained model expects them."""

from collections.abc import Sequence

import numpy as np

from pipeline.compiler.schema.inputs import ImageOptions
from pipeline.data.encoders.base import Encoder
from pipeline.data.encoders.ops import EncoderOps
from pipeline.ir.values import Value


class NormalizedPixels(Encoder):
    def encode(self, ops: EncoderOps, raw: Sequence[Value]) -> Value:
        options = self.declared.image
        assert isinstance(options, ImageOptions)
        mean, std = (ops.constant(np.reshape(each, (-1, 1, 1))) for each in (options.mean, options.std))
        return Value(self.type, (raw[0].data - mean) / std, raw[0].lengths)
