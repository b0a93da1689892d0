"""Legacy's decorators for default arguments, with which projects wrote layer functions of their own."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

from converters.paddle.network.attributes import BaseActivation, ParamAttr, Tanh
from converters.paddle.network.registry import generate_name, public

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]


def wrap_param_default(
    param_names: Sequence[str],
    default_factory: Callable[[Function], Any],
    not_set_callback: Callable[[dict[str, Any], str], bool] = lambda keywords, name: keywords.get(name) is None,
) -> Decorator:
    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            unset = {name: default_factory(function) for name in param_names if not_set_callback(keywords, name)}
            return function(*arguments, **(keywords | unset))

        return wrapper

    return decorate


def wrap_name_default(name_prefix: str | None = None, name_param: str = "name") -> Decorator:
    def generate(function: Function) -> str:
        return generate_name(f"{function.__module__}.{function.__name__}", name_prefix or function.__name__)

    return wrap_param_default([name_param], generate)


def wrap_param_attr_default(
    param_names: Sequence[str] | None = None, default_factory: Function | None = None
) -> Decorator:
    return wrap_param_default(param_names or ["param_attr"], default_factory or (lambda _: ParamAttr()))


def wrap_bias_attr_default(
    param_names: Sequence[str] | None = None, default_factory: Function | None = None, has_bias: bool = True
) -> Decorator:
    return wrap_param_default(
        param_names or ["bias_attr"],
        default_factory or (lambda _: ParamAttr(initial_std=0.0, initial_mean=0.0)),
        lambda keywords, name: keywords.get(name) is True or (has_bias and keywords.get(name) is None),
    )


def wrap_act_default(param_names: Sequence[str] | None = None, act: BaseActivation | None = None) -> Decorator:
    return wrap_param_default(param_names or ["act"], lambda _: act or Tanh())


def layer_support(*attrs: str) -> Decorator:
    """A decorator that does nothing. Legacy's refused unlisted layer attributes; native layers take them all."""
    return lambda function: function


public(layer_support)
for _each in (wrap_param_default, wrap_name_default, wrap_param_attr_default, wrap_bias_attr_default, wrap_act_default):
    public(_each, module="default_decorators")
for _name, _value in {"DROPOUT": "drop_rate", "ERROR_CLIPPING": "error_clipping_threshold", "DEVICE": "device"}.items():
    public(_value, _name, "default_decorators")

# These only tagged a project's own evaluators.
_TAGS = ("FOR_CLASSIFICATION", "FOR_REGRESSION", "FOR_RANK", "FOR_PRINT", "FOR_UTILS", "FOR_DETECTION")
public(enum.IntFlag("EvaluatorAttribute", _TAGS), module="default_decorators")
public(layer_support, "evaluator", "default_decorators")
