"""ResNet and the vision transformer."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from converters.core.notes import ConversionError
from converters.huggingface.checkpoint import Checkpoint
from converters.huggingface.draft import ActivationName, ModelConfig, ModelDraft, layer, result, stack
from converters.huggingface.preprocessing import image_input
from pipeline.ir.options import Fraction, Positive, Size

_Sides = Annotated[tuple[Size, Size], BeforeValidator(lambda size: (size, size) if isinstance(size, int) else size)]
_BATCH_NORM_ROLES = {"weight": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}


class ResNetConfig(ModelConfig):
    num_channels: Literal[1, 3] = 3
    embedding_size: Size = 64
    hidden_sizes: list[Size] = [256, 512, 1024, 2048]
    depths: list[Size] = [3, 4, 6, 3]
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: ActivationName = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False


class ViTConfig(ModelConfig):
    num_channels: Literal[1, 3] = 3
    image_size: _Sides = (224, 224)
    patch_size: _Sides = (16, 16)
    hidden_size: Size = 768
    intermediate_size: Size = 3072
    num_attention_heads: Size = 12
    num_hidden_layers: Size = 12
    hidden_act: ActivationName = "gelu"
    hidden_dropout_prob: Fraction = 0.0
    attention_probs_dropout_prob: Fraction = 0.0
    layer_norm_eps: Positive = 1e-12
    qkv_bias: bool = True


def convert_resnet(checkpoint: Checkpoint, written: dict[str, Any]) -> ModelDraft:
    config = ResNetConfig.read(written, "config.json")
    image = image_input(checkpoint, config.num_channels, "ConvNext")
    draft = ModelDraft(checkpoint.tensors("resnet."), blocks=_resnet_blocks(config), inputs={"image": image})

    def take_conv(name: str, module: str) -> None:
        draft.weights[f"resnet.{name}.conv.weight"] = draft.tensors.take(f"{module}.convolution.weight")
        for role, stored in _BATCH_NORM_ROLES.items():
            draft.weights[f"resnet.{name}.{role}"] = draft.tensors.take(f"{module}.normalization.{stored}")

    layers = {
        "stem": layer("conv_norm", "$input", channels=config.embedding_size, kernel=7, stride=2),
        "stage_0": layer("image_pool", "stem", how="max", kernel=3, stride=2, padding=1),
    }
    take_conv("stem", "embedder.embedder")
    widths = [config.embedding_size, *config.hidden_sizes]
    for index, (channels, depth) in enumerate(zip(config.hidden_sizes, config.depths, strict=False)):
        stage, source = f"stage_{index + 1}", f"encoder.stages.{index}.layers"
        before = shortcut = f"stage_{index}"
        shape = {"channels": channels, "stride": 2 if index or config.downsample_in_first_stage else 1}
        if shape != {"channels": widths[index], "stride": 1}:
            shortcut = f"{stage}_shortcut"
            layers[shortcut] = layer("conv_norm", before, kernel=1, act="identity", **shape)
            take_conv(shortcut, f"{source}.0.shortcut")
        layers[stage] = layer("resnet_stage", before, shortcut=shortcut, depth=depth, **shape)
        for place, conv in np.ndindex(depth, 3 if config.layer_type == "bottleneck" else 2):
            take_conv(f"{stage}.layer_{place + 1}.conv_{conv + 1}", f"{source}.{place}.layer.{conv}")
    layers["features"] = result([*layers][-1])
    draft.blocks["resnet"] = {"args": {"input": None}, "layers": layers}
    draft.append("resnet", "resnet", input="image")
    return _with_head(draft, config, "classifier.1", name="pooled", op="image_pool", how="mean")


def _with_head(draft: ModelDraft, config: ModelConfig, classifier: str, **pooling: str) -> ModelDraft:
    """End in a pooling layer and the module `classifier` or, if the checkpoint has none, in the encoder's states."""
    if config.is_for("ImageClassification"):
        draft.append(**pooling)
        draft.append_classifier(classifier, config)
    else:
        draft.append("states", "activation", act="identity")
    return draft


