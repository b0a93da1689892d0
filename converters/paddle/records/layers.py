"""One layer record as a call of the legacy function that would have made it.

A record has the fields of legacy's LayerConfig. Each of its `inputs` also has its `layer` and its `attr`, and `bias` is
a `ParamAttr` or False.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

from converters.paddle import notes
from converters.paddle.functions.geometry import image_shape
from converters.paddle.functions.ranking import BeamInput
from converters.paddle.network import attributes
from converters.paddle.network.attributes import ACTIVATIONS, BaseActivation, BasePoolingType, ExtraAttr, Linear
from converters.paddle.network.layer import Layer, current, placeholder
from converters.paddle.network.registry import PUBLIC
from converters.paddle.records.schema import Record

# The types whose function is named after them and takes one `input`.
_REGULAR = """batch_norm bilinear_interp clip get_output kmax_seq_score maxid maxout pad prelu recurrent resize
rotate row_conv row_l2_norm sampling_id scale_shift slope_intercept spp sum_to_one_norm switch_order trans"""
# For each type of layer, its function, and the arguments that its inputs are. `*` takes all that the others leave.
FUNCTIONS = {
    **{type: f"{type}_layer input" for type in _REGULAR.split()},
    "addto": "addto_layer *input",
    "average": "pooling_layer input",
    "blockexpand": "block_expand_layer input",
    "concat": "concat_layer *input",
    "concat2": "concat_layer *input",
    "conv": "img_conv_layer input",
    "conv3d": "img_conv3d_layer input",
    "conv_shift": "conv_shift_layer a b",
    "convex_comb": "linear_comb_layer weights vectors",
    "convt": "img_conv_layer input",
    "cos": "cos_sim a b",
    "cos_vm": "cos_sim a b",
    "crf": "crf_layer input label weight",
    "crf_decoding": "crf_decoding_layer input label",
    "crop": "crop_layer *input",
    "cross-channel-norm": "cross_channel_norm_layer input",
    "cross_entropy_over_beam": "cross_entropy_over_beam *input",
    "ctc": "ctc_layer input label",
    "data": "data_layer",
    "deconv3d": "img_conv3d_layer input",
    "detection_output": "detection_output_layer priorbox *heads",
    "dot_prod": "dot_prod_layer input1 input2",
    "eos_id": "eos_layer input",
    "expand": "expand_layer input expand_as",
    "factorization_machine": "factorization_machine input",
    "fc": "fc_layer *input",
    "featmap_expand": "repeat_layer input",
    "gated_recurrent": "grumemory input",
    "gru_step": "gru_step_layer input output_mem",
    "hsigmoid": "hsigmoid *input label",
    "huber": "huber_classification_cost input label",
    "huber_classification": "huber_classification_cost input label",
    "huber_regression": "huber_regression_cost input label",
    "interpolation": "interpolation_layer weight *input",
    "l2_distance": "l2_distance_layer x y",
    "lambda_cost": "lambda_cost input score",
    "lstm_step": "lstm_step_layer input state",
    "lstmemory": "lstmemory input",
    "max": "pooling_layer input",
    "mixed": "mixed_layer *input",
    "multi-class-cross-entropy": "cross_entropy input label weight",
    "multi_binary_label_cross_entropy": "multi_binary_label_cross_entropy input label",
    "multi_class_cross_entropy_with_selfnorm": "cross_entropy_with_selfnorm input label",
    "multibox_loss": "multibox_loss_layer priorbox label *heads",
    "multiplex": "multiplex_layer *input",
    "nce": "nce_layer *input label",
    "norm": "img_cmrnorm_layer input",
    "out_prod": "out_prod_layer input1 input2",
    "pool": "img_pool_layer input",
    "pool3d": "img_pool3d_layer input",
    "power": "power_layer weight input",
    "print": "print_layer *input",
    "priorbox": "priorbox_layer input image",
    "rank-cost": "rank_cost left right label weight",
    "roi_pool": "roi_pool_layer input rois",
    "scale_sub_region": "scale_sub_region_layer input indices",
    "scaling": "scaling_layer weight input",
    "selective_fc": "selective_fc_layer *input",
    "seq_slice": "seq_slice_layer input starts ends",
    "seqconcat": "seq_concat_layer a b",
    "seqfirstins": "first_seq input",
    "seqlastins": "last_seq input",
    "seqreshape": "seq_reshape_layer input",
    "smooth_l1": "smooth_l1_cost input label",
    "soft_binary_class_cross_entropy": "multi_binary_label_cross_entropy input label",
    "square_error": "square_error_cost input label weight",
    "sub_nested_seq": "sub_nested_seq_layer input selected_indices",
    "subseq": "sub_seq_layer input offsets sizes",
    "sum_cost": "sum_cost input",
    "tensor": "tensor_layer a b",
    "warp_ctc": "warp_ctc_layer input label",
}
_PROJECTIONS = {
    "context": "context_projection input",
    "conv": "conv_projection input",
    "convt": "conv_projection input",
    "dot_mul": "dotmul_projection input",
    "fc": "full_matrix_projection input",
    "identity": "identity_projection input",
    "identity_offset": "identity_projection input",
    "scaling": "scaling_projection input",
    "slice": "slice_projection input",
    "table": "table_projection input",
    "trans_fc": "trans_full_matrix_projection input",
}
_OPERATORS = {"dot_mul": "dotmul_operator a b", "conv": "conv_operator img filter", "convt": "conv_operator img filter"}
_EVALUATORS = {
    "chunk": "chunk_evaluator input label",
    "classification_error": "classification_error_evaluator input label weight",
    "ctc_edit_distance": "ctc_error_evaluator input label",
    "detection_map": "detection_map_evaluator input label",
    "last-column-auc": "auc_evaluator input label weight",
    "last-column-sum": "column_sum_evaluator input weight",
    "pnpair": "pnpair_evaluator input label query_id weight",
    "precision_recall": "precision_recall_evaluator input label weight",
    "sum": "sum_evaluator input weight",
}
# The arguments that a field can be, where their names differ from the field's.
_ARGUMENTS = {
    "channels": "num_channels",
    "classification_threshold": "threshold",
    "context_length": "context_len",
    "cos_scale": "scale",
    "dotmul_scale": "scale",
    "input_layer_argument": "arg_name",
    "neg_sampling_dist": "neg_distribution",
    "num_filters": "num_repeats",
    "output_size": "size",
    "pow": "power",
    "reversed": "reverse",
    "selective_fc_pass_generation": "pass_generation",
    "seq_pool_stride": "stride",
    "size": "reshape_size",
    "size_x": "pool_size",
    "size_y": "pool_size_y",
    "trans_type": "agg_level expand_level",
}
_ACTIVATION_FIELDS = {"active_type": "act", "active_gate_type": "gate_act", "active_state_type": "state_act"}
# Legacy declared these layers with another size than that of their rows.
_SIZED_OTHERWISE = ("loss", "viterbi", "top_steps", "detections", "to_sequence", "from_sequence", "unconverted")


def activation(name: str | None) -> BaseActivation:
    kinds = {kind.name: kind for kind in ACTIVATIONS.values()} | {"": Linear, "linear": Linear}
    name = (name or "").removeprefix("mkldnn_")
    if name not in kinds:
        raise notes.ConfigError(f"there is no activation {name!r}", f"They are {', '.join(filter(None, kinds))}.")
    return kinds[name]()


def plain_type(type: str) -> str:
    """A layer's type, without the name of the library that computed it."""
    type = type.removeprefix("cudnn_").removeprefix("mkldnn_")
    return {"exconv": "conv", "exconvt": "convt", "lrn": "norm"}.get(type, type)


