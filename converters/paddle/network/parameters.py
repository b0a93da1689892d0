"""Declare parameters under the names, and with the settings, that legacy gave them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from converters.core.recording import InitialValues, SourceParameter, Updates, WeightView
from converters.paddle import notes
from converters.paddle.network.attributes import BiasAttr, ParamAttr
from converters.paddle.network.layer import Layer, current
from converters.paddle.network.spelling import spelled
from converters.paddle.network.traversal import ancestors


def weight(
    name: str, attr: ParamAttr | None, *dims: int, index: int = 0, start: InitialValues | None = None
) -> WeightView:
    """The parameter `_NAME.wINDEX` of the layer `name`, unless `attr` names it.

    `dims` are legacy's: the first decides the default spread. `start` replaces that default.
    """
    return _declare(f"_{name}{_suffix()}.w{index}", attr or ParamAttr(), dims, start, is_bias=False)


def bias(name: str, attr: BiasAttr, size: int, default: bool = True, rows: int = 1) -> WeightView | bool:
    """The parameter `_NAME.wbias`, or False if the layer has none. `default` says whether None means that it has.

    Legacy declared it as `rows` rows, which decides the spread that a bare `ParamAttr()` gives.
    """
    if not (default if attr is None else attr):
        return False
    if not isinstance(attr, ParamAttr):
        attr = ParamAttr(initial_mean=0.0, initial_std=0.0)
    return _declare(f"_{name}{_suffix()}.wbias", attr, (rows, size // rows), None, is_bias=True)


def updated_early(factor: WeightView, input: Layer) -> WeightView:
    """Mark a weight that legacy's backward pass updated before it computed the gradient of `input`."""
    if any(layer.weights for layer in ancestors([input])):
        current().parameters[factor.parameter].updates.early = True
    return factor


def _suffix() -> str:
    scope = current().scope
    return scope.suffix if scope else ""


def _declare(
    generated: str, attr: ParamAttr, dims: tuple[int, ...], start: InitialValues | None, is_bias: bool
) -> WeightView:
    given, known = current().defaults | attr.attr, current().parameters
    name, size = given.get("parameter_name", generated), math.prod(dims)
    if first := known.get(name):
        if first.size != size or (first.dims != dims and not is_bias):
            if name != generated:  # else the two layers have one name, which is reported if both are kept
                _refuse_sharing(first, dims)
            return _declare(f"{generated}#{len(known)}", ParamAttr(), dims, start, is_bias)
        return WeightView(name)
    updates = Updates(
        frozen=given.get("is_static", False),
        learning_rate=given.get("learning_rate"),
        momentum=given.get("momentum"),
        l1=given.get("decay_rate_l1"),
        l2=given.get("decay_rate"),
        clip=given.get("gradient_clipping_threshold"),
        sparse=given.get("sparse_update", False) and not is_bias,
    )
    uniform = given.get("initial_strategy") == 1
    if given.get("initial_smart"):
        start = start or InitialValues(0.0, 1 / math.sqrt(dims[0] or 1), uniform)
    else:
        start = InitialValues(given.get("initial_mean", 0.0), given.get("initial_std", 0.01), uniform)
    known[name] = SourceParameter(name, dims, notes.here(), updates, start, named=name != generated)
    if "initializer" in given:
        known[name].values = _initial_values(given["initializer"], name)
    if "update_hooks" in given:
        notes.warn(f"the pruning hook of `{name}` is left out: its zeros are kept, but further training fills them")
    check_regularization_period(given.get("num_batches_regularization", 1))
    return WeightView(name)


def check_regularization_period(batches: int) -> None:
    if batches != 1:
        notes.warn(f"regularisation is applied after every batch, not once in {batches} batches")


def _initial_values(initializer: Callable[[str], Any], name: str) -> np.ndarray | None:
    """Call an `initializer`. Legacy did so only when training began, so one that cannot read its file only warns."""
    try:
        values = initializer(name)
    except OSError as error:
        notes.warn(f"the initializer of `{name}` is left out: {error}", "With --weights, it is not needed.")
        return None
    return None if values is None else np.asarray(values, np.float32).ravel()


def _refuse_sharing(first: SourceParameter, dims: tuple[int, ...]) -> None:
    attr = spelled("ParamAttr")
    user = next((each for each in current().layers if any(used.parameter == first.name for used in each.weights)), None)
    if user is None:
        where = "where the same layer first uses it"
        fixes = [f"Give each its own name, as in param_attr=[{attr}(name='a'), {attr}(name='b')], or no name."]
    else:
        where = f"in {user.label}" + (f", at line {first.origin.line}" if first.origin else "")
        fixes = ["Parameters of one name are one matrix. Make the sizes equal, or give this one another name."]
    if dims == first.dims[::-1]:
        fixes.append(f"To use it transposed, put a {spelled('trans_full_matrix_projection')} in a mixed layer.")
    here, there = (" x ".join(map(str, each)) for each in (dims, first.dims))
    notes.error(f"the parameter `{first.name}` cannot be shared: it is {here} here, but {there} {where}", *fixes)
