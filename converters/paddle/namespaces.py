"""The network half of the `paddle` package: which names each of its modules holds."""

import importlib
import pkgutil
from typing import Any

from converters.paddle import functions
from converters.paddle.network import attributes
from converters.paddle.network.layer import reset_parser
from converters.paddle.network.registry import PUBLIC, Module, PublicName
from converters.paddle.network.spelling import v2_name

_V1 = "paddle.trainer_config_helpers"


def published() -> list[PublicName]:
    """Every name that the modules of `functions/`, and the raw API, publish."""
    for module in pkgutil.walk_packages(functions.__path__, f"{functions.__name__}."):
        importlib.import_module(module.name)
    importlib.import_module("converters.paddle.records.raw")
    return list(PUBLIC.values())


def modules() -> dict[str, dict[str, Any]]:
    everything = published()

    def of(module: Module) -> dict[str, Any]:
        return {each.name: each.value for each in everything if each.module == module}

    def in_v2(module: Module) -> dict[str, Any]:
        return {v2_name(name): value for name, value in of(module).items()}

    attrs = {name: getattr(attributes, name) for name in ("ParamAttr", "ExtraAttr", "HookAttr")}
    attrs |= {kind.__name__: kind for kind in attrs.values()}  # ParameterAttribute and so on
    v1 = {
        "layers": of("layers"),
        "networks": of("networks"),
        "evaluators": of("evaluators"),
        "attrs": attrs,
        "activations": {f"{name}Activation": kind for name, kind in attributes.ACTIVATIONS.items()},
        "poolings": attributes.POOLINGS,
    }
    together = {name: value for names in v1.values() for name, value in names.items()}
    # Releases up to 0.10 kept dropout_layer among the networks, and each module could see those that it imported.
    v1["networks"] = of("layers") | of("networks")
    return {f"{_V1}.{name}": names for name, names in v1.items()} | {
        _V1: together | of("config_parser"),
        f"{_V1}.layer_math": of("layer_math"),
        f"{_V1}.math": of("layer_math"),
        f"{_V1}.default_decorators": of("default_decorators"),
        f"{_V1}.config_parser_utils": {"reset_parser": reset_parser},
        "paddle.trainer.config_parser": of("config_parser"),
        "paddle.v2.layer": of("layers") | in_v2("layers") | of("v2_layer"),
        "paddle.v2.networks": v1["networks"],
        "paddle.v2.evaluator": in_v2("evaluators"),
        "paddle.v2.op": of("layer_math"),
        "paddle.v2.config_base": {"Layer": of("layers")["LayerOutput"]},
        "paddle.v2.attr": attrs
        | {"Param": attributes.ParamAttr, "Extra": attributes.ExtraAttr, "Hook": attributes.HookAttr}
        | {"ExtraAttribute": attributes.ExtraAttr},
        "paddle.v2.activation": attributes.ACTIVATIONS | {"BaseActivation": attributes.BaseActivation},
        "paddle.v2.pooling": {name.removesuffix("Pooling"): kind for name, kind in attributes.POOLINGS.items()}
        | {"BasePool": attributes.BasePoolingType},
    }
