"""The spec's `init`, which changes how weights start unless they say."""

import math
from dataclasses import replace

from pipeline.ir.parameters import ZEROS, Parameter, normal
from pipeline.ir.sizes import is_known
from pipeline.layers.batch_norm import UNIT_VARIANCE

EMBEDDING_STD = 0.02


def with_normal_start(parameter: Parameter) -> Parameter:
    """Matrices get std 1/sqrt(rows), kernels sqrt(2/inputs), and vectors and running variances zeros.

    Other constants stay.
    """
    shape, init = parameter.shape, parameter.init
    is_constant = init.min is None and not init.std and init is not UNIT_VARIANCE
    if parameter.options.init or is_constant or not is_known(*shape):
        return parameter
    if len(shape) == 1:
        return replace(parameter, init=ZEROS)
    std = 1 / math.sqrt(shape[0]) if len(shape) == 2 else math.sqrt(2 / math.prod(shape[1:]))
    return replace(parameter, init=normal(std))


def with_small_embeddings(parameter: Parameter) -> Parameter:
    """Tables that torch would start with std 1 get `EMBEDDING_STD`, so that learning soon outweighs the noise."""
    is_standard_normal = len(parameter.shape) == 2 and parameter.init.std == 1 and not parameter.options.init
    return replace(parameter, init=normal(EMBEDDING_STD)) if is_standard_normal else parameter


RULES = {"normal": with_normal_start, "small_embeddings": with_small_embeddings}
