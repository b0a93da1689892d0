"""The `paddle` package that a config imports. It exists in the child process only, and is never installed."""

import copy
import functools
import logging
import math
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from converters.paddle import namespaces
from converters.paddle.python2.library import module_of
from converters.paddle.runtime import provider, readers, v1, v2
from converters.paddle.runtime.parameters import Parameters

_HELPERS = "paddle.trainer_config_helpers"
_PARSER = "paddle.trainer.config_parser"
# Attributes of `paddle.v2` that are stand-ins, since they drove plots, OpenCV or a cluster.
ABSENT = ("paddle.v2.plot", "paddle.v2.image", "paddle.v2.master", "paddle.utils")


def config_functions() -> dict[str, Any]:
    """What a v1 config could call without importing anything."""
    return v1.CONFIG_FUNCTIONS | namespaces.modules()[_PARSER]


def _own_names(parse_config: Callable[..., Any]) -> dict[str, dict[str, Any]]:
    leaked = {module.__name__: module for module in (copy, logging, math, os, sys)}  # by `import *`
    names: dict[str, dict[str, Any]] = {
        _HELPERS: v1.DATA_SOURCES | v1.OPTIMIZERS | {"logger": v1.logger},
        f"{_HELPERS}.data_sources": v1.DATA_SOURCES,
        f"{_HELPERS}.optimizers": v1.OPTIMIZERS,
        f"{_HELPERS}.utils": {"deprecated": lambda instead: lambda function: function},
        _PARSER: v1.CONFIG_FUNCTIONS | leaked | {"logger": v1.logger, "parse_config": parse_config},
        "paddle.trainer.PyDataProvider2": provider.NAMES,
        "paddle.v2": {"init": v2.init, "batch": readers.batch, "infer": v2.infer},
        "paddle.v2.data_type": provider.DATA_TYPES,
        "paddle.v2.event": v2.EVENTS,
        "paddle.v2.inference": {"Inference": v2.Inference, "infer": v2.infer},
        "paddle.v2.layer": {"parse_network": v2.parse_network},
        "paddle.v2.minibatch": {"batch": readers.batch},
        "paddle.v2.optimizer": v2.OPTIMIZERS,
        "paddle.v2.parameters": {"Parameters": Parameters, "create": v2.create},
        "paddle.v2.reader": readers.DECORATORS,
        "paddle.v2.reader.creator": readers.CREATORS,
        "paddle.v2.reader.decorator": readers.DECORATORS,
        "paddle.v2.topology": {"Topology": v2.Topology},
        "paddle.v2.trainer": {"SGD": v2.SGD},
    }
    return names | {
        f"paddle.v2.dataset.{dataset}": {"__getattr__": functools.partial(readers.dataset_attribute, dataset)}
        for dataset in readers.DATASETS
    }


def build(parse_config: Callable[..., Any], placeholder: Callable[[str], Any]) -> dict[str, ModuleType]:
    """Every module by its full name. `placeholder` makes what takes the place of a module in ABSENT."""
    modules: dict[str, ModuleType] = {}

    def module(name: str) -> ModuleType:
        if name not in modules:
            modules[name] = module_of(name, {"__path__": [], "__getattr__": functools.partial(absent, name)})
            parent, _, child = name.rpartition(".")
            if parent:
                setattr(module(parent), child, modules[name])
        return modules[name]

    def absent(parent: str, name: str) -> Any:
        if f"{parent}.{name}" in ABSENT:
            return placeholder(f"{parent}.{name}")
        raise AttributeError(f"module {parent!r} has no attribute {name!r}", name=name, obj=modules[parent])

    for table in (namespaces.modules(), _own_names(parse_config)):
        for name, contents in table.items():
            vars(module(name)).update(contents)
    # `import *` must not hide the standard `math` behind the early name of `layer_math`.
    delattr(modules[_HELPERS], "math")
    return modules
