"""`config_parser`'s raw API, from before `trainer_config_helpers`: `Layer(...)`, its inputs, and its groups."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from converters.paddle import notes
from converters.paddle.functions.groups import MemoryLayer
from converters.paddle.network.layer import Layer, LayerOutput
from converters.paddle.network.registry import generate_name, legacy, public, recorded
from converters.paddle.network.traversal import as_list
from converters.paddle.records.builder import RecordBuilder, parameter_attr
from converters.paddle.records.layers import FUNCTIONS, add_evaluator, add_layer, plain_type
from converters.paddle.records.schema import Record

_builder = RecordBuilder()  # the child process runs one config

_BIASED = {
    "addto", "batch_norm", "conv", "conv3d", "convt", "deconv3d", "fc", "gated_recurrent", "gru_step", "hsigmoid",
    "lstm_step", "lstmemory", "mixed", "nce", "recurrent", "scale_shift", "selective_fc", "tensor",
}  # fmt: skip
_DEFAULTS = {"active_gate_type": "sigmoid", "active_state_type": "sigmoid"}
_PARAMETER = "parameter_name learning_rate momentum decay_rate decay_rate_l1 initial_mean initial_std"
# The classes that only hold their arguments: the fields that they have anyway, and their positional arguments.
_CONFIG_CLASSES: dict[str, tuple[Record, str]] = {
    "Bias": ({}, _PARAMETER),
    "Input": ({}, "input_layer_name parameter_name"),
    "ContextProjection": ({"type": "context"}, "input_layer_name context_start context_length trainable_padding"),
    "ConvProjection": ({"type": "conv"}, "input_layer_name num_filters conv_conf"),
    "ConvTransProjection": ({"type": "convt"}, "input_layer_name num_filters conv_conf"),
    "DotMulProjection": ({"type": "dot_mul"}, f"input_layer_name size {_PARAMETER}"),
    "FullMatrixProjection": ({"type": "fc"}, f"input_layer_name size {_PARAMETER}"),
    "IdentityOffsetProjection": ({"type": "identity_offset"}, "input_layer_name offset"),
    "IdentityProjection": ({"type": "identity"}, "input_layer_name"),
    "ScalingProjection": ({"type": "scaling"}, f"input_layer_name size {_PARAMETER}"),
    "SliceProjection": ({"type": "slice"}, "input_layer_name slices"),
    "TableProjection": ({"type": "table"}, f"input_layer_name size {_PARAMETER}"),
    "TransposedFullMatrixProjection": ({"type": "trans_fc"}, f"input_layer_name size {_PARAMETER}"),
    "ConvOperator": ({"type": "conv"}, "input_layer_names num_filters conv_conf"),
    "ConvTransOperator": ({"type": "convt"}, "input_layer_names num_filters conv_conf"),
    "DotMulOperator": ({"type": "dot_mul"}, "input_layer_names scale"),
    "BilinearInterp": ({}, "out_size_x out_size_y channels"),
    "BlockExpand": ({}, "channels padding_x padding_y stride_x stride_y block_x block_y"),
    "Conv": ({}, "filter_size channels padding stride groups"),
    "Conv3D": ({}, "filter_size channels padding stride groups"),
    "Image": ({}, "channels img_size"),
    "MaxOut": ({}, "channels groups"),
    "Norm": ({}, "norm_type channels size scale pow"),
    "Pad": ({}, "channels pad_c pad_h pad_w"),
    "Pool": ({}, "pool_type channels size_x size_y start stride stride_y padding padding_y"),
    "Pool3d": ({}, "pool_type channels size_x size_y size_z start stride stride_y stride_z padding"),
    "SpatialPyramidPool": ({}, "pool_type pyramid_height channels"),
    "Generator": ({"eos_layer_name": "eos_check"}, "max_num_frames eos_layer_name num_results_per_sample beam_size"),
}
_LAYER_CLASSES = {
    "AddToLayer": "addto",
    "DataLayer": "data",
    "FCLayer": "fc",
    "GetOutputLayer": "get_output",
    "GruStepLayer": "gru_step",
    "LstmLayer": "lstmemory",
    "LstmStepLayer": "lstm_step",
    "MixedLayer": "mixed",
}


def _given(fields: Record) -> Record:
    return {key: value for key, value in fields.items() if value is not None}


def _config_class(name: str, fixed: Record, positional: list[str]) -> Callable[..., Record]:
    def hold(*arguments: Any, **keywords: Any) -> Record:
        if len(arguments) > len(positional):
            raise notes.ConfigError(f"{name} is converted only with its arguments after `{positional[-1]}` named")
        return fixed | _given(dict(zip(positional, arguments, strict=False)) | keywords)

    return hold


def _input(given: str | Record) -> Record:
    fields = {"input_layer_name": given} if isinstance(given, str) else given
    if not isinstance(fields, dict):
        raise notes.ConfigError(f"the inputs of a raw layer are names, Input or projections, but one is {given!r}")
    operands = [_builder.find(name) for name in fields.get("input_layer_names") or [fields["input_layer_name"]]]
    record = {"layer": operands[0], "operands": operands, "attr": parameter_attr(dict(fields))}
    if "type" in fields:
        return record | {"operator_conf" if operands[1:] else "proj_conf": fields}
    return record | {f"{key}_conf" if isinstance(value, dict) else key: value for key, value in fields.items()}


def _bias(given: bool | Record) -> Any:
    return given is not False and parameter_attr(given if isinstance(given, dict) else {})


def raw_layer(name: str, type: str, inputs: Any = (), **fields: Any) -> Layer | None:
    fields = _DEFAULTS | _given(fields)
    fields["select_first"] = "starts" in fields
    more = [fields.pop(key) for key in ("selected_indices", "starts", "ends") if key in fields]
    record = fields | {"name": name, "type": type, "inputs": [_input(each) for each in as_list(inputs) + more]}
    record["bias"] = _bias(fields.get("bias", plain_type(type) in _BIASED))
    if "reshape" in fields:
        record["reshape_conf"] = {"height_axis": fields["reshape"]["height"]}
    if not record.get("size"):
        record.pop("size", None)
    return add_layer(record)


def ExpressionLayer(name: str, inputs: Any, **fields: Any) -> None:
    raw_layer(name, "mixed", inputs, bias=False, **fields)


def Evaluator(name: str, type: str, inputs: Any, **fields: Any) -> None:
    add_evaluator(_given(fields) | {"name": name, "type": type}, [_builder.find(each) for each in as_list(inputs)])


@legacy("the op of its `type`", module="evaluators")
def evaluator_base(
    input: Any, type: str, label: Layer | None = None, weight: Layer | None = None, name: str | None = None, **rest: Any
) -> Layer | None:
    record = _given(rest) | {"name": name or generate_name(type, type), "type": type}
    return add_evaluator(record, [*as_list(input), *filter(None, [label, weight])])


def raw_memory(
    name: str | None,
    size: int,
    is_sequence: bool = False,
    boot_layer: str | None = None,
    boot_bias: Any = False,
    boot_bias_active_type: str = "",
    boot_with_const_id: int | None = None,
    memory_name: str | None = None,
) -> str:
    link = memory_name or f"{name}+delay1"
    fields = {"layer_name": name, "boot_layer_name": boot_layer, "boot_with_const_id": boot_with_const_id}
    fields |= {"boot_bias": _bias(boot_bias), "boot_bias_active_type": boot_bias_active_type}
    _builder.add_memory(link, size, _given(fields))
    return link


def SetMemoryInput(memory_name: str, layer_name: str) -> None:
    if isinstance(memory := _builder.find(memory_name), MemoryLayer):
        memory.target = layer_name


def RecurrentLayerGroupBegin(
    name: str,
    in_links: list[str],
    out_links: list[str],
    generator: Any = None,
    target_inlinkname: str = "",
    seq_reversed: bool = False,
) -> None:
    _builder.begin_group(name, as_list(in_links), seq_reversed)
    _builder.innermost.out_links, _builder.innermost.generator = as_list(out_links), generator


def RecurrentLayerGroupWithoutOutLinksBegin(
    name: str, in_links: list[str], seq_reversed: bool = False, target_inlinkname: str = ""
) -> None:
    _builder.begin_group(name, as_list(in_links), seq_reversed)


def RecurrentLayerGroupSetOutLink(link: str) -> None:
    _builder.innermost.out_links.append(link)


def RecurrentLayerGroupSetGenerator(generator: Any) -> None:
    _builder.innermost.generator = generator


def RecurrentLayerGroupEnd(name: str) -> None:
    _builder.end_group()


class _LayerOutputType(type):
    """`LayerOutput`, with which a project's own layer function gives back the raw layer that it made."""

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, LayerOutput)

    def __call__(cls, name: str, layer_type: str = "", *_: Any, num_filters: int | None = None, **__: Any) -> Layer:
        layer = _builder.find(name)
        layer.num_filters = num_filters or layer.num_filters
        return layer


