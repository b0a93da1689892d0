"""Report the checker's diagnostics at the config's lines, in the config's names."""

import re
from dataclasses import replace

from converters.core.checking import CheckedSpec, check_recording
from converters.core.notes import Note, Notes, Origin
from converters.paddle.checker_messages.fixes import CheckerProblem
from converters.paddle.selection import LegacyRecording
from pipeline.ir.layer import UNCONVERTED
from pipeline.ir.objectives import Metric


def report(spec: CheckedSpec, recording: LegacyRecording, notes: Notes) -> None:
    problems = [CheckerProblem(each, spec.draft, recording) for each in spec.diagnostics]
    # An evaluator fails with the cost whose layers it shares.
    blamed = {name for each in problems if not each.is_a(Metric) for name in each.found.subjects}
    for problem in problems:
        reported = problem.entry is not None and problem.entry.op == UNCONVERTED
        follows = problem.is_a(Metric) and blamed.intersection(problem.found.subjects)
        if not (reported or follows or problem.found.code == "no-effect"):
            notes.add(_note(problem))


def _note(problem: CheckerProblem) -> Note:
    found, at = problem.found, problem.found.at
    facts = [_restated(note, problem) for note in _facts(problem)]
    origin = Origin(at.source.name, at.line) if at and at.line else None
    hints = (*facts, *problem.fixes(), *_next_fix(problem))
    return Note("error" if found.severity == "error" else "warning", _restated(found.message, problem), origin, hints)


def _facts(problem: CheckerProblem) -> list[str]:
    """The diagnostic's line about each value. Native layers that make up one legacy layer count as one."""
    facts, fields = list(problem.found.notes), problem.found.fields
    values = zip(fields.get("types", ()), fields.get("roots", ()), strict=True)
    for index, (type, root) in enumerate({type.name: (type, root) for type, root in values}.values()):
        if root.name in problem.draft.entries and problem.called(root.name) == problem.called(type.name):
            facts[index] = f"`{type.name}` is {type}."
    return facts


def _restated(text: str, problem: CheckerProblem) -> str:
    """The text with the config's names in place of the spec's, and legacy's functions in place of ops."""

    def in_config(match: re.Match[str]) -> str:
        entry = problem.draft.entries.get(match[1])
        if entry is None:
            return match[0]
        if match[2] != f" ({entry.op})":
            return problem.called(entry.name) + (match[2] or "")
        return f"`{entry.label}` ({entry.function})" if entry.label else entry.function

    text = re.sub(r"`([^`]+)`( \(\w+\))?", in_config, text)
    return re.sub(r"^the ", "The ", text) if text.endswith(".") else text


def _next_fix(problem: CheckerProblem) -> list[str]:
    """The second fix that is needed if making an input a sequence would leave the labels one level short."""
    if problem.found.code != "needs-sequence" or not problem.found.subjects or not problem.type_of(-1):
        return []
    root = problem.found.subjects[-1]
    inputs = [
        replace(each, options=each.options | {"sequence": True}) if each.name == root else each
        for each in problem.recording.inputs
    ]
    for found in check_recording(replace(problem.recording, inputs=inputs), {}).diagnostics:
        if found.code == "mixed-depths" and found.subjects[-1] == root:
            held = problem.variable(problem.found.layer)
            return [
                f"Then, since {problem.called(found.subjects[1])} is one per sample, keep only the last step, "
                f"after line {problem.found.at.line if problem.found.at else '?'}:",
                f"  {held} = {problem.spelled('last_seq')}(input={held})",
            ]
    return []
