"""The public names of the legacy API. A module in `functions/` adds its own with `legacy` and `public`."""

import functools
import inspect
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, ParamSpec, TypeVar

from converters.paddle import notes
from converters.paddle.network.arguments import bind
from converters.paddle.network.attributes import ExtraAttr
from converters.paddle.network.layer import Layer, current
from converters.paddle.network.sites import current_site
from converters.paddle.network.spelling import NETWORKS, v2_name
from converters.paddle.network.traversal import as_list

Module = Literal["layers", "networks", "evaluators", "layer_math", "default_decorators", "config_parser", "v2_layer"]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class PublicName:
    name: str  # in v1
    module: Module
    value: Any
    becomes: str = ""  # for the table in the docs: native ops, or a sentence


PUBLIC: dict[tuple[Module, str], PublicName] = {}

_callers: list[types.FrameType | None] = []  # the user's frame behind each legacy call that is running


def public(value: Result, name: str | None = None, module: Module = "layers", becomes: str = "") -> Result:
    """Publish a class or a constant as it is."""
    name = name or value.__name__  # type: ignore[attr-defined]
    PUBLIC[module, name] = PublicName(name, module, value, becomes)
    if module == "networks":
        NETWORKS.add(name)
    return value


def legacy(
    becomes: str, prefix: str | None = None, module: Module = "layers", aliases: tuple[str, ...] = ()
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Publish a function under its own name, which is v1's, and under v2's.

    `becomes` lists the native ops that it records. Where the config gives no `name`, the function receives legacy's
    `__PREFIX_N__`; the prefix is the function's name unless given. Arguments annotated as a layer, an activation or
    an attribute are checked to be one.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        wrapped = recorded(function, prefix)
        for name in (function.__name__, *aliases):
            public(wrapped, name, module, becomes)
        return wrapped

    return decorate


def recorded(function: Callable[Arguments, Result], prefix: str | None = None) -> Callable[Arguments, Result]:
    """Wrap a function so that its layers know their line, variable and loops."""
    signature = inspect.signature(function)
    generates = "name" in signature.parameters and signature.parameters["name"].default is not inspect.Parameter.empty
    prefix = prefix or function.__name__

    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Result:
        with _call(function.__name__, keywords.get("name")) as from_user:
            network, bound = current(), bind(signature, arguments, keywords)
            generated, count = None, len(network.layers)
            if generates and not bound.arguments.get("name"):
                generated = bound.arguments["name"] = generate_name(function.__name__, prefix)
            result = function(*bound.args, **bound.kwargs)
            layer = next(iter(as_list(result)), None)
            if isinstance(layer, Layer) and layer.site is network.site:  # not one that it was given
                if generated:
                    network.generated[generated], layer.hint = layer, prefix.removesuffix("_layer")
                if from_user:
                    layer.variable = layer.site.variable
                if from_user and not layer.is_open:
                    _warn_if_unused(keywords.get("layer_attr"), [layer, *network.layers[count:]])
            return result

    return wrapper


def _warn_if_unused(attr: object, layers: list[Layer]) -> None:
    if isinstance(attr, ExtraAttr) and attr.acts_on_values and not any(each.has_attributes for each in layers):
        notes.warn(f"{current().function} takes no dropout or error clipping, so its layer_attr is left out")


@contextmanager
def _call(function: str, name: object) -> Iterator[bool]:
    """Note the site of a call from the user's code. Legacy functions that it calls in turn share that site."""
    network, caller = current(), next(notes.user_frames(), None)
    outer = network.site, network.function
    from_user = not _callers or _callers[-1] is not caller
    if from_user:
        network.site, network.function = current_site(), v2_name(function) if network.v2 else function
    _callers.append(caller)
    try:
        with notes.concerning(name) if from_user else nullcontext():
            yield from_user
    finally:
        _callers.pop()
        network.site, network.function = outer


def generate_name(function: str, prefix: str) -> str:
    network = current()
    name = f"__{prefix}_{network.counts[function]}__"
    network.counts[function] += 1
    network.generated[name] = None
    return name
