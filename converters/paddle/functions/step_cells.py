"""One step of an LSTM or a GRU, and the groups made of it. A plain group becomes one whole-sequence layer."""

from collections.abc import Callable
from typing import Any

from converters.core.recording import WeightView
from converters.paddle import notes
from converters.paddle.functions.groups import count_memory, memory, recurrent_group
from converters.paddle.functions.mixed import dotmul_operator, full_matrix_projection, identity_projection, mixed_layer
from converters.paddle.functions.recurrent import GRU_GATES, LSTM_GATES, gru_options, record_rnn
from converters.paddle.network.arguments import listed
from converters.paddle.network.attributes import BaseActivation, BiasAttr, ExtraAttr, Linear, ParamAttr, Sigmoid, Tanh
from converters.paddle.network.layer import Layer, current, record, scope
from converters.paddle.network.parameters import bias, weight
from converters.paddle.network.registry import legacy
from converters.paddle.network.spelling import spelled


def _cell_size(input: Layer, gates: int, size: int | None) -> int:
    if input.size != gates * (size or input.size // gates):
        wanted = f"{gates} x {size} = {gates * size}" if size else f"a multiple of {gates}"
        raise notes.ConfigError(
            f"{current().function} takes an input with one part for each gate, of size {wanted}, "
            f"but {input.label} has size {input.size}",
            f"Project it first, with a linear {spelled('fc_layer')} of size {gates * (size or input.size)}.",
        )
    return input.size // gates


@legacy("lstm_cell", prefix="lstm_step")
def lstm_step_layer(
    input: Layer,
    state: Layer,
    size: int | None = None,
    act: BaseActivation | None = None,
    name: str = "",
    gate_act: BaseActivation | None = None,
    state_act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    size = _cell_size(input, 4, size or state.size)
    layer = record("lstm_cell", name, size, input=input, cell=state, size=size, projected=True, gate_order="cifo")
    layer.set(act=act, gate_act=gate_act, state_act=state_act).steps_of(input, state).with_parents(input, state)
    return layer.set(layer_attr, bias=False, peepholes=bias(name, bias_attr, 3 * size))


@legacy("`new_cell` of an `lstm_cell`")
def get_output_layer(input: Layer, arg_name: str, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    if input.op != "lstm_cell" or arg_name not in ("default", "state"):
        raise notes.ConfigError(
            f"{input.label} has no output called {arg_name!r}",
            "Only an lstm_step_layer has a second output, 'state', and only inside its step function.",
        )
    layer = record(None, name, input.size, of=input)
    layer.section, layer.hint = "parts", "cell"
    layer.alias_of = input if arg_name == "default" else input.options.get("new_cell")
    if layer.alias_of is None:
        input.set(new_cell=layer)
    return layer


@legacy("gru_cell", prefix="gru_step")
def gru_step_layer(
    input: Layer,
    output_mem: Layer,
    size: int | None = None,
    act: BaseActivation | None = None,
    name: str = "",
    gate_act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    size = _cell_size(input, 3, size)
    layer = record("gru_cell", name, size, input=input, state=output_mem, size=size, projected=True, gate_order="urc")
    return layer.set(layer_attr, act=act, gate_act=gate_act, **gru_options(name, size, param_attr, bias_attr))


@legacy("slice, fc, add, multiply, scale", prefix="gru_step_naive")
def gru_step_naive_layer(
    input: Layer,
    output_mem: Layer,
    size: int | None = None,
    name: str = "",
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    """A GRU step of plain layers. With three weights, and dropout or clipping on each gate, it is no `gru_cell`."""
    hidden = _cell_size(input, 3, size)

    def gate(word: str, index: int, state: Layer, activation: BaseActivation) -> Layer:
        parts = [identity_projection(input, index * hidden), full_matrix_projection(state, param_attr=param_attr)]
        return mixed_layer(hidden, parts, f"{name}_{word}", activation, bias_attr is None or bias_attr, layer_attr)

    update = gate("update", 0, output_mem, gate_act or Sigmoid())
    reset = gate("reset", 1, output_mem, gate_act or Sigmoid())
    kept = mixed_layer(input=dotmul_operator(output_mem, reset), name=f"{name}_reset_output")
    candidate = gate("output_candidate", 2, kept, act or Tanh())
    terms = [
        identity_projection(output_mem),
        dotmul_operator(output_mem, update, -1),
        dotmul_operator(candidate, update),
    ]
    return mixed_layer(input=terms, name=name)


@legacy("fc, add, lstm_cell", prefix="lstm_unit", module="networks")
def lstmemory_unit(
    input: Layer,
    out_memory: Layer | None = None,
    name: str = "",
    size: int | None = None,
    param_attr: ParamAttr | None = None,
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    state_act: BaseActivation | None = None,
    input_proj_bias_attr: BiasAttr = None,
    input_proj_layer_attr: ExtraAttr | None = None,
    lstm_bias_attr: BiasAttr = None,
    lstm_layer_attr: ExtraAttr | None = None,
    mixed_bias_attr: BiasAttr = None,  # these three are release 0.10's
    mixed_layer_attr: ExtraAttr | None = None,
    get_output_layer_attr: ExtraAttr | None = None,
) -> Layer:
    size = _cell_size(input, 4, size)
    before, cell = out_memory or memory(name, size), memory(f"{name}_state", size)
    parts = [identity_projection(input), full_matrix_projection(before, param_attr=param_attr)]
    offset, attr = input_proj_bias_attr or mixed_bias_attr, input_proj_layer_attr or mixed_layer_attr
    gates = mixed_layer(4 * size, parts, f"{name}_input_recurrent", Linear(), offset, attr)
    hidden = lstm_step_layer(gates, cell, size, act, name, gate_act, state_act, lstm_bias_attr, lstm_layer_attr)
    get_output_layer(hidden, "state", f"{name}_state")
    return hidden


def _alters_state(*attrs: ExtraAttr | None) -> bool:
    """Whether there is dropout or clipping, which in a group also reaches the next step."""
    return any(each and each.acts_on_values for each in attrs)


def _group(name: str, step: Callable[[Layer], Layer], input: Layer, reverse: bool) -> Layer:
    return listed(recurrent_group(step, input, reverse, f"{name}_recurrent_group"))[0]


@legacy("lstm, or a step_network", prefix="lstm_group", module="networks")
def lstmemory_group(
    input: Layer,
    size: int | None = None,
    name: str = "",
    out_memory: Layer | None = None,
    reverse: bool = False,
    param_attr: ParamAttr | None = None,
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    state_act: BaseActivation | None = None,
    input_proj_bias_attr: BiasAttr = None,
    input_proj_layer_attr: ExtraAttr | None = None,
    lstm_bias_attr: BiasAttr = None,
    lstm_layer_attr: ExtraAttr | None = None,
    mixed_bias_attr: BiasAttr = None,  # these three are release 0.10's
    mixed_layer_attr: ExtraAttr | None = None,
    get_output_layer_attr: ExtraAttr | None = None,
) -> Layer:
    size = _cell_size(input, 4, size)
    offset, attr = input_proj_bias_attr or mixed_bias_attr, input_proj_layer_attr or mixed_layer_attr
    if out_memory or _alters_state(attr, lstm_layer_attr):
        rest = size, param_attr, act, gate_act, state_act, offset, attr, lstm_bias_attr, lstm_layer_attr
        return _group(name, lambda gates: lstmemory_unit(gates, out_memory, name, *rest), input, reverse)
    layer = record_rnn("lstm", name, input, size, reverse, projected=True, gate_order="cifo")
    layer.set(act=act, gate_act=gate_act, state_act=state_act)
    with scope(f"{name}_recurrent_group"):
        count_memory()
        count_memory()
        matrix = weight(f"{name}_input_recurrent", param_attr, size, 4 * size, index=1).blocks(LSTM_GATES)
        shift = bias(f"{name}_input_recurrent", offset, 4 * size, default=False)
        layer.set(weight=matrix, bias=shift.blocks(LSTM_GATES) if isinstance(shift, WeightView) else False)
        return layer.set(peepholes=bias(name, lstm_bias_attr, 3 * size))


@legacy("gru_cell", module="networks")
def gru_unit(
    input: Layer,
    memory_boot: Layer | None = None,
    size: int | None = None,
    name: str = "",
    gru_bias_attr: BiasAttr = None,
    gru_param_attr: ParamAttr | None = None,
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    gru_layer_attr: ExtraAttr | None = None,
    naive: bool = False,
) -> Layer:
    size = _cell_size(input, 3, size)
    step = gru_step_naive_layer if naive else gru_step_layer
    before = memory(name, size, boot_layer=memory_boot)
    attrs: dict[str, Any] = {"bias_attr": gru_bias_attr, "param_attr": gru_param_attr, "layer_attr": gru_layer_attr}
    return step(input, before, name=name, act=act, gate_act=gate_act, **attrs)


def _set_gru_weights(layer: Layer, param_attr: ParamAttr | None, bias_attr: BiasAttr) -> Layer:
    with scope(f"{layer.name}_recurrent_group"):
        count_memory()
        return layer.set(**gru_options(layer.name, layer.size, param_attr, bias_attr))


@legacy("gru, or a step_network", module="networks")
def gru_group(
    input: Layer,
    memory_boot: Layer | None = None,
    size: int | None = None,
    name: str = "",
    reverse: bool = False,
    gru_bias_attr: BiasAttr = None,
    gru_param_attr: ParamAttr | None = None,
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    gru_layer_attr: ExtraAttr | None = None,
    naive: bool = False,
) -> Layer:
    size = _cell_size(input, 3, size)
    if memory_boot or naive or _alters_state(gru_layer_attr):
        rest = size, name, gru_bias_attr, gru_param_attr, act, gate_act, gru_layer_attr, naive
        return _group(name, lambda gates: gru_unit(gates, memory_boot, *rest), input, reverse)
    layer = record_rnn("gru", name, input, size, reverse, projected=True, gate_order="urc", act=act, gate_act=gate_act)
    return _set_gru_weights(layer, gru_param_attr, gru_bias_attr)


@legacy("gru, or fc and a step_network", module="networks")
def simple_gru(
    input: Layer,
    size: int,
    name: str = "",
    reverse: bool = False,
    mixed_param_attr: ParamAttr | None = None,
    mixed_bias_param_attr: BiasAttr = None,
    mixed_layer_attr: ExtraAttr | None = None,
    gru_bias_attr: BiasAttr = None,
    gru_param_attr: ParamAttr | None = None,
    act: BaseActivation | None = None,
    gate_act: BaseActivation | None = None,
    gru_layer_attr: ExtraAttr | None = None,
    naive: bool = False,
) -> Layer:
    transform = f"{name}_transform"
    if naive or mixed_bias_param_attr or _alters_state(mixed_layer_attr, gru_layer_attr):
        projection = full_matrix_projection(input, param_attr=mixed_param_attr)
        gates = mixed_layer(3 * size, projection, transform, None, mixed_bias_param_attr, mixed_layer_attr)
        rest = gru_bias_attr, gru_param_attr, act, gate_act, gru_layer_attr, naive
        return gru_group(gates, None, size, name, reverse, *rest)
    layer = record_rnn("gru", name, input, size, reverse, act=act, gate_act=gate_act)
    layer.set(input_weight=weight(transform, mixed_param_attr, input.size, 3 * size).blocks(GRU_GATES))
    return _set_gru_weights(layer, gru_param_attr, gru_bias_attr)
