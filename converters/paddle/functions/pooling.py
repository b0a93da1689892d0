"""Pooling a sequence to one row, and expanding a row to a sequence."""

from collections.abc import Callable

from converters.paddle import notes
from converters.paddle.functions.dense import fc_layer
from converters.paddle.functions.mixed import context_projection, mixed_layer
from converters.paddle.network.attributes import (
    AggregateLevel,
    AvgPooling,
    BaseActivation,
    BasePoolingType,
    BiasAttr,
    ExpandLevel,
    ExtraAttr,
    MaxPooling,
    ParamAttr,
)
from converters.paddle.network.layer import Layer, need, record
from converters.paddle.network.parameters import bias
from converters.paddle.network.registry import legacy

_AVERAGES = {"average": "mean", "sum": "sum", "squarerootn": "sqrt"}


def _pool(name: str, input: Layer, how: str, agg_level: str, stride: int) -> Layer:
    inner = agg_level == AggregateLevel.TO_SEQUENCE
    need(input, levels=2 if inner else 1)
    layer = record("pool", name, input.size, input=input, how=how, level="inner" if inner else "all")
    strided = int(stride > 0)
    if strided:
        layer.set(stride=stride, align="end" if how == "first" else None)

    def check_nested() -> None:
        # A group's step takes one sub-sequence at a time, so there it is plain what was meant.
        if input.levels == 1 and layer.scope is None:
            notes.error(
                f"{layer.function} has agg_level=TO_SEQUENCE, which pools each sub-sequence of a nested sequence, "
                f"but {input.label} has no sub-sequences",
                "For one row from each sample, leave out agg_level. For a shorter sequence, give stride= in its place.",
            )

    return layer.steps_of(input, extra=strided - 1).defer(check_nested) if inner else layer.with_levels(strided)


@legacy("pool", prefix="seq_pooling")
def pooling_layer(
    input: Layer,
    pooling_type: BasePoolingType | None = None,
    name: str = "",
    bias_attr: BiasAttr = None,
    agg_level: str = AggregateLevel.TO_NO_SEQUENCE,
    stride: int = -1,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    kind = pooling_type or MaxPooling()
    if isinstance(kind, AvgPooling):
        how = _AVERAGES[kind.strategy]
    elif isinstance(kind, MaxPooling):
        how = "argmax" if kind.output_max_index else "max"
    else:
        raise notes.ConfigError(f"{type(kind).__name__} pools images, not sequences", "Use max or average pooling.")
    layer = _pool(name, input, how, agg_level, stride)
    if how == "argmax":
        notes.warn(
            "legacy counted the positions of output_max_index from the start of the batch, and added no bias",
            "The spec counts them from the start of the sample.",
        )
        return layer.set(layer_attr)
    return layer.set(layer_attr, bias=bias(name, bias_attr, input.size, default=False))


def _end_of_sequence(how: str) -> Callable[..., Layer]:
    def pick(
        input: Layer,
        name: str = "",
        agg_level: str = AggregateLevel.TO_NO_SEQUENCE,
        stride: int = -1,
        layer_attr: ExtraAttr | None = None,
    ) -> Layer:
        return _pool(name, input, how, agg_level, stride).set(layer_attr)

    pick.__name__ = f"{how}_seq"
    return legacy("pool")(pick)


first_seq, last_seq = _end_of_sequence("first"), _end_of_sequence("last")


@legacy("expand")
def expand_layer(
    input: Layer,
    expand_as: Layer,
    name: str = "",
    bias_attr: BiasAttr = False,
    expand_level: str = ExpandLevel.FROM_NO_SEQUENCE,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    inner = int(expand_level == ExpandLevel.FROM_SEQUENCE)
    need(input, levels=inner)
    need(expand_as, levels=inner + 1)
    # Unlike other layers, it took bias_attr=True for no bias.
    offset = isinstance(bias_attr, ParamAttr) and bias(name, bias_attr, input.size)
    layer = record("expand", name, input.size, input=input, like=expand_as, bias=offset, layer_attr=layer_attr)
    return layer.steps_of(expand_as).with_kind(input)


@legacy("context_window, fc, pool", prefix="sequence_conv_pooling", module="networks", aliases=("text_conv_pool",))
def sequence_conv_pool(
    input: Layer,
    context_len: int,
    hidden_size: int,
    name: str = "",
    context_start: int | None = None,
    pool_type: BasePoolingType | None = None,
    context_proj_layer_name: str | None = None,
    context_proj_param_attr: BiasAttr = False,
    fc_layer_name: str | None = None,
    fc_param_attr: ParamAttr | None = None,
    fc_bias_attr: BiasAttr = None,
    fc_act: BaseActivation | None = None,
    pool_bias_attr: BiasAttr = None,
    fc_attr: ExtraAttr | None = None,
    context_attr: ExtraAttr | None = None,
    pool_attr: ExtraAttr | None = None,
) -> Layer:
    window = context_projection(input, context_len, context_start, context_proj_param_attr)
    windows = mixed_layer(input=window, name=context_proj_layer_name or f"{name}_conv_proj", layer_attr=context_attr)
    fc_name = fc_layer_name or f"{name}_conv_fc"
    hidden = fc_layer(windows, hidden_size, fc_act, fc_name, fc_param_attr, fc_bias_attr, fc_attr)
    return pooling_layer(hidden, pool_type, name, pool_bias_attr, layer_attr=pool_attr)
