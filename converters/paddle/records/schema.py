"""The protobuf messages of a stored model, with the fields that the converter reads."""

import contextlib
import functools
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message

Record = dict[str, Any]  # the fields that are set, under legacy's names

# For each message, its fields by type, as NAME=NUMBER. `[]` marks a repeated one.
_MESSAGES = {
    "TrainerConfig": {"ModelConfig": "model_config=1", "OptimizationConfig": "opt_config=3"},
    "OptimizationConfig": {
        "int64": "batch_size=3 max_average_window=19",
        "string": "algorithm=4 learning_method=23 learning_rate_schedule=27 learning_rate_args=36",
        "double": "learning_rate=7 learning_rate_decay_a=8 learning_rate_decay_b=9 average_window=18 ada_epsilon=24 "
        "ada_rou=26 adam_beta1=33 adam_beta2=34 adam_epsilon=35 gradient_clipping_threshold=38",
    },
    "ModelConfig": {
        "string": "type=1 input_layer_names[]=4 output_layer_names[]=5",
        "LayerConfig": "layers[]=2",
        "ParameterConfig": "parameters[]=3",
        "EvaluatorConfig": "evaluators[]=6",
        "SubModelConfig": "sub_models[]=8",
    },
    "ParameterConfig": {
        "string": "name=1",
        "int64": "size=2 initial_strategy=11 num_batches_regularization=13",
        "double": "learning_rate=3 momentum=4 initial_mean=5 initial_std=6 decay_rate=7 decay_rate_l1=8 "
        "gradient_clipping_threshold=17",
        "bool": "initial_smart=12 is_static=18 sparse_update=22",
        "ParameterUpdaterHookConfig": "update_hooks[]=20",
    },
    "ParameterUpdaterHookConfig": {"string": "type=1"},
    "LayerConfig": {
        "string": "name=1 type=2 active_type=4 bias_parameter_name=6 active_gate_type=14 active_state_type=15 "
        "average_strategy=27 trans_type=41 user_arg=49",
        "int64": "size=3 num_filters=7 partial_sum=9 num_classes=11 num_neg_samples=16 NDCG_num=30 max_sort_size=31 "
        "eos_id=38 beam_size=39 height=50 width=51 blank=52 seq_pool_stride=53 axis=54 offset[]=55 shape[]=56 "
        "depth=58 factor_size=61",
        "double": "drop_rate=10 neg_sampling_dist[]=17 softmax_selfnorm_alpha=21 coeff=26 error_clipping_threshold=28 "
        "slope=32 intercept=33 cos_scale=34 moving_average_fraction=47 delta=57 epsilon=60",
        "bool": "shared_biases=8 reversed=13 output_max_index=19 norm_by_times=25 select_first=40 "
        "selective_fc_pass_generation=42 has_selected_colums=43 use_global_stats=46",
        "LayerInputConfig": "inputs[]=5",
        "OperatorConfig": "operator_confs[]=29",
        "ReshapeConfig": "reshape_conf=59",
    },
    "LayerInputConfig": {
        "string": "input_layer_name=1 input_parameter_name=2 input_layer_argument=9",
        "ConvConfig": "conv_conf=3",
        "PoolConfig": "pool_conf=4",
        "NormConfig": "norm_conf=5",
        "ProjectionConfig": "proj_conf=6",
        "BlockExpandConfig": "block_expand_conf=7",
        "ImageConfig": "image_conf=8",
        "BilinearInterpConfig": "bilinear_interp_conf=10",
        "MaxOutConfig": "maxout_conf=11",
        "SppConfig": "spp_conf=12",
        "PriorBoxConfig": "priorbox_conf=13",
        "PadConfig": "pad_conf=14",
        "RowConvConfig": "row_conv_conf=15",
        "MultiBoxLossConfig": "multibox_loss_conf=16",
        "DetectionOutputConfig": "detection_output_conf=17",
        "ClipConfig": "clip_conf=18",
        "ScaleSubRegionConfig": "scale_sub_region_conf=19",
        "ROIPoolConfig": "roi_pool_conf=20",
    },
    "ProjectionConfig": {
        "string": "type=1",
        "int64": "output_size=4 context_start=5 context_length=6 num_filters=9 offset=11",
        "bool": "trainable_padding=7",
        "ConvConfig": "conv_conf=8",
        "SliceConfig": "slices[]=13",
    },
    "OperatorConfig": {
        "string": "type=1",
        "int64": "input_indices[]=2 num_filters=7",
        "double": "dotmul_scale=5",
        "ConvConfig": "conv_conf=6",
    },
    "ConvConfig": {
        "int64": "filter_size=1 channels=2 stride=3 padding=4 groups=5 filter_size_y=10 padding_y=11 stride_y=12 "
        "dilation=15 dilation_y=16 filter_size_z=17 padding_z=18 stride_z=19"
    },
    "PoolConfig": {
        "string": "pool_type=1",
        "int64": "channels=2 size_x=3 stride=5 padding=8 size_y=9 stride_y=10 padding_y=13 size_z=14 stride_z=15 "
        "padding_z=18",
        "bool": "exclude_mode=19",
    },
    "NormConfig": {"string": "norm_type=1", "int64": "channels=2 size=3", "double": "scale=4 pow=5"},
    "BlockExpandConfig": {"int64": "channels=1 stride_x=2 stride_y=3 padding_x=4 padding_y=5 block_x=6 block_y=7"},
    "ImageConfig": {"int64": "channels=2 img_size_z=10"},
    "BilinearInterpConfig": {"ImageConfig": "image_conf=1", "int64": "out_size_x=2 out_size_y=3"},
    "MaxOutConfig": {"ImageConfig": "image_conf=1", "int64": "groups=2"},
    "SppConfig": {"ImageConfig": "image_conf=1", "string": "pool_type=2", "int64": "pyramid_height=3"},
    "PriorBoxConfig": {"int64": "min_size[]=1 max_size[]=2", "float": "aspect_ratio[]=3 variance[]=4"},
    "PadConfig": {"ImageConfig": "image_conf=1", "int64": "pad_c[]=2 pad_h[]=3 pad_w[]=4"},
    "RowConvConfig": {"int64": "context_length=1"},
    "MultiBoxLossConfig": {
        "int64": "num_classes=1 background_id=5",
        "float": "overlap_threshold=2 neg_pos_ratio=3 neg_overlap=4",
    },
    "DetectionOutputConfig": {
        "int64": "num_classes=1 nms_top_k=3 background_id=4 keep_top_k=6",
        "float": "nms_threshold=2 confidence_threshold=7",
    },
    "ClipConfig": {"double": "min=1 max=2"},
    "ScaleSubRegionConfig": {"float": "value=2"},
    "ROIPoolConfig": {"int64": "pooled_width=1 pooled_height=2", "float": "spatial_scale=3"},
    "SliceConfig": {"int64": "start=1 end=2"},
    "ReshapeConfig": {"int64": "height_axis[]=1"},
    "EvaluatorConfig": {
        "string": "name=1 type=2 input_layers[]=3 chunk_scheme=4 ap_type=17",
        "int64": "num_chunk_types=5 positive_label=7 excluded_chunk_types[]=12 top_k=13 background_id=15",
        "double": "classification_threshold=6 overlap_threshold=14",
        "bool": "evaluate_difficult=16",
    },
    "SubModelConfig": {
        "string": "name=1",
        "bool": "reversed=7",
        "MemoryConfig": "memories[]=8",
        "LinkConfig": "in_links[]=9 out_links[]=10",
        "GeneratorConfig": "generator=11",
    },
    "MemoryConfig": {
        "string": "layer_name=1 link_name=2 boot_layer_name=3 boot_bias_parameter_name=4 boot_bias_active_type=5",
        "int64": "boot_with_const_id=7",
    },
    "LinkConfig": {"string": "layer_name=1"},
    "GeneratorConfig": {"string": "eos_layer_name=2", "int64": "max_num_frames=1 num_results_per_sample=3 beam_size=4"},
}


