"""One class per op, in any module here or in another package's `pipeline.layers` entry point."""

import importlib
import pkgutil
from functools import cache
from importlib.metadata import entry_points

from pipeline.ir.layer import REGISTRY, Layer


@cache
def _import_shipped_layers() -> None:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)


@cache
def all_layers() -> dict[str, type[Layer]]:
    _import_shipped_layers()
    for plugin in entry_points(group="pipeline.layers"):
        plugin.load()
    return REGISTRY


def find_layer(op: str) -> type[Layer] | None:
    """Plugins are imported only for an op that is not shipped, so a broken one harms no other spec."""
    _import_shipped_layers()
    return REGISTRY.get(op) or all_layers().get(op)
