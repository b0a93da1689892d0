"""Check a recording with the compiler, and match its weights to the spec's tensors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from converters.core.document import SpecDraft, trial_settings, written_settings
from converters.core.recording import Recording, WeightView
from pipeline.compiler.checker import check
from pipeline.compiler.spec import build_spec
from pipeline.ir.graph import Graph
from pipeline.ir.parameters import Parameter
from pipeline.syntax.diagnostics import Diagnostic, PipelineError


@dataclass(frozen=True)
class CheckedSpec:
    draft: SpecDraft
    diagnostics: list[Diagnostic]  # at the source's lines
    graph: Graph | None  # None if the network is wrong
    tensors: dict[WeightView, Parameter]


def check_recording(recording: Recording, sections: dict[str, Any]) -> CheckedSpec:
    """Type-check a recording, and match its weights to tensors. `sections` are further top-level keys of the spec."""
    trial_names = trial_settings(recording)
    trial, diagnostics = _check(SpecDraft(recording, trial_names, sections))
    declared = trial.parameters if trial else {}
    defaults = {weight: declared[each["name"]] for weight, each in trial_names.items() if each["name"] in declared}
    draft = SpecDraft(recording, written_settings(recording, defaults), sections)
    graph, diagnostics = _check(draft) if trial else (None, diagnostics)
    if graph is None:
        return CheckedSpec(draft, diagnostics, None, {})
    # Both graphs declare the same tensors in the same order.
    final = dict(zip(declared, graph.parameters.values(), strict=True))
    return CheckedSpec(draft, diagnostics, graph, {weight: final[each.name] for weight, each in defaults.items()})


def _check(draft: SpecDraft) -> tuple[Graph | None, list[Diagnostic]]:
    try:
        graph = check(build_spec(draft.located(), (), Path(), "spec"))
    except PipelineError as error:
        return None, error.diagnostics
    return graph, list(graph.warnings)