def add_layer(record: Record) -> Layer | None:
    inputs, name = record["inputs"], record["name"]
    of_first_input = {key: value for each in inputs[:1] for key, value in each.items() if key != "proj_conf"}
    fields = record | _flattened(of_first_input)
    type = plain_type(record["type"])
    if type == "norm" and fields["norm_type"] != "cmrnorm-projection":
        type = fields["norm_type"]
    if type == "seqlastins" and fields.get("select_first"):
        type = "seqfirstins"
    layers = [each["layer"] for each in inputs]
    if variant := _unconverted_variant(type, fields):
        notes.unsupported(f"`{name}` is {variant}, which is not converted", "Write it in the spec: see docs/layers.md.")
        return placeholder(name, record.get("size") or (layers[0].size if layers else 1), *layers)
    projected = type in ("mixed", "concat2")
    fields |= _bound_inputs(FUNCTIONS[type], [_projection(each, name) for each in inputs] if projected else layers)
    fields |= {argument: activation(fields.get(field)) for field, argument in _ACTIVATION_FIELDS.items()}
    fields["bias_attr"] = record["bias"]
    fields["param_attr"] = inputs[0]["attr"] if inputs else None
    fields["layer_attr"] = ExtraAttr(record.get("error_clipping_threshold"), record.get("drop_rate"))
    fields |= _special_arguments(type, fields)
    _refuse_lost_effects(FUNCTIONS[type], fields)
    layer = _call(FUNCTIONS[type], fields)
    if layer and record.get("size", layer.size) != layer.size and not {layer.op, layer.role} & set(_SIZED_OTHERWISE):
        notes.error(f"`{name}` is declared with size {record['size']}, but its inputs give it size {layer.size}")
    return layer


