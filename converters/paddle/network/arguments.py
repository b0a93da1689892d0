"""Check the arguments of a legacy function against its annotations."""

import inspect
import numbers
import types
from collections.abc import Sequence
from typing import Any, get_args

from converters.paddle.network.attributes import ACTIVATIONS, BaseActivation, BasePoolingType, ExtraAttr, ParamAttr
from converters.paddle.network.layer import Layer, current
from converters.paddle.network.spelling import spelled
from converters.paddle.network.traversal import as_list
from converters.paddle.notes import ConfigError
from pipeline.syntax.diagnostics import closest

_CHECKED = {
    Layer: "a layer",
    BaseActivation: "an activation",
    BasePoolingType: "a pooling type",
    ParamAttr: "a ParamAttr",
    ExtraAttr: "an ExtraAttr",
}


def bind(signature: inspect.Signature, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> inspect.BoundArguments:
    function, parameters = current().function, signature.parameters
    open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    takes = f"It takes: {', '.join(parameters)}."
    for key in keywords:
        if key not in parameters and not open_ended:
            close = closest(key, parameters)
            raise ConfigError(f"{function} has no argument `{key}`", f"Did you mean `{close}`?" if close else takes)
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as problem:
        raise ConfigError(f"{function} is called wrongly: {problem}", takes) from None
    for key, value in bound.arguments.items():
        annotation = parameters[key].annotation
        allowed = get_args(annotation) if isinstance(annotation, types.UnionType) else (annotation,)
        if parameters[key].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD:
            bound.arguments[key] = checked(f"`{key}` of {function}", value, allowed)
    return bound


def listed(layers: Layer | Sequence[Layer]) -> list[Layer]:
    """An argument that is one layer or several, as a list."""
    found = as_list(layers)
    if not found:
        raise ConfigError(f"{current().function} was given an empty list of layers")
    return [checked(f"an input of {current().function}", each, (Layer,)) for each in found]


def checked(what: str, value: Any, allowed: tuple[Any, ...]) -> Any:
    """The value, checked against the types in `allowed` and converted to one of them."""
    if isinstance(value, Layer):
        value.complete()
    if set(allowed) <= {int, types.NoneType} and value is not None:
        # Configs compute sizes with numpy and with `**`, and legacy took the results if they were whole.
        if not isinstance(value, numbers.Real) or value % 1:
            raise ConfigError(f"{what} must be a whole number, but is {_described(value)}")
        return int(value)  # type: ignore[call-overload]
    wanted = next((kind for kind in allowed if kind in _CHECKED), None)
    plain = all(isinstance(kind, type) for kind in allowed)
    if wanted is None or not plain or isinstance(value, allowed):
        return value
    if types.NoneType in allowed and not value:
        return False if bool in allowed else None
    if bool in allowed and value == 1:
        return True
    if isinstance(value, type) and issubclass(value, wanted):
        raise ConfigError(f"{what} is a class, not {_CHECKED[wanted]}", "Add brackets after it, to call it.")
    if wanted is Layer and isinstance(value, list | tuple) and len(value) == 1:
        return checked(what, value[0], allowed)
    hints = filter(None, [_fix(wanted, value)])
    raise ConfigError(f"{what} must be {_CHECKED[wanted]}, but is {_described(value)}", *hints)


def _described(value: object) -> str:
    if isinstance(value, Layer):
        return f"the layer {value.label}"
    if isinstance(value, list | tuple):
        return f"a list of {len(value)}"
    return next((word for kind, word in _CHECKED.items() if isinstance(value, kind)), repr(value))


def _fix(wanted: type, value: object) -> str | None:
    if wanted is Layer:
        if value is None:
            return "Does the function that makes the layer return it?"
        if isinstance(value, list | tuple):
            return f"To join several layers, use {spelled('concat_layer')}(input=[...])."
        if isinstance(value, str):
            return "Pass what the layer's function returned, not its name."
        if hasattr(value, "lower"):
            return f"A projection goes into a mixed layer:  {spelled('mixed_layer')}(input=..., size=...)"
    if wanted is BaseActivation and isinstance(value, str) and (title := closest(value, ACTIVATIONS)):
        return f"Write {spelled(f'{title}Activation')}()."
    if wanted is ParamAttr and isinstance(value, str):
        return f"Write {spelled('ParamAttr')}(name={value!r})."
    if wanted is ParamAttr and isinstance(value, ExtraAttr):
        return "Pass it as `layer_attr`."
    return None
