"""`settings()`, `Settings()` and the optimiser classes of both APIs. They only record."""

import dataclasses
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from converters.core.notes import Origin
from converters.paddle import notes
from converters.paddle.network.traversal import as_list
from converters.paddle.notes import ConfigError

# Keys of `Settings()` for clusters, OWL-QN and saving, which the methods that convert never read.
_WITHOUT_EFFECT = frozenset({
    "mini_batch_size", "async_lagged_grad_discard_ratio", "num_batches_per_send_parameter",
    "num_batches_per_get_parameter", "center_parameter_update_method", "l1weight", "l2weight", "l2weight_zero_iter",
    "c1", "backoff", "owlqn_steps", "max_backoff", "do_average_in_cpu", "delta_add_rate", "save_dir", "start_pass",
})  # fmt: skip
_NOT_CARRIED = frozenset({"usage_ratio", "init_model_path", "shrink_parameter_value"})


@dataclass
class Settings:
    """Legacy's OptimizationConfig, under its names and with the defaults of `Settings()`."""

    origin: Origin | None = None
    batch_size: int | None = None
    algorithm: str = "sgd"
    learning_method: str = "momentum"
    learning_rate: float = 1.0
    learning_rate_schedule: str = "poly"
    learning_rate_decay_a: float = 0.0
    learning_rate_decay_b: float = 0.0
    learning_rate_args: str = ""
    gradient_clipping_threshold: float | None = None
    average_window: float = 0.0
    max_average_window: int | None = None
    ada_epsilon: float = 1e-6
    ada_rou: float = 0.95
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_epsilon: float = 1e-8
    # Legacy kept these two as defaults for parameters.
    momentum: float | None = None
    decay_rate: float | None = None

    def update(self, **values: Any) -> None:
        """Check and set the keys that `Settings()` was given."""
        self.origin = notes.here()
        defaults = {known.name: known.default for known in dataclasses.fields(self) if known.name != "origin"}
        for name, value in values.items():
            if name in _NOT_CARRIED:
                notes.warn(f"the setting `{name}` is not converted")
            elif name in defaults:
                setattr(self, name, _checked(name, value, defaults[name]))
            elif name not in _WITHOUT_EFFECT:
                raise ConfigError(f"there is no setting `{name}`", f"The settings are {', '.join(defaults)}.")


def _checked(name: str, value: Any, default: Any) -> Any:
    if value is None:
        return default
    if isinstance(default, str):
        if isinstance(value, str):
            return value
    elif isinstance(value, Real) and float(value) >= 0:
        if name in ("ada_rou", "adam_beta1", "adam_beta2") and float(value) >= 1:
            raise ConfigError(f"the setting `{name}` must be below 1, not {value!r}")
        return int(float(value)) if name in ("batch_size", "max_average_window") else float(value)
    wanted = "a string" if isinstance(default, str) else "a number that is not negative"
    raise ConfigError(f"the setting `{name}` must be {wanted}, not {value!r}")


@dataclass
class Training:
    """All that a config says about training."""

    settings: Settings | None = None
    is_v2: bool = False
    batch_size: int | None = None
    passes: int | None = None
    shuffle: bool = True


@dataclass
class V1Optimizer:
    """Legacy's base of whatever is handed to `settings()`: the keys that it sets."""

    values: dict[str, Any] = field(default_factory=dict)


class BaseSGDOptimizer(V1Optimizer):
    pass


class BaseRegularization(V1Optimizer):
    pass


class MomentumOptimizer(BaseSGDOptimizer):
    def __init__(self, momentum: float | None = None, sparse: bool = False) -> None:
        super().__init__({"learning_method": "sparse_momentum" if sparse else "momentum", "momentum": momentum})


class AdamOptimizer(BaseSGDOptimizer):
    def __init__(self, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8) -> None:
        super().__init__({"learning_method": "adam", "adam_beta1": beta1, "adam_beta2": beta2, "adam_epsilon": epsilon})


