"""Products, norms and other functions of single rows."""

from collections.abc import Sequence

from converters.paddle import notes
from converters.paddle.functions.dense import fc_layer
from converters.paddle.functions.geometry import as_shape, as_vector, image_shape, in_one_shape, shape_of, shaped
from converters.paddle.functions.mixed import dotmul_operator, mixed_layer
from converters.paddle.network.arguments import listed
from converters.paddle.network.attributes import BaseActivation, BiasAttr, ExtraAttr, Linear, ParamAttr, Sigmoid
from converters.paddle.network.layer import Layer, current, need, record
from converters.paddle.network.parameters import bias, weight
from converters.paddle.network.registry import legacy


@legacy("bilinear")
def tensor_layer(
    a: Layer,
    b: Layer,
    size: int,
    act: BaseActivation | None = None,
    name: str = "",
    param_attr: ParamAttr | None = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    stored = weight(name, param_attr, a.size, b.size, size)  # declared so, but laid out [size, a, b]
    layer = shaped("bilinear", name, [size], a=a, b=b, size=size, act=act or Linear(), weight=stored)
    return layer.set(layer_attr, bias=bias(name, bias_attr, size))


@legacy("matmul")
def dot_prod_layer(input1: Layer, input2: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    return shaped("matmul", name, [1], a=as_vector(input1, name), b=as_vector(input2, name), layer_attr=layer_attr)


@legacy("reshape, matmul")
def out_prod_layer(input1: Layer, input2: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    column, row = as_shape(input1, [input1.size, 1], name, "column"), as_shape(input2, [1, input2.size], name, "row")
    return shaped("matmul", name, [input1.size, input2.size], a=column, b=row, layer_attr=layer_attr)


@legacy("reshape, matmul", aliases=("convex_comb_layer",))
def linear_comb_layer(
    weights: Layer, vectors: Layer, size: int | None = None, name: str = "", layer_attr: ExtraAttr | None = None
) -> Layer:
    size = size or max(vectors.size // weights.size, 1)
    if vectors.size != weights.size * size:
        raise notes.ConfigError(
            f"{vectors.label} has size {vectors.size}, which is not {weights.size} vectors of {size} values, "
            f"one for each weight in {weights.label}"
        )
    a, b = as_vector(weights, name), as_shape(vectors, [weights.size, size], name, "vectors")
    return shaped("matmul", name, [size], a=a, b=b, layer_attr=layer_attr)


@legacy("pad, conv")
def conv_shift_layer(a: Layer, b: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    if b.size % 2 == 0:
        message = f"the shifts of {current().function} are odd in number, but {b.label} has size {b.size}"
        raise notes.ConfigError(message)
    signal = as_shape(a, [1, a.size], name, "signal")
    ring = shaped("pad", name, [1, a.size + b.size - 1], part="ring", input=signal, padding=b.size // 2, how="wrap")
    moved = shaped("conv", name, [1, a.size], part="moved", input=ring)
    moved.set(weight_from=b, channels=1, kernel=b.size, bias=False)
    return shaped("reshape", name, [a.size], input=moved, shape=a.size, layer_attr=layer_attr)


@legacy("scale, add, reduce")
def l2_distance_layer(x: Layer, y: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    negated = record("scale", name, y.size, part="negated", input=y, by=-1)
    difference = record("add", name, x.size, part="difference", input=in_one_shape([x, negated], name))
    return shaped("reduce", name, [1], input=difference, how="l2", layer_attr=layer_attr)


@legacy("power")
def power_layer(input: Layer, weight: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    return record("power", name, input.size, input=input, exponent=weight, layer_attr=layer_attr)


@legacy("choose")
def interpolation_layer(
    input: Sequence[Layer], weight: Layer, name: str = "", layer_attr: ExtraAttr | None = None
) -> Layer:
    inputs = listed(input)
    if len(inputs) != 2 or weight.size != 1:
        raise notes.ConfigError(f"{current().function} takes two inputs, and a weight of size 1")
    need(weight, "dense")
    layer = record("choose", name, inputs[0].size, input=in_one_shape(inputs, name), by=weight, layer_attr=layer_attr)
    return layer.with_parents(weight, *inputs)


@legacy("choose")
def multiplex_layer(input: Sequence[Layer], name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    index, *choices = listed(input)
    if not choices:
        raise notes.ConfigError(f"{current().function} takes a list: the ids, and then the layers to choose from")
    need(index, "ids", size=len(choices))
    layer = record("choose", name, choices[0].size, input=in_one_shape(choices, name), by=index, layer_attr=layer_attr)
    return layer.with_parents(index, *choices)


@legacy("normalize")
def sum_to_one_norm_layer(input: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    return record("normalize", name, input.size, input=input, by="sum", epsilon=0, layer_attr=layer_attr)


@legacy("normalize")
def row_l2_norm_layer(input: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    return record("normalize", name, input.size, input=input, epsilon=0, layer_attr=layer_attr)


@legacy("clip", prefix="clip")
def clip_layer(input: Layer, min: float, max: float, name: str = "") -> Layer:
    return record("clip", name, input.size, input=input, min=min, max=max)


@legacy("prelu")
def prelu_layer(
    input: Layer,
    name: str = "",
    partial_sum: int = 1,
    channel_shared: bool | None = None,
    num_channels: int | None = None,
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    if channel_shared is not None:
        channels = image_shape(input, num_channels, volume=input.depth > 1)[0]
        pixels = input.height * input.width or input.size // channels
        partial_sum = pixels * channels if channel_shared else pixels
    if partial_sum < 1 or input.size % partial_sum:
        raise notes.ConfigError(f"the {input.size} values of {input.label} cannot be cut into runs of {partial_sum}")
    count = input.size // partial_sum
    slopes = weight(name, param_attr or ParamAttr(initial_mean=0.25, initial_std=0.0), 1, count)
    usual = count == (shape_of(input) or [0])[0]
    layer = record("prelu", name, input.size, input=input, slopes=None if usual else count, weight=slopes)
    return layer.set(layer_attr).image(num_channels or input.num_filters, input.height, input.width, input.depth)


@legacy("repeat")
def repeat_layer(
    input: Layer,
    num_repeats: int,
    as_row_vector: bool = True,
    act: BaseActivation | None = None,
    name: str = "",
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    layer = shaped("repeat", name, [input.size * num_repeats], input=input, times=num_repeats, each=not as_row_vector)
    return layer.set(layer_attr, act=act or Linear())


@legacy("fc, multiply")
def gated_unit_layer(
    input: Layer,
    size: int,
    act: BaseActivation | None = None,
    name: str = "",
    gate_attr: ExtraAttr | None = None,
    gate_param_attr: ParamAttr | None = None,
    gate_bias_attr: BiasAttr = True,
    inproj_attr: ExtraAttr | None = None,
    inproj_param_attr: ParamAttr | None = None,
    inproj_bias_attr: BiasAttr = True,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    act = act or Linear()
    value = fc_layer(input, size, act, f"{name}_input_proj", inproj_param_attr, inproj_bias_attr, inproj_attr)
    gate = fc_layer(input, size, Sigmoid(), f"{name}_gate", gate_param_attr, gate_bias_attr, gate_attr)
    return mixed_layer(input=dotmul_operator(value, gate), name=f"{name}_gated_act", layer_attr=layer_attr)


@legacy("sample")
def sampling_id_layer(input: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    return shaped("sample", name, [input.size], input=input).with_kind("ids")


@legacy("equals")
def eos_layer(input: Layer, eos_id: int, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    need(input, "ids")
    return record("equals", name, 2, input=input, value=eos_id).with_kind("ids")
