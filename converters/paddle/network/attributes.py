"""Legacy's value objects: parameter and layer attributes, activations, pooling types."""

from collections.abc import Callable, Sequence
from typing import Any

from converters.paddle.notes import ConfigError


class HookAttribute:
    def __init__(self, type: str, sparsity_ratio: float | None = None) -> None:
        self.type, self.sparsity_ratio = type, sparsity_ratio


class ParameterAttribute:
    """A parameter's settings. Configs read and change `attr`, so it keeps legacy's keys."""

    def __init__(
        self,
        name: str | None = None,
        is_static: bool = False,
        initial_std: float | None = None,
        initial_mean: float | None = None,
        initial_max: float | None = None,
        initial_min: float | None = None,
        l1_rate: float | None = None,
        l2_rate: float | None = None,
        learning_rate: float | None = None,
        momentum: float | None = None,
        gradient_clipping_threshold: float | None = None,
        sparse_update: bool = False,
        update_hooks: object = None,
        initializer: Callable[[str], Any] | None = None,
    ) -> None:
        given: dict[str, Any] = {
            "parameter_name": name,
            "is_static": is_static or None,
            "sparse_update": sparse_update or None,
            "gradient_clipping_threshold": gradient_clipping_threshold,
            "update_hooks": update_hooks or None,
            "initializer": initializer,
        }
        if initial_std is not None or initial_mean is not None:
            given.update(initial_mean=initial_mean, initial_std=initial_std, initial_strategy=0)
        elif initial_max is None and initial_min is None:
            given.update(initial_smart=True)
        elif initial_max is None or initial_min is None or initial_min >= initial_max:
            bounds = f"{initial_min} and {initial_max}"
            raise ConfigError(f"a uniform start needs initial_min below initial_max, but they are {bounds}")
        else:
            middle = (initial_max + initial_min) / 2
            given.update(initial_mean=middle, initial_std=middle - initial_min, initial_strategy=1)
        if not is_static:
            given.update(decay_rate_l1=l1_rate, decay_rate=l2_rate, learning_rate=learning_rate, momentum=momentum)
        self.attr = {key: value for key, value in given.items() if value is not None}

    def set_default_parameter_name(self, name: str) -> None:
        self.attr.setdefault("parameter_name", name)


class ExtraLayerAttribute:
    def __init__(
        self, error_clipping_threshold: float | None = None, drop_rate: float | None = None, device: int | None = None
    ) -> None:
        self.error_clipping_threshold, self.drop_rate = error_clipping_threshold, drop_rate

    @property
    def acts_on_values(self) -> bool:
        return bool(self.drop_rate or self.error_clipping_threshold)


ParamAttr = ParameterAttribute
ExtraAttr = ExtraLayerAttribute
HookAttr = HookAttribute
BiasAttr = ParameterAttribute | bool | None
ParamAttrs = ParameterAttribute | Sequence[ParameterAttribute] | None


class BaseActivation:
    name = ""  # legacy's
    native = "identity"

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


# By their names in paddle.v2.activation; v1 appends "Activation".
ACTIVATIONS: dict[str, type[BaseActivation]] = {"Base": BaseActivation}


def _activation(title: str, name: str, native: str) -> type[BaseActivation]:
    """Define an activation class, and add it to `ACTIVATIONS`."""
    ACTIVATIONS[title] = type(f"{title}Activation", (BaseActivation,), {"name": name, "native": native})
    return ACTIVATIONS[title]


Linear = _activation("Linear", "", "identity")
Tanh = _activation("Tanh", "tanh", "tanh")
Sigmoid = _activation("Sigmoid", "sigmoid", "sigmoid")
Relu = _activation("Relu", "relu", "relu")
Softmax = _activation("Softmax", "softmax", "softmax")
SequenceSoftmax = _activation("SequenceSoftmax", "sequence_softmax", "sequence_softmax")
_activation("BRelu", "brelu", "bounded_relu")
_activation("SoftRelu", "softrelu", "clipped_softplus")
_activation("STanh", "stanh", "scaled_tanh")
_activation("SoftSign", "softsign", "softsign")
_activation("Abs", "abs", "abs")
_activation("Square", "square", "square")
_activation("Exp", "exponential", "exp")
_activation("Log", "log", "log")
_activation("Sqrt", "sqrt", "sqrt")
_activation("Reciprocal", "reciprocal", "reciprocal")
ACTIVATIONS["Identity"] = Linear


class BasePoolingType:
    name = ""


class MaxPooling(BasePoolingType):
    name = "max"

    def __init__(self, output_max_index: bool | None = None) -> None:
        self.output_max_index = output_max_index


class AvgPooling(BasePoolingType):
    name = "average"
    STRATEGY_AVG, STRATEGY_SUM, STRATEGY_SQROOTN = "average", "sum", "squarerootn"

    def __init__(self, strategy: str = STRATEGY_AVG) -> None:
        self.strategy = strategy


class SumPooling(AvgPooling):
    def __init__(self) -> None:
        super().__init__(self.STRATEGY_SUM)


class SquareRootNPooling(AvgPooling):
    def __init__(self) -> None:
        super().__init__(self.STRATEGY_SQROOTN)


POOLINGS: dict[str, type] = {
    kind.__name__: kind for kind in (BasePoolingType, MaxPooling, AvgPooling, SumPooling, SquareRootNPooling)
}
for _title, _name in (
    ("MaxWithMaskPooling", "max-pool-with-mask"),
    ("CudnnMaxPooling", "cudnn-max-pool"),
    ("CudnnAvgPooling", "cudnn-avg-pool"),
    ("CudnnAvgInclPadPooling", "cudnn-avg-incl-pad-pool"),
):
    POOLINGS[_title] = type(_title, (BasePoolingType,), {"name": _name})


class AggregateLevel:
    TO_NO_SEQUENCE = EACH_TIMESTEP = "non-seq"
    TO_SEQUENCE = EACH_SEQUENCE = "seq"


class ExpandLevel:
    FROM_NO_SEQUENCE = FROM_TIMESTEP = AggregateLevel.TO_NO_SEQUENCE
    FROM_SEQUENCE = AggregateLevel.TO_SEQUENCE