def _unconverted_variant(type: str, fields: Record) -> str | None:
    if type not in FUNCTIONS:
        return f"a layer of type {type!r}"
    if len(fields["inputs"]) > 1 and type in ("conv", "convt", "conv3d", "deconv3d", "pool", "norm"):
        return f"a {type!r} layer with several inputs"
    if not fields.get("caffe_mode", True):
        return "a convolution that rounds up"
    if type == "maxid" and fields.get("beam_size", 1) > 1 and current().scope is None:
        return "a 'maxid' layer that gives several ids"
    return None


def add_evaluator(record: Record, layers: list[Layer]) -> Layer | None:
    if record["type"].endswith("printer"):
        notes.inform(f"the evaluator `{record['name']}` is left out: it only printed")
    elif rule := _EVALUATORS.get(record["type"]):
        return _call(rule, record | _bound_inputs(rule, layers))
    else:
        notes.warn(f"the evaluator `{record['name']}` is left out", f"These types convert: {', '.join(_EVALUATORS)}.")
    return None


def _function(rule: str) -> Callable[..., Any]:
    name = rule.split()[0]
    return (PUBLIC.get(("layers", name)) or PUBLIC["evaluators", name]).value


def _call(rule: str, fields: Record) -> Any:
    """Call the rule's function with those fields that it has an argument for."""
    renamed = {argument: value for key, value in fields.items() for argument in _ARGUMENTS.get(key, "").split()}
    accepted = inspect.signature(_function(rule)).parameters
    return _function(rule)(**{key: value for key, value in (fields | renamed).items() if key in accepted})


def _flattened(record: Record) -> Record:
    """The fields of a record, and those of the `..._conf` records within it."""
    found = dict(record)
    for key, value in record.items():
        if key.endswith("_conf"):
            found |= _flattened(value)
    return found


def _bound_inputs(rule: str, inputs: list[Any]) -> Record:
    names, values = rule.split()[1:], list(inputs)
    for place, name in enumerate(names):
        if name.startswith("*"):
            stop = len(values) - (len(names) - place - 1)
            values[place:stop] = [values[place:stop]]
    return {name.lstrip("*"): value for name, value in zip(names, values, strict=False)}


