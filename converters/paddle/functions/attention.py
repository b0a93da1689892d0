"""The attention networks. Each ended in a bias-free fc of size 1, which is the `weight` of the native layer."""

from typing import Any

from converters.paddle import notes
from converters.paddle.functions.mixed import concat_layer, full_matrix_projection, identity_projection, mixed_layer
from converters.paddle.network.attributes import BaseActivation, ParamAttr
from converters.paddle.network.layer import Layer, need, record
from converters.paddle.network.parameters import weight
from converters.paddle.network.registry import generate_name, legacy

_SCORES = {"dot-product attention": "dot", "additive attention": "additive"}


def _attend(
    name: str, ending: str, query: Layer, keys: Layer, values: Layer, attr: ParamAttr | None, score: str, **options: Any
) -> Layer:
    need(keys, levels=1)
    need(values, levels=1)
    softmax = f"{name}_softmax{ending}"
    layer = record("attention", f"{name}_pooling{ending}", values.size, input=values, query=query)
    layer.set(keys=None if keys is values else keys, score=score, **options)
    layer.set(weight=weight(softmax, attr, keys.size if score == "additive" else 1, 1))
    if layer.scope and layer.is_named:  # a memory can ask for the weights by their name
        shares = record(None, softmax, 1, of=layer).steps_of(keys)
        shares.section = "parts"
        layer.set(alignment=shares)
    return layer.steps_of(query).with_parents(query, keys, values)


@legacy("fc, attention", module="networks")
def simple_attention(
    encoded_sequence: Layer,
    encoded_proj: Layer,
    decoder_state: Layer,
    transform_param_attr: ParamAttr | None = None,
    softmax_param_attr: ParamAttr | None = None,
    weight_act: BaseActivation | None = None,
    name: str = "",
) -> Layer:
    projection = full_matrix_projection(decoder_state, param_attr=transform_param_attr)
    query = mixed_layer(encoded_proj.size, projection, f"{name}_transform")
    keys, values = encoded_proj, encoded_sequence
    layer = _attend(name, "", query, keys, values, softmax_param_attr, "additive", score_act=weight_act)
    return layer.with_parents(query, values, keys)


@legacy("attention", module="networks")
def dot_product_attention(
    encoded_sequence: Layer,
    attended_sequence: Layer,
    transformed_state: Layer,
    softmax_param_attr: ParamAttr | None = None,
    name: str = "",
) -> Layer:
    return _attend(name, "", transformed_state, encoded_sequence, attended_sequence, softmax_param_attr, "dot", scale=1)


@legacy("fc, slice, attention, concat", module="networks")
def multi_head_attention(
    query: Layer,
    key: Layer,
    value: Layer,
    key_proj_size: int,
    value_proj_size: int,
    head_num: int,
    attention_type: str,
    softmax_param_attr: ParamAttr | None = None,
    name: str = "",
) -> Layer:
    """Multi-head attention, with a layer for each head, since each has a parameter of its own."""
    if attention_type not in _SCORES:
        raise notes.ConfigError(f"attention_type is {attention_type!r}", f"Choose {' or '.join(map(repr, _SCORES))}.")
    given = {"query": (query, key_proj_size), "key": (key, key_proj_size), "value": (value, value_proj_size)}
    projected = []
    for word, (layer, size) in given.items():
        projected.append((mixed_layer(size * head_num, full_matrix_projection(layer), f"{name}_{word}_proj"), size))
    generate_name("expand_layer", "expand_layer")  # legacy made one, and later ones are numbered after it
    heads = []
    for head in range(head_num):
        slices = [identity_projection(each, size * head, size) for each, size in projected]
        queries, keys, values = (mixed_layer(input=each) for each in slices)
        heads.append(_attend(name, f"_{head}", queries, keys, values, softmax_param_attr, _SCORES[attention_type]))
    return concat_layer(heads)