class AdamaxOptimizer(BaseSGDOptimizer):
    def __init__(self, beta1: float = 0.9, beta2: float = 0.999) -> None:
        super().__init__({"learning_method": "adamax", "adam_beta1": beta1, "adam_beta2": beta2})


class AdaGradOptimizer(BaseSGDOptimizer):
    def __init__(self) -> None:
        super().__init__({"learning_method": "adagrad"})


class _DecayingOptimizer(BaseSGDOptimizer):
    method: str

    def __init__(self, rho: float = 0.95, epsilon: float = 1e-6) -> None:
        super().__init__({"learning_method": self.method, "ada_rou": rho, "ada_epsilon": epsilon})


class RMSPropOptimizer(_DecayingOptimizer):
    method = "rmsprop"


class DecayedAdaGradOptimizer(_DecayingOptimizer):
    method = "decayed_adagrad"


class AdaDeltaOptimizer(_DecayingOptimizer):
    method = "adadelta"


class L2Regularization(BaseRegularization):
    def __init__(self, rate: float) -> None:
        super().__init__({"decay_rate": rate})


class GradientClippingThreshold(V1Optimizer):
    def __init__(self, threshold: float) -> None:
        super().__init__({"gradient_clipping_threshold": threshold})


class ModelAverage(V1Optimizer):
    def __init__(
        self, average_window: float, max_average_window: int | None = None, do_average_in_cpu: bool = False
    ) -> None:
        super().__init__({"average_window": average_window, "max_average_window": max_average_window})


def keys_of(
    batch_size: int | None,
    learning_rate: float = 1e-3,
    learning_rate_decay_a: float = 0.0,
    learning_rate_decay_b: float = 0.0,
    learning_rate_schedule: str = "poly",
    learning_rate_args: str = "",
    learning_method: Any = None,
    regularization: Any = None,
    is_async: bool = False,
    model_average: Any = None,
    gradient_clipping_threshold: float | None = None,
    async_lagged_grad_discard_ratio: float | None = None,
    average_window: float = 0.0,  # these three are from before ModelAverage
    max_average_window: int | None = None,
    do_average_in_cpu: bool = False,
) -> dict[str, Any]:
    """The keys of `Settings()` that a call of `settings()` sets."""
    values = {
        "batch_size": batch_size,
        "algorithm": "async_sgd" if is_async else "sgd",
        "learning_rate": learning_rate,
        "learning_rate_decay_a": learning_rate_decay_a,
        "learning_rate_decay_b": learning_rate_decay_b,
        "learning_rate_schedule": learning_rate_schedule,
        "learning_rate_args": learning_rate_args,
        "gradient_clipping_threshold": gradient_clipping_threshold,
        "average_window": average_window,
        "max_average_window": max_average_window,
    }
    if isinstance(gradient_clipping_threshold, GradientClippingThreshold):
        values |= gradient_clipping_threshold.values
    parts: list[tuple[str, Any, type[V1Optimizer], str]] = [
        ("learning_method", learning_method or MomentumOptimizer(), BaseSGDOptimizer, "AdamOptimizer()"),
        ("model_average", model_average, ModelAverage, "ModelAverage(0.5)"),
        *(("regularization", part, BaseRegularization, "L2Regularization(1e-4)") for part in as_list(regularization)),
    ]
    for name, part, kind, example in parts:
        if isinstance(part, kind):
            values |= part.values
        elif part is not None:
            given = f"the class {part.__name__}" if isinstance(part, type) else repr(part)
            raise ConfigError(f"`{name}` cannot be {given}", f"Write, for example, {name}={example}.")
    return values


keys_of.__qualname__ = "settings"  # as Python names it when an argument is wrong

V1_CLASSES = {name: kind for name, kind in vars().items() if isinstance(kind, type) and issubclass(kind, V1Optimizer)}