def _projection(input: Record, owner: str) -> Any:
    is_operator = "operator_conf" in input
    fields, rules = _flattened(input), _OPERATORS if is_operator else _PROJECTIONS
    if fields.get("type") not in rules:
        raise notes.ConfigError(f"`{owner}` takes projections, and one of its inputs is none that can be converted")
    rule, layer = rules[fields["type"]], input["layer"]
    fields |= _bound_inputs(rule, input.get("operands", [layer]))
    fields |= {"param_attr": input["attr"], "trans": fields["type"] == "convt"}
    fields["padding_attr"] = input["attr"] if fields.get("trainable_padding") else False
    if fields["type"] == "identity_offset":
        fields.setdefault("offset", 0)
    if fields["type"] == "slice" and isinstance(fields["slices"][0], dict):  # stored in values, given in channels
        pixels = layer.height * layer.width or 1
        fields["slices"] = [(each["start"] // pixels, each["end"] // pixels) for each in fields["slices"]]
    return _call(rule, fields)


def _special_arguments(type: str, fields: Record) -> Record:
    """The arguments that are not simply a field of the record."""
    layers, attrs = ([each[key] for each in fields["inputs"]] for key in ("layer", "attr"))
    match type:
        case "hsigmoid":
            return {"param_attr": attrs[:-1]}
        case "nce" if len(layers) > 2 and layers[-1].size == 1 and layers[-2].is_data:
            given = {"input": layers[:-2], "label": layers[-2], "weight": layers[-1]}
            return given | {"param_attr": attrs[:-2], "act": _nce_activation(fields)}
        case "nce":
            return {"param_attr": attrs[:-1], "act": _nce_activation(fields)}
        case "selective_fc" if fields.get("has_selected_colums", True):
            return {"input": layers[:-1], "select": layers[-1], "param_attr": attrs[:-1]}
        case "fc" | "selective_fc":
            return {"param_attr": attrs}
        case "batch_norm":
            statistics = [each.attr["parameter_name"] for each in attrs[1:]] or fields.get("mean_var_names")
            return {"mean_var_names": statistics, "img3D": fields.get("img3D") or fields.get("img_size_z", 1) > 1}
        case "conv" | "convt":
            return {"trans": type == "convt", "shared_biases": fields.get("shared_biases", False)}
        case "conv3d" | "deconv3d":
            triples = {key: _triple(fields, key) for key in ("filter_size", "stride", "padding")}
            return triples | {"trans": type == "deconv3d"}
        case "pool" | "spp":
            return {"pool_type": _pooling(fields), "ceil_mode": _rounds_up(fields, layers[0], False)}
        case "pool3d":
            size = _pool_size(fields)
            x, y, z = _triple(fields, "padding")
            # The function reads its padding as legacy's did: y from the list's last place, and z from `padding_z`.
            window = {"size_x": size, "stride": _triple(fields, "stride"), "padding": [x, y, y], "padding_z": z}
            apart = dict.fromkeys(("size_y", "stride_y", "padding_y", "stride_z"))
            return window | apart | {"pool_type": _pooling(fields), "ceil_mode": _rounds_up(fields, layers[0], True)}
        case "max":
            return {"pooling_type": attributes.MaxPooling(fields.get("output_max_index"))}
        case "average":
            return {"pooling_type": attributes.AvgPooling(fields.get("average_strategy", "average"))}
        case "featmap_expand":
            return {"as_row_vector": fields.get("as_row_vector", fields.get("user_arg") != "as_col_vec")}
        case "seq_slice" if len(layers) == 2:
            return {"ends": None} if fields.get("select_first") else {"starts": None, "ends": layers[1]}
        case "switch_order":
            return {"reshape_axis": len(fields["reshape_conf"]["height_axis"])}
        case "roi_pool" if "size" in fields:
            return {"channels": fields["size"] // (fields["pooled_width"] * fields["pooled_height"])}
        case "detection_output" | "multibox_loss":
            half = len(fields["heads"]) // 2
            return {"input_loc": fields["heads"][:half], "input_conf": fields["heads"][half:]}
        case "priorbox":
            return {"aspect_ratio": fields.get("aspect_ratio", [])}
        case "cross_entropy_over_beam":
            return {"input": [BeamInput(*layers[start : start + 3]) for start in range(0, len(layers), 3)]}
    return {}


def _nce_activation(fields: Record) -> BaseActivation | None:
    return fields["act"] if fields.get("active_type") else None


def _triple(fields: Record, key: str) -> list[int]:
    x: int = fields.get(key, int(key == "stride"))
    return [x, fields.get(f"{key}_y", x), fields.get(f"{key}_z", x)]


def _pool_size(fields: Record) -> list[int]:
    x: int = fields["size_x"]
    return [x, fields.get("size_y", x), fields.get("size_z", x)]


def _pooling(fields: Record) -> BasePoolingType:
    pooling = BasePoolingType()
    pooling.name = fields["pool_type"]
    return pooling


def _rounds_up(fields: Record, input: Layer, volume: bool) -> bool:
    """Whether a pooling rounded its size up. A stored model does not say, but its size shows it."""
    if "size_x" not in fields or "size" not in fields:
        return fields.get("ceil_mode", True)
    sizes = image_shape(input, fields["channels"], volume)[:0:-1]  # x first
    axes = zip(sizes, _pool_size(fields), _triple(fields, "stride"), _triple(fields, "padding"), strict=False)
    rounded_down = math.prod((size + 2 * padding - span) // stride + 1 for size, span, stride, padding in axes)
    return fields["size"] != fields["channels"] * rounded_down


def _refuse_lost_effects(rule: str, fields: Record) -> None:
    """Refuse a record's activation, bias, coeff or dropout if its function has no such argument."""
    accepted = inspect.signature(_function(rule)).parameters
    if fields.get("coeff", 1) != 1 and "coeff" not in accepted:
        notes.unsupported(f"the coeff of `{fields['name']}` is not converted", "Give it `gradient_scale` in the spec.")
    asked = {
        "act": not isinstance(fields["act"], Linear | None) and "an activation",
        "bias_attr": fields["bias_attr"] and "a bias",
        "layer_attr": fields["layer_attr"].acts_on_values and "dropout or error clipping",
    }
    for argument, effect in asked.items():
        if effect and argument not in accepted:
            message = f"`{fields['name']}` has {effect}, which is not converted for its type"
            notes.unsupported(message, "Move it to an 'addto' layer after this one.")