def _layer_types() -> SimpleNamespace:
    """Legacy's `LayerType`. Most of its constants are the type in capitals, with or without `_LAYER`."""
    regular = [*FUNCTIONS, "exconv", "exconvt", "cost", "memory"]
    constants = {type.upper().replace("-", "_") + end: type for type in regular for end in ("", "_LAYER")}
    others = (
        "GRUMEMORY=gated_recurrent SEQUENCE_LAST_INSTANCE=seqlastins SEQUENCE_FIRST_INSTANCE=seqfirstins "
        "SEQUENCE_RESHAPE=seqreshape POOLING_MAX=max POOLING_AVG=average COSINE_SIM_VEC=cos_vm COSINE_SIM=cos "
        "CONVTRANS_LAYER=convt EXCONVTRANS_LAYER=exconvt CUDNNCONV_LAYER=cudnn_conv CUDNNCONVTRANS_LAYER=cudnn_convt "
        "CONCAT_PROJ_LAYER=concat2 SEQUENCE_CONCAT_LAYER=seqconcat FEATURE_MAP_EXPAND_LAYER=featmap_expand "
        "EOSID_LAYER=eos_id SEL_FC_LAYER=selective_fc LINEAR_COMBINATION_LAYER=convex_comb BLOCK_EXPAND=blockexpand "
        "CROSS_ENTROPY=multi-class-cross-entropy CROSS_ENTROPY_WITH_SELFNORM=multi_class_cross_entropy_with_selfnorm "
        "SOFT_BIN_CLASS_CROSS_ENTROPY=soft_binary_class_cross_entropy SUB_SEQ_LAYER=subseq "
        "MULTI_BIN_LABEL_CROSS_ENTROPY=multi_binary_label_cross_entropy"
    )
    constants |= dict(each.split("=") for each in others.split())
    return SimpleNamespace(**constants, is_layer_type=lambda name: name in constants.values())


raw_layer.__name__, raw_memory.__name__ = "Layer", "Memory"
public(recorded(raw_layer), "Layer", "config_parser")
public(_LayerOutputType("LayerOutput", (), {}))
public(_layer_types(), "LayerType", becomes="the `type` of a raw `Layer(...)`")
public(lambda name, has_subseq=False: name, "Link", "config_parser")
public(type, "type_of", "config_parser")
_FUNCTIONS: list[Callable[..., Any]] = [
    ExpressionLayer, Evaluator, raw_memory, SetMemoryInput, RecurrentLayerGroupBegin, RecurrentLayerGroupEnd,
    RecurrentLayerGroupWithoutOutLinksBegin, RecurrentLayerGroupSetOutLink, RecurrentLayerGroupSetGenerator,
]  # fmt: skip
for _function in _FUNCTIONS:
    public(recorded(_function), module="config_parser")
for _name, (_fixed, _positional) in _CONFIG_CLASSES.items():
    public(_config_class(_name, _fixed, _positional.split()), _name, "config_parser")
for _name, _type in _LAYER_CLASSES.items():
    public(functools.partial(recorded(raw_layer), type=_type), _name, "config_parser")
