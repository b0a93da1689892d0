"""Batch normalisation."""

from collections.abc import Sequence

from converters.paddle import notes
from converters.paddle.functions.geometry import as_image, as_shape, inferred_shape, shape_of
from converters.paddle.network.attributes import BaseActivation, BiasAttr, ExtraAttr, ParamAttr, Relu
from converters.paddle.network.layer import Layer, record
from converters.paddle.network.parameters import bias, weight
from converters.paddle.network.registry import legacy


@legacy("batch_norm", prefix="batch_norm")
def batch_norm_layer(
    input: Layer,
    act: BaseActivation | None = None,
    name: str = "",
    img3D: bool = False,
    num_channels: int | None = None,
    bias_attr: BiasAttr = None,
    param_attr: ParamAttr | None = None,
    layer_attr: ExtraAttr | None = None,
    batch_norm_type: str | None = None,
    epsilon: float = 1e-5,
    moving_average_fraction: float = 0.9,
    use_global_stats: bool | None = None,
    mean_var_names: Sequence[str] | None = None,
) -> Layer:
    channels = num_channels or input.num_filters or input.size
    source = _channels_first(input, channels, img3D, name)
    layer = record("batch_norm", name, input.size, input=source, act=act or Relu(), epsilon=epsilon, unbiased=False)
    layer.set(momentum=round(1 - moving_average_fraction, 12))
    layer.set(statistics="batch" if use_global_stats is False else None)
    layer.set(weight=weight(name, param_attr or ParamAttr(initial_mean=1.0, initial_std=0.0), channels))
    mean_name, variance_name = mean_var_names or (None, None)
    for index, option, given in ((1, "mean", mean_name), (2, "variance", variance_name)):
        attr = ParamAttr(given, is_static=True, initial_mean=0.0, initial_std=0.0)
        layer.options[option] = weight(name, attr, 1, channels, index=index)
    layer.set(layer_attr, bias=bias(name, bias_attr, channels))
    return layer.image(channels, input.height, input.width, input.depth)


def _channels_first(input: Layer, channels: int, volume: bool, name: str) -> Layer:
    if (shape_of(input) or [0])[0] == channels:
        return input
    if input.size % channels:
        raise notes.ConfigError(f"the {input.size} values of {input.label} are not {channels} channels of one size")
    if channels == input.size:
        return as_shape(input, [channels], name, "flat")
    return as_image(input, inferred_shape(input, channels, volume) or (channels, input.size // channels), name)
