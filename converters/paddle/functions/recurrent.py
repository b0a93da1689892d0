"""Whole-sequence recurrent layers, and the networks made of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from converters.core.recording import WeightView
from converters.paddle import notes
from converters.paddle.functions.mixed import concat_layer, full_matrix_projection, mixed_layer
from converters.paddle.functions.pooling import first_seq, last_seq
from converters.paddle.network.attributes import BaseActivation, BiasAttr, ExtraAttr, ParamAttr
from converters.paddle.network.layer import VECTOR_KINDS, Layer, current, need, placeholder, record
from converters.paddle.network.parameters import bias, weight
from converters.paddle.network.registry import legacy
from converters.paddle.network.spelling import spelled

LSTM_GATES = (1, 2, 0, 3)  # from candidate, input, forget, output to input, forget, candidate, output
GRU_GATES = (1, 0, 2)  # from update, reset, candidate to reset, update, candidate


def lstm_options(name: str, size: int, param_attr: ParamAttr | None, bias_attr: BiasAttr) -> dict[str, Any]:
    """The weights of a native LSTM. Legacy's bias holds the four gates' biases, then the three peepholes."""
    options: dict[str, Any] = {"weight": weight(name, param_attr, size, 4 * size).blocks(LSTM_GATES), "bias": False}
    if isinstance(both := bias(name, bias_attr, 7 * size), WeightView):
        options.update(bias=both.part(0, 4 * size).blocks(LSTM_GATES), peepholes=both.part(4 * size, 7 * size))
    return options


def gru_options(name: str, size: int, param_attr: ParamAttr | None, bias_attr: BiasAttr) -> dict[str, Any]:
    offset = bias(name, bias_attr, 3 * size)
    return {
        "reset": "before",
        "update": "replaces",
        "weight": weight(name, param_attr, size, 3 * size).apply(_gru_matrix).blocks(GRU_GATES),
        "bias": offset.blocks(GRU_GATES) if isinstance(offset, WeightView) else False,
    }


def _gru_matrix(declared: np.ndarray) -> np.ndarray:
    """A GRU's weight as [H, 3H]. Legacy stored the gates' [H, 2H], and then the candidate's [H, H]."""
    size = len(declared)
    gates, candidate = np.split(declared.ravel(), [2 * size * size])
    return np.hstack([gates.reshape(size, -1), candidate.reshape(size, -1)])


def record_rnn(op: str, name: str, input: Layer, size: int, reverse: bool, **options: Any) -> Layer:
    need(input, VECTOR_KINDS, levels=1)
    layer = record(op, name, size, input=input, size=size, reverse=bool(reverse), **options)
    layer.reverse = reverse
    return layer


