"""The spec's `init: normal`, which changes how weights start unless they say."""

import math
from dataclasses import replace

from pipeline.ir.parameters import ZEROS, Parameter, normal
from pipeline.ir.sizes import is_known


def with_normal_start(parameter: Parameter) -> Parameter:
    """Matrices get std 1/sqrt(rows), kernels sqrt(2/inputs), and vectors and statistics zeros. Constants stay."""
    shape, init = parameter.shape, parameter.init
    is_constant = init.min is None and not init.std and not parameter.statistic
    if parameter.options.init or is_constant or not is_known(*shape):
        return parameter
    if len(shape) == 1 or parameter.statistic:
        return replace(parameter, init=ZEROS)
    std = 1 / math.sqrt(shape[0]) if len(shape) == 2 else math.sqrt(2 / math.prod(shape[1:]))
    return replace(parameter, init=normal(std))
