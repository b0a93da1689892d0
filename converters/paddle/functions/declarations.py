"""Data layers, the order of inputs and outputs, and the defaults for later parameters."""

from collections.abc import Sequence
from typing import Any

from converters.paddle import notes
from converters.paddle.input_types import InputType
from converters.paddle.network.arguments import listed
from converters.paddle.network.attributes import AggregateLevel, ExpandLevel, ExtraAttr
from converters.paddle.network.layer import Layer, current, record
from converters.paddle.network.parameters import check_regularization_period
from converters.paddle.network.registry import legacy, public, recorded
from converters.paddle.network.traversal import ancestors

public(AggregateLevel)
public(ExpandLevel)


@legacy("an entry of `inputs`")
def data_layer(
    name: str,
    size: int,
    depth: int | None = None,
    height: int | None = None,
    width: int | None = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    # A script that builds its network twice, to train and to predict, declares its inputs twice.
    if (same := current().find(name)) and same.is_data and same.size == size:
        return same
    if size < 1:
        hint = "If a file gives the size, is that file empty?"
        raise notes.ConfigError(f"the data layer `{name}` has size {size}", hint)
    layer = record(None, name, size)
    layer.section, layer.scope = "inputs", None
    if height and width:
        channels, rest = divmod(size, height * width * (depth or 1))
        if rest:
            images = f"{height} x {width} images"
            notes.error(f"the data layer `{name}` has size {size}, which is no whole number of {images}")
        layer.image(channels, height, width, depth or 1)
    return layer


def data(name: str, type: InputType | None = None, **keywords: Any) -> Layer:
    if not isinstance(type, InputType):
        kind = getattr(type, "__name__", "dense_vector")
        fix = f"For example:  type=paddle.data_type.{kind}({keywords.get('size', 10)})"
        raise notes.ConfigError(f"the data layer `{name}` needs a type, with its size", fix)
    current().v2 = True
    layer = data_layer(name, type.size, **keywords)
    if layer.data_type not in (None, type):
        notes.error(f"the data layer `{name}` is declared as {layer.data_type}, and again as {type}")
    layer.data_type = type
    return layer


def get_layer(name: str) -> Layer | None:
    return current().find(name)


public(recorded(data), "data", "v2_layer")
public(get_layer, module="v2_layer")


@legacy("the order in which positional columns are bound", module="networks")
def inputs(layers: Layer | Sequence[Layer], *more: Layer) -> None:
    Inputs(*(layer.name for layer in listed([*listed(layers), *more])))


@legacy("`outputs`", module="networks")
def outputs(layers: Layer | Sequence[Layer], *more: Layer) -> None:
    chosen = listed([*listed(layers), *more])
    if not current().input_names:
        Inputs(*(layer.name for layer in ancestors(chosen, lambda each: each.parents) if layer.is_data))
    Outputs(*(layer.name for layer in chosen))


@legacy("", module="config_parser")
def Inputs(*names: str) -> None:
    current().input_names += names
    current().listed_at |= dict.fromkeys(names, notes.here())


@legacy("", module="config_parser")
def Outputs(*names: str) -> None:
    current().output_names += names
    current().listed_at |= dict.fromkeys(names, notes.here())


public(lambda: bool(current().input_names), "HasInputsSet", "config_parser")


def _publish_default(key: str) -> None:
    """`default_KEY(val)`, which sets an attribute of the parameters that are declared after it."""
    public(lambda val: current().defaults.update({key: val}), f"default_{key}", "config_parser")


for _key in ("momentum", "decay_rate", "gradient_clipping_threshold"):
    _publish_default(_key)
for _key in ("mean", "std", "strategy", "smart"):
    _publish_default(f"initial_{_key}")


@legacy("", module="config_parser")
def default_num_batches_regularization(val: int) -> None:
    check_regularization_period(val)