@functools.cache
def message_class(name: str, real: str = "double") -> type[Message]:
    """A protobuf message's class. `real` is the type of the `double` fields, usually `float` up to release 0.9."""
    file = descriptor_pb2.FileDescriptorProto(name="legacy.proto")
    for message, kinds in _MESSAGES.items():
        fields = file.message_type.add(name=message).field
        for kind, listed in kinds.items():
            scalar = real if kind == "double" else kind
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{scalar.upper()}"}
            for field, number in (each.split("=") for each in listed.split()):
                label = "LABEL_REPEATED" if field.endswith("[]") else "LABEL_OPTIONAL"
                fields.add(name=field.removesuffix("[]"), number=int(number), label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def parse_binary(name: str, content: bytes) -> Message:
    """Parse a message in the precision that reads more of it, since protobuf skips fields of the wrong type."""
    found = []
    for real in ("double", "float"):
        with contextlib.suppress(DecodeError):
            found.append(message_class(name, real).FromString(content))
            found[-1].DiscardUnknownFields()
    if not found:
        raise DecodeError(name)
    return max(found, key=lambda each: each.ByteSize())


def to_record(value: Any) -> Any:
    """A message as plain mappings and lists."""
    if isinstance(value, Message):
        return {field.name: to_record(each) for field, each in value.ListFields()}
    if isinstance(value, float) and abs(value) < 1e30 and value == float(np.float32(value)):
        return float(str(np.float32(value)))  # 0.1, and not 0.10000000149
    return value if isinstance(value, str | bytes | int | float) else [to_record(each) for each in value]
