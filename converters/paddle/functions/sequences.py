"""Cutting, joining and reshaping sequences."""

from converters.paddle import notes
from converters.paddle.input_types import Kind
from converters.paddle.network.attributes import BaseActivation, BiasAttr, ExtraAttr, Linear, ParamAttr
from converters.paddle.network.layer import Layer, current, need, record
from converters.paddle.network.parameters import bias, weight
from converters.paddle.network.registry import legacy


def need_number(layer: Layer | None, *kinds: Kind, levels: int = 0) -> None:
    """Require a position, a grade or a key. It indexes no table, so an id of size 1 is one number of any range."""
    need(layer, kinds, levels, size=2**31 - 1 if layer and layer.size == 1 else None)


def _by_sub_sequence(layer: Layer, input: Layer) -> Layer:
    """Make a layer work on each sub-sequence if its input turns out to be nested."""
    return layer.defer(lambda: layer.set(level="inner" if input.levels == 2 else None))


@legacy("reshape_steps, to_sequence", prefix="seqreshape")
def seq_reshape_layer(
    input: Layer,
    reshape_size: int,
    act: BaseActivation | None = None,
    name: str = "",
    layer_attr: ExtraAttr | None = None,
    bias_attr: BiasAttr = None,
) -> Layer:
    if act and not isinstance(act, Linear):
        notes.warn(f"legacy ignored the act of {current().function}, so the spec leaves it out")
    need(input, "dense", levels=int(reshape_size > 0 and input.size % reshape_size > 0))
    offset = bias(name, bias_attr, reshape_size, default=False)
    layer = record("reshape_steps", name, reshape_size, input=input, width=reshape_size, bias=offset or None)

    def cut_plain_rows() -> None:
        if input.levels:
            return
        layer.op = "to_sequence"
        if offset:
            width = layer.options.pop("width")
            steps = record("to_sequence", name, width, part="steps", input=input, width=width).with_levels(1)
            layer.op, layer.options["input"] = "add", [steps]

    return layer.set(layer_attr).with_levels(1).defer(cut_plain_rows)


@legacy("concat_steps", prefix="seqconcat")
def seq_concat_layer(
    a: Layer,
    b: Layer,
    act: BaseActivation | None = None,
    name: str = "",
    layer_attr: ExtraAttr | None = None,
    bias_attr: BiasAttr = None,
) -> Layer:
    for each in (a, b):
        need(each, "dense", levels=int(each.scope is None))  # within a group, a step was a sequence of one
    offset = bias(name, bias_attr, a.size, default=False)
    layer = record("concat_steps", name, a.size, input=[a, b], act=act or Linear(), bias=offset, layer_attr=layer_attr)
    return layer.with_levels(1)


@legacy("slice_steps")
def seq_slice_layer(input: Layer, starts: Layer | None, ends: Layer | None, name: str = "") -> Layer:
    bounds = starts or ends
    if bounds is None:
        raise notes.ConfigError(f"{current().function} has neither starts nor ends", "Give at least one of them.")
    need(input, "dense", levels=1)
    need_number(starts, "dense", "ids")
    need_number(ends, "dense", "ids")
    layer = record("slice_steps", name, input.size, input=input, first=starts, last=ends)
    layer.with_parents(input).steps_of(input)

    def several_spans() -> None:
        if input.levels == 1 and layer.levels == 2:
            notes.warn(
                f"legacy made each of the {bounds.size} spans of {layer.label} a sample of its own",
                "In the spec they are the sub-sequences of their sample: pool them with `level: inner`.",
            )

    if bounds.size > 1 and not (bounds.data_type and bounds.data_type.kind == "ids"):
        layer.with_levels(2).defer(several_spans)
    return _by_sub_sequence(layer, input)


@legacy("slice_steps, pool", prefix="sub_seq")
def sub_seq_layer(
    input: Layer,
    offsets: Layer,
    sizes: Layer,
    act: BaseActivation | None = None,
    bias_attr: BiasAttr = None,
    name: str = "",
) -> Layer:
    need(input, "dense", levels=1)
    need_number(offsets, "ids")
    need_number(sizes, "ids")
    offset = isinstance(bias_attr, ParamAttr) and bias(name, bias_attr, input.size)  # True meant none, here
    layer = record("slice_steps", name, input.size, input=input, first=offsets, length=sizes)
    layer.set(act=act or Linear(), bias=offset)

    def unwrap() -> None:
        """Take the only step of offsets and sizes that are sequences, as legacy required them to be."""
        for option, each in (("first", offsets), ("length", sizes)):
            if each.levels:
                only = record("pool", name, each.size, part=option, input=each, how="first")
                layer.options[option] = only.with_levels(0).with_kind("ids")

    return layer.with_levels(1).defer(unwrap)


@legacy("pick_steps")
def sub_nested_seq_layer(input: Layer, selected_indices: Layer, name: str = "") -> Layer:
    need(input, "dense", levels=2)
    need_number(selected_indices, "dense", "ids")
    layer = record("pick_steps", name, input.size, input=input, positions=selected_indices)
    return layer.with_parents(input).steps_of(input)


@legacy("top_steps")
def kmax_seq_score_layer(input: Layer, name: str = "", beam_size: int = 1) -> Layer:
    need(input, "dense", levels=1)
    layer = record("top_steps", name, beam_size, input=input, k=beam_size).steps_of(input, extra=-1)
    return _by_sub_sequence(layer, input)


@legacy("row_conv")
def row_conv_layer(
    input: Layer,
    context_len: int,
    act: BaseActivation | None = None,
    name: str = "",
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    need(input, "dense", levels=1)
    kernel = weight(name, param_attr, context_len, input.size)
    layer = record("row_conv", name, input.size, input=input, length=context_len, act=act or Linear(), weight=kernel)
    return layer.set(layer_attr)
