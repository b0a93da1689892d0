"""The `paddle` package that a config imports. It exists in the child process only, and is never installed."""

import copy
import functools
import logging
import math
import os
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from converters.paddle import namespaces
from converters.paddle.python2.library import by_name, module_of
from converters.paddle.runtime import datasets, images, provider, readers, v1, v2
from converters.paddle.runtime.parameters import Parameters
from converters.paddle.runtime.unconverted import REFUSED

_HELPERS = "paddle.trainer_config_helpers"
_PARSER = "paddle.trainer.config_parser"
# These become stand-ins, which fail only if the network needs them: they drove plots, a cluster or tools.
_STAND_INS = re.compile(
    r"paddle\.v2\.(plot|master|fluid)|paddle\.utils\.[a-z]\w+|.*\.(pipe_reader|cloud_reader|recordio)"
    r"|.*\.(batch_images_from_tar|cv2|oversample|ImageTransformer)"
)
# The names by which legacy's modules had imported each other. Scripts reached through them.
_INNER_MODULES = {
    "act": f"{_HELPERS}.activations",
    "conf_helps": _HELPERS,
    "conf_nw": f"{_HELPERS}.networks",
    "config_base": "paddle.v2.config_base",
    "config_parser": _PARSER,
    "config_parser_utils": f"{_HELPERS}.config_parser_utils",
    "cp": _PARSER,
    "evs": f"{_HELPERS}.evaluators",
    "paddle": "paddle",
    "pydp2": "paddle.trainer.PyDataProvider2",
    "v1_layers": f"{_HELPERS}.layers",
    "v1_optimizers": f"{_HELPERS}.optimizers",
    **{name: f"paddle.v2.{name}" for name in ("layer", "minibatch", "topology")},
    **{f"v2_{name}": f"paddle.v2.{name}" for name in ("event", "layer", "optimizer", "parameters")},
}


def config_functions() -> dict[str, Any]:
    """The functions that a v1 config could call without importing anything."""
    refused = {name: each for name, each in REFUSED.items() if name.startswith("default_") or name[0].isupper()}
    return refused | v1.CONFIG_FUNCTIONS | namespaces.modules()[_PARSER]


def _own_names(parse_config: Callable[..., Any]) -> dict[str, dict[str, Any]]:
    leaked = by_name(copy, logging, math, os, sys)  # by `import *`
    parsers = {"parse_network_config": parse_config, "parse_trainer_config": parse_config}
    parsers["parse_optimizer_config"] = v2.parse_optimizer_config
    names: dict[str, dict[str, Any]] = {
        _HELPERS: v1.DATA_SOURCES | v1.OPTIMIZERS | parsers | {"logger": v1.logger},
        f"{_HELPERS}.config_parser_utils": parsers,
        f"{_HELPERS}.data_sources": v1.DATA_SOURCES,
        f"{_HELPERS}.optimizers": v1.OPTIMIZERS,
        f"{_HELPERS}.utils": {"deprecated": lambda instead: lambda function: function},
        _PARSER: v1.CONFIG_FUNCTIONS | leaked | {"logger": v1.logger, "parse_config": parse_config},
        "paddle.trainer.PyDataProvider2": provider.NAMES,
        "paddle.trainer.recurrent_units": {},
        "paddle.utils.dump_v2_config": {"dump_v2_config": v2.dump_v2_config},
        "paddle.utils.image_util": images.V1_NAMES,
        "paddle.utils.merge_model": {"merge_v2_model": v2.merge_v2_model},
        "paddle.v2": {"init": v2.init, "batch": readers.batch, "infer": v2.infer},
        "paddle.v2.data_type": provider.DATA_TYPES,
        "paddle.v2.event": v2.EVENTS,
        "paddle.v2.image": images.V2_NAMES,
        "paddle.v2.inference": {"Inference": v2.Inference, "infer": v2.infer},
        "paddle.v2.layer": {"parse_network": v2.parse_network},
        "paddle.v2.minibatch": {"batch": readers.batch},
        "paddle.v2.optimizer": v2.OPTIMIZERS,
        "paddle.v2.parameters": {"Parameters": Parameters, "create": v2.create},
        "paddle.v2.reader": readers.DECORATORS,
        "paddle.v2.reader.creator": readers.CREATORS,
        "paddle.v2.reader.decorator": readers.DECORATORS,
        "paddle.v2.topology": {"Topology": v2.Topology},
        "paddle.v2.trainer": {"SGD": v2.SGD, "default_event_handler": lambda event: None},
    }
    return names | {
        f"paddle.v2.dataset.{dataset}": {"__getattr__": functools.partial(datasets.attribute, dataset)}
        for dataset in datasets.DATASETS
    }


def build(parse_config: Callable[..., Any], placeholder: Callable[[str], Any]) -> dict[str, ModuleType]:
    """Every module by its full name. `placeholder` makes what takes the place of a name that matches `_STAND_INS`."""
    modules: dict[str, ModuleType] = {}

    def module(name: str) -> ModuleType:
        if name not in modules:
            modules[name] = module_of(name, {"__path__": [], "__getattr__": functools.partial(absent, name)})
            parent, _, child = name.rpartition(".")
            if parent:
                setattr(module(parent), child, modules[name])
        return modules[name]

    def absent(parent: str, name: str) -> Any:
        if _STAND_INS.fullmatch(f"{parent}.{name}"):
            return placeholder(f"{parent}.{name}")
        if name in _INNER_MODULES:
            return modules[_INNER_MODULES[name]]
        # Legacy's modules imported each other's names, those of v1 with `*`.
        shared = ["paddle.v2.config_base", "paddle.v2.topology", f"{_HELPERS}.default_decorators"]
        if parent.startswith("paddle.trainer"):
            shared = [_PARSER, *(each for each in modules if each.startswith(_HELPERS))]
        for names in [*(vars(modules[each]) for each in shared), REFUSED]:
            if name in names and not name.startswith("_"):
                return names[name]
        raise AttributeError(f"module {parent!r} has no attribute {name!r}", name=name, obj=modules[parent])

    for table in (namespaces.modules(), _own_names(parse_config)):
        for name, contents in table.items():
            vars(module(name)).update(contents)
    vars(modules["paddle.trainer.recurrent_units"]).update(config_functions())
    # `import *` must not hide the standard `math` behind the early name of `layer_math`.
    delattr(modules[_HELPERS], "math")
    return modules
