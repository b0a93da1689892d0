"""Patterns that name weights, and the settings that `train.weights` gives by them."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from pipeline.compiler.spec import Spec
from pipeline.ir.graph import Graph
from pipeline.ir.scope import OPTIMIZER_SETTINGS
from pipeline.syntax.diagnostics import Diagnostic, Location, suggest
from pipeline.syntax.tree import refuse


def matching_weights(graph: Graph, patterns: Iterable[str], at: Location) -> list[str]:
    """The parameters with such a name, or of a layer with one."""
    owners = {name: [name] for name in graph.parameters}
    owners |= {name: list(node.parameters.values()) for name, node in graph.nodes.items() if node.parameters}
    found: list[str] = []
    for pattern in patterns:
        matches = [
            name for owner, names in owners.items() if owner == pattern or fnmatchcase(owner, pattern) for name in names
        ]
        if not matches:
            is_block = any(owner.startswith(f"{pattern}.") for owner in owners)
            fix = f"For all that is inside it, write `{pattern}.*`." if is_block else suggest(pattern, owners)
            refuse(f"`{pattern}` names no weight, and no layer that has one", at, fix)
        found += matches
    return list(dict.fromkeys(found))


def with_weight_settings(spec: Spec, graph: Graph) -> Graph:
    """The graph with `train.weights` applied, in order, over what the layers say. It skips running statistics."""
    parameters, matched = dict(graph.parameters), {}
    for pattern, options in spec.train.weights.items():
        at = spec.locate("train", "weights", pattern)
        if options.name:
            fix = f"Write a mapping, as in:  {pattern}: {{frozen: true}}"
            refuse("`train.weights` gives settings, and cannot name a weight", at, fix)
        matched[pattern] = [name for name in matching_weights(graph, [pattern], at) if not parameters[name].statistic]
        for name in matched[pattern]:
            old, settings = parameters[name], {key: getattr(options, key) for key in options.model_fields_set}
            if len(old.shape) < 2:  # so that a pattern may take in biases and norms
                settings.pop("lora", None)
            new = old.options.model_copy(update=settings)
            parameters[name] = replace(old, options=new, init=options.init or old.init)

    warnings = list(graph.warnings)
    for pattern, names in matched.items():
        trained = [parameters[name] for name in names if parameters[name].trained]
        for key in sorted(spec.train.weights[pattern].model_fields_set & {*OPTIMIZER_SETTINGS, "lora"}):
            if not any(key != "lora" or len(each.shape) > 1 for each in trained):
                what = "matrix" if key == "lora" else "weight"
                message = f"`{key}` has no effect: `{pattern}` names no {what} that is trained"
                at = spec.locate("train", "weights", pattern, key)
                warnings.append(Diagnostic(message, at, severity="warning", code="no-effect"))
    return replace(graph, parameters=parameters, warnings=tuple(warnings))