def _resnet_blocks(config: ResNetConfig) -> dict[str, Any]:
    act = config.hidden_act
    conv = layer("conv", "$input", channels="$channels", kernel="$kernel", stride="$stride")
    conv_norm = {
        "args": {"input": None, "channels": None, "kernel": 3, "stride": 1, "act": act},
        "layers": {
            "conv": conv | {"padding": "$(kernel // 2)", "bias": False},
            "norm": layer("batch_norm", "conv", act="$act"),
        },
    }
    convs: list[dict[str, Any]] = [{"channels": "$channels"}, {"channels": "$channels", "act": "identity"}]
    if config.layer_type == "bottleneck":
        narrow = "$(channels // 4)"
        convs = [{"channels": narrow, "kernel": 1}, {"channels": narrow}, {**convs[1], "kernel": 1}]
    strided = 1 if config.layer_type == "bottleneck" and not config.downsample_in_bottleneck else 0
    convs[strided]["stride"] = "$stride"
    layers = {}
    for index, options in enumerate(convs):
        layers[f"conv_{index + 1}"] = layer("conv_norm", f"conv_{index}" if index else "$input", **options)
        if "act" not in options and act != "relu":  # transformers has ReLU here, whatever the config says
            layers[f"conv_{index + 1}"]["act"] = "relu"
    layers["sum"] = layer("add", ["$shortcut", f"conv_{len(convs)}"], act=act)
    arguments = {"input": None, "shortcut": None, "channels": None, "stride": 1}
    stage = {
        "layer_1": layer("resnet_layer", "$input", shortcut="$shortcut", channels="$channels", stride="$stride"),
        "stack": stack("resnet_layer", 2, "$depth", shortcut="layer_$(i - 1)", channels="$channels"),
        "features": result("layer_$depth"),
    }
    return {
        "conv_norm": conv_norm,
        "resnet_layer": {"args": arguments, "layers": layers},
        "resnet_stage": {"args": arguments | {"depth": None}, "layers": stage},
    }


def convert_vit(checkpoint: Checkpoint, written: dict[str, Any]) -> ModelDraft:
    config = ViTConfig.read(written, "config.json")
    image = image_input(checkpoint, config.num_channels, "ViT")
    if tuple(image["shape"][1:]) != config.image_size:
        sizes = f"{image['shape'][1:]}, but the model takes {list(config.image_size)}"
        raise ConversionError(f"preprocessor_config.json makes images of {sizes}")
    draft = ModelDraft(checkpoint.tensors("vit."), inputs={"image": image})
    tensors, weights, size = draft.tensors, draft.weights, config.hidden_size

    projection = "embeddings.patch_embeddings.projection"
    weights["vit.projected.weight"] = tensors.take(f"{projection}.weight").reshape(size, -1).T
    weights["vit.projected.bias"] = tensors.take(f"{projection}.bias")
    weights["vit.tokens.weight"] = tensors.take("embeddings.cls_token")[0]
    weights["vit.layer_0.weight"] = tensors.take("embeddings.position_embeddings")[0]
    weights |= tensors.norm("vit.norm", "layernorm")
    for index in range(config.num_hidden_layers):
        name, source = f"vit.layer_{index + 1}", f"encoder.layer.{index}"
        projections = (f"{source}.attention.attention.{each}" for each in ("query", "key", "value"))
        weights |= tensors.norm(f"{name}.norm_1", f"{source}.layernorm_before")
        weights |= tensors.linear(f"{name}.attention", *projections)
        weights |= tensors.linear(f"{name}.attention", f"{source}.attention.output.dense", role="output_")
        weights |= tensors.norm(f"{name}.norm_2", f"{source}.layernorm_after")
        weights |= tensors.linear(f"{name}.wide", f"{source}.intermediate.dense")
        weights |= tensors.linear(f"{name}.narrow", f"{source}.output.dense")

    draft.blocks = _vit_blocks(config, len(weights["vit.layer_0.weight"]))
    draft.append("vit", "vit", input="image")
    return _with_head(draft, config, "classifier", name="first", op="pool", how="first")


def _vit_blocks(config: ViTConfig, positions: int) -> dict[str, Any]:
    size, epsilon = config.hidden_size, config.layer_norm_eps
    dropouts = {"dropout": config.hidden_dropout_prob, "attention_dropout": config.attention_probs_dropout_prob}
    passed_on = {key: f"${key}" for key in dropouts}
    attention = {"heads": config.num_attention_heads, "bias": None if config.qkv_bias else False, **passed_on}
    one_layer = {
        "norm_1": layer("layer_norm", "$input", epsilon=epsilon),
        "attention": layer("self_attention", "norm_1", **attention),
        "attended": layer("add", ["$input", "attention"]),
        "norm_2": layer("layer_norm", "attended", epsilon=epsilon),
        "wide": layer("fc", "norm_2", size=config.intermediate_size, act=config.hidden_act),
        "narrow": layer("fc", "wide", size=size, dropout="$dropout"),
        "sum": layer("add", ["attended", "narrow"]),
    }
    encoder = {
        "patches": layer("patches", "$input", kernel=list(config.patch_size)),
        "projected": layer("fc", "patches", size=size),
        "tokens": layer("class_token", "projected"),
        "layer_0": layer("position_embedding", "tokens", positions=positions, dropout="$dropout"),
        "stack": stack("vit_layer", 1, config.num_hidden_layers, **passed_on),
        "norm": layer("layer_norm", f"layer_{config.num_hidden_layers}", epsilon=epsilon),
        "states": result("norm"),
    }
    return {
        "vit_layer": {"args": dict.fromkeys(["input", *dropouts]), "layers": one_layer},
        "vit": {"args": {"input": None} | dropouts, "layers": encoder},
    }