def _projected_size(input: Layer, gates: int, size: int | None, instead: str) -> int | None:
    """The size of a cell whose input holds all its gates, or None after an error."""
    if input.size % gates == 0 and size in (None, input.size // gates):
        return input.size // gates
    wanted = f"{gates} x {size} = {gates * size}" if size else f"a multiple of {gates}"
    notes.error(
        f"{current().function} takes an input {gates} times its own size, one part for each gate, "
        f"but {input.label} has size {input.size}, not {wanted}",
        f"Use {spelled(instead)}(input=..., size={size or input.size}), which projects its input first.",
    )
    return None


@legacy("lstm")
def lstmemory(
    input: Layer,
    name: str = "",
    size: int | None = None,
    reverse: bool = False,
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    state_act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    if not (hidden := _projected_size(input, 4, size, "simple_lstm")):
        return placeholder(name, size or input.size, input)
    layer = record_rnn("lstm", name, input, hidden, reverse, projected=True, gate_order="cifo")
    layer.set(act=act, gate_act=gate_act, state_act=state_act)
    return layer.set(layer_attr, **lstm_options(name, hidden, param_attr, bias_attr))


@legacy("gru", prefix="gru")
def grumemory(
    input: Layer,
    size: int | None = None,
    name: str = "",
    reverse: bool = False,
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    if not (hidden := _projected_size(input, 3, size, "simple_gru2")):
        return placeholder(name, size or input.size, input)
    layer = record_rnn("gru", name, input, hidden, reverse, projected=True, gate_order="urc")
    return layer.set(layer_attr, act=act, gate_act=gate_act, **gru_options(name, hidden, param_attr, bias_attr))


@legacy("rnn")
def recurrent_layer(
    input: Layer,
    act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    name: str = "",
    reverse: bool = False,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    size = input.size
    layer = record_rnn("rnn", name, input, size, reverse, projected=True, act=act)
    return layer.set(layer_attr, weight=weight(name, param_attr, size, size), bias=bias(name, bias_attr, size))


@legacy("lstm", prefix="lstm", module="networks")
def simple_lstm(
    input: Layer,
    size: int,
    name: str = "",
    reverse: bool = False,
    mat_param_attr: ParamAttr | None = None,
    bias_param_attr: BiasAttr = None,
    inner_param_attr: ParamAttr | None = None,
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    state_act: BaseActivation | None = None,
    mixed_layer_attr: ExtraAttr | None = None,
    lstm_cell_attr: ExtraAttr | None = None,
) -> Layer:
    transform = f"lstm_transform_{name}"
    if mixed_layer_attr and mixed_layer_attr.acts_on_values:
        projection = full_matrix_projection(input, param_attr=mat_param_attr)
        gates = mixed_layer(4 * size, projection, transform, layer_attr=mixed_layer_attr)
        return lstmemory(
            gates, name, size, reverse, act, gate_act, state_act, bias_param_attr, inner_param_attr, lstm_cell_attr
        )
    layer = record_rnn("lstm", name, input, size, reverse, act=act, gate_act=gate_act, state_act=state_act)
    layer.set(input_weight=weight(transform, mat_param_attr, input.size, 4 * size).blocks(LSTM_GATES))
    return layer.set(lstm_cell_attr, **lstm_options(name, size, inner_param_attr, bias_param_attr))


@legacy("gru", module="networks")
def simple_gru2(
    input: Layer,
    size: int,
    name: str = "",
    reverse: bool = False,
    mixed_param_attr: ParamAttr | None = None,
    mixed_bias_attr: BiasAttr = None,
    gru_param_attr: ParamAttr | None = None,
    gru_bias_attr: BiasAttr = None,
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    mixed_layer_attr: ExtraAttr | None = None,
    gru_cell_attr: ExtraAttr | None = None,
) -> Layer:
    transform = f"{name}_transform"
    # A second bias doubles the rate at which their sum learns, so it cannot be merged into the first.
    if mixed_bias_attr or (mixed_layer_attr and mixed_layer_attr.acts_on_values):
        projection = full_matrix_projection(input, param_attr=mixed_param_attr)
        gates = mixed_layer(3 * size, projection, transform, bias_attr=mixed_bias_attr, layer_attr=mixed_layer_attr)
        return grumemory(gates, size, name, reverse, act, gate_act, gru_bias_attr, gru_param_attr, gru_cell_attr)
    layer = record_rnn("gru", name, input, size, reverse, act=act, gate_act=gate_act)
    layer.set(input_weight=weight(transform, mixed_param_attr, input.size, 3 * size).blocks(GRU_GATES))
    return layer.set(gru_cell_attr, **gru_options(name, size, gru_param_attr, gru_bias_attr))


def _bidirectional(
    one_way: Callable[..., Layer], input: Layer, size: int, name: str, return_seq: bool, given: dict[str, Any]
) -> Layer:
    """Run `one_way` in each direction and join the results. `given` holds the fwd_, bwd_ and joining arguments."""
    shared = ("last_seq_attr", "first_seq_attr", "concat_attr", "concat_act")
    for key in given:
        if key not in shared and not key.startswith(("fwd_", "bwd_")):
            hint = f"Arguments for one direction begin with fwd_ or bwd_. It also takes {', '.join(shared)}."
            raise notes.ConfigError(f"{current().function} has no argument `{key}`", hint)
    forward = {key.removeprefix("fwd_"): value for key, value in given.items() if key.startswith("fwd_")}
    backward = {key.removeprefix("bwd_"): value for key, value in given.items() if key.startswith("bwd_")}
    parts = [one_way(input, size, f"{name}_fw", **forward), one_way(input, size, f"{name}_bw", True, **backward)]
    if not return_seq:
        parts = [
            last_seq(parts[0], f"{name}_fw_last", layer_attr=given.get("last_seq_attr")),
            first_seq(parts[1], f"{name}_bw_last", layer_attr=given.get("first_seq_attr")),
        ]
    return concat_layer(parts, given.get("concat_act"), name, given.get("concat_attr"))


@legacy("lstm, pool, concat", module="networks")
def bidirectional_lstm(input: Layer, size: int, name: str = "", return_seq: bool = False, **given: Any) -> Layer:
    return _bidirectional(simple_lstm, input, size, name, return_seq, given)


@legacy("gru, pool, concat", module="networks")
def bidirectional_gru(input: Layer, size: int, name: str = "", return_seq: bool = False, **given: Any) -> Layer:
    return _bidirectional(simple_gru2, input, size, name, return_seq, given)
