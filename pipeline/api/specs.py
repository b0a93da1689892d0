"""Loading and checking a spec."""

from dataclasses import replace
from pathlib import Path

from pipeline.compiler import checker
from pipeline.compiler.spec import Spec, build_spec, load_spec, parse_spec
from pipeline.compiler.training import check_training
from pipeline.ir.graph import Graph
from pipeline.syntax.overrides import Overrides


def load(spec: Spec | str | Path, *, overrides: Overrides = ()) -> Spec:
    """Read a spec file. `overrides` is a dict by dotted key, or a list of `KEY=VALUE` as `--set` takes them."""
    if not isinstance(spec, Spec):
        return load_spec(spec, overrides)
    return build_spec(spec.written, overrides, spec.folder, spec.name) if overrides else spec


def parse(text: str, *, overrides: Overrides = (), folder: str | Path = ".") -> Spec:
    """Read a spec from YAML text. Its paths are relative to `folder`."""
    return parse_spec(text, overrides, folder)


def check(spec: Spec | str | Path, *, overrides: Overrides = ()) -> Graph:
    """The typed graph, with its warnings. It reads no data, and raises `PipelineError` with all the mistakes."""
    spec = load(spec, overrides=overrides)
    graph = checker.check(spec)
    return replace(graph, warnings=(*graph.warnings, *check_training(spec, graph)))
