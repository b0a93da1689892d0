"""For each kind of mistake that the checker finds, a fix in the config's own API."""

from collections.abc import Callable
from dataclasses import dataclass

from converters.core.document import SpecDraft
from converters.core.recording import Entry
from converters.paddle.input_types import InputType
from converters.paddle.network.attributes import ACTIVATIONS
from converters.paddle.network.spelling import spelled
from converters.paddle.selection import LegacyRecording
from pipeline.ir.objectives import Loss, Metric
from pipeline.layers import find_layer
from pipeline.syntax.diagnostics import Diagnostic


@dataclass
class CheckerProblem:
    """A diagnostic of the checker. Its subjects are the values concerned, then the source of the first of them."""

    found: Diagnostic
    draft: SpecDraft
    recording: LegacyRecording

    def fixes(self) -> list[str]:
        write = _FIXES.get(self.found.code or "") if self.found.subjects else None
        return (write(self) if write else None) or self._native_fix()

    def _native_fix(self) -> list[str]:
        """The checker's own fix: in the config's words if it quotes only layers, sizes and activations."""
        if not (fix := self.found.fix):
            return []
        pieces = fix.split("`")
        quoted = [self._in_config(code) for code in pieces[1::2]]
        if not all(quoted) or "{" in fix:
            return [f"In the spec: {fix}"]
        pieces[1::2] = quoted
        return ["".join(pieces)]

    def _in_config(self, code: str) -> str:
        """A name or an option of the spec as the config would write it, or "" if it could not."""
        if code in self.draft.entries or code in self.draft.inputs:
            return self.called(code)
        option, _, value = code.partition(": ")
        classes = {kind.native: kind.__name__ for kind in ACTIVATIONS.values()}
        if option == "act" and value in classes:
            return f"act={self.spelled(classes[value])}()"
        if code == "binary_cross_entropy":
            return self.spelled("multi_binary_label_cross_entropy")
        return f"size={value}" if option == "size" and value.isdigit() else ""

    @property
    def entry(self) -> Entry | None:
        return self.draft.entries.get(self.found.layer or "")

    def is_a(self, *kinds: type) -> bool:
        kind = find_layer(self.entry.op) if self.entry and self.entry.op else None
        return kind is not None and issubclass(kind, kinds)

    def option(self, index: int) -> str | None:
        """The option of the failing layer that names a subject."""
        options = self.entry.options if self.entry else {}
        return next((key for key, value in options.items() if value == self.found.subjects[index]), None)

    def called(self, name: str) -> str:
        """How a sentence refers to a layer."""
        entry = self.draft.entries.get(name)
        if entry is None or entry.label:
            return f"`{entry.label if entry else name}`"
        return f"the {entry.function}" + (f" at line {entry.origin.line}" if entry.origin else "")

    def variable(self, name: str | None) -> str:
        """How a line of code refers to a layer."""
        held = self.draft.entries.get(name or "") or self.draft.inputs.get(name or "")
        return (held and held.variable) or "..."

    def subject(self, index: int) -> str:
        return self.called(self.found.subjects[index])

    def call(self, function: str, index: int, rest: str = "") -> str:
        return f"{self.spelled(function)}(input={self.variable(self.found.subjects[index])}{rest})"

    def type_of(self, index: int) -> InputType | None:
        """The input type of a subject, if it is a data layer."""
        return self.recording.types.get(self.found.subjects[index])

    def spelled(self, name: str) -> str:
        return spelled(name, self.recording.v2)

    def retype(self, index: int, type: InputType) -> str:
        if self.recording.v2:
            return f"declare {self.subject(index)} with type=paddle.data_type.{type}"
        return f"give {self.subject(index)} the type {type} in the provider"

    def predicted_size(self) -> int | None:
        prediction = self.draft.entries.get(self.entry.options.get("input", "")) if self.entry else None
        return prediction.options.get("size") if prediction else None


def _needs_sequence(problem: CheckerProblem) -> list[str]:
    type = problem.type_of(-1)
    if type is None:
        return [f"Read the sequence that {problem.subject(-1)} was pooled from instead."]
    if type.kind == "sparse_binary":
        return [f"If the order of its ids matters, {problem.retype(-1, InputType('ids', type.size, 1))}."]
    if type.kind != "dense" or type.size == 1:
        return [f"If each sample has a list of these, {problem.retype(-1, InputType(type.kind, type.size, 1))}."]
    held = problem.variable(problem.found.subjects[-1])
    return [
        f"To read the {type.size} values of {problem.subject(-1)} as {type.size} steps, add after its data layer:",
        f"  {held} = {problem.call('seq_reshape_layer', -1, ', reshape_size=1')}",
    ]


def _mixed_depths(problem: CheckerProblem) -> list[str]:
    deep, shallow = problem.type_of(0), problem.type_of(1)
    if problem.is_a(Loss, Metric) and problem.option(0) == "label" and deep:
        return [
            f"If each sample has one label, {problem.retype(0, InputType(deep.kind, deep.size, deep.depth - 1))}.",
            "If each step has one, make the prediction from the sequence, without pooling it.",
        ]
    nested = problem.found.fields["types"][1].depth > 0
    level = f", agg_level={problem.spelled('AggregateLevel')}.TO_SEQUENCE" * nested
    if problem.is_a(Loss, Metric):
        fixes = [f"Pool the sequence before {problem.subject(0)}:  {problem.spelled('last_seq')}(input=...{level})"]
    else:
        rest = f", expand_as={problem.variable(problem.found.subjects[0])}"
        rest += f", expand_level={problem.spelled('ExpandLevel')}.FROM_SEQUENCE" * nested
        fixes = [
            f"Either pool the sequence:  {problem.call('last_seq', 0, level)}",
            f"or repeat {problem.subject(1)} at each step:  {problem.call('expand_layer', 1, rest)}",
        ]
    if shallow:
        retyped = problem.retype(1, InputType(shallow.kind, shallow.size, shallow.depth + 1))
        fixes.append(f"or, if each step has its own, {retyped}.")
    return fixes


def _depth(problem: CheckerProblem) -> list[str] | None:
    most = problem.found.fields.get("most")
    if most is None or problem.found.fields["types"][0].depth < most:
        return None
    level = f", agg_level={problem.spelled('AggregateLevel')}.TO_SEQUENCE" if most else ""
    return [f"To pool it:  {problem.call('pooling_layer', 0, level)}"]


def _needs_dense(problem: CheckerProblem) -> list[str]:
    type = problem.type_of(0)
    if type and problem.option(0) != "input" and problem.is_a(Loss, Metric):
        return [f"If it holds a number, {problem.retype(0, InputType('dense', 1, type.depth))}."]
    if problem.is_a(Loss, Metric):
        return ["`input` takes the layer of scores or probabilities, and `label` the ids."]
    return [f"To give each id a learned vector:  {problem.call('embedding_layer', 0, ', size=16')}"]


def _needs_ids(problem: CheckerProblem) -> list[str]:
    type = problem.type_of(0)
    if type and problem.option(0) == "label":
        classes = InputType("ids", problem.predicted_size() or max(type.size, 2), type.depth)
        return [f"If it holds class numbers, {problem.retype(0, classes)}."]
    fixes = [f"To take the best class:  {problem.call('maxid_layer', 0)}"]
    if type:
        ids = InputType("ids", type.size, type.depth)
        fixes = [f"If it holds ids, {problem.retype(0, ids)}, sized by their range."]
    if problem.entry and problem.entry.op == "embedding":
        fixes.append(f"To project its values instead:  {problem.call('fc_layer', 0, ', size=...')}")
    return fixes


def _needs_probabilities(problem: CheckerProblem) -> list[str]:
    act = problem.found.fields["activation"].title()
    return [f"Give {problem.subject(0)} act={problem.spelled(f'{act}Activation')}()."]


def _size(problem: CheckerProblem) -> list[str] | None:
    label = problem.type_of(1) if problem.found.subjects[2:] and problem.option(1) == "label" else None
    if label and label.kind == "ids" and problem.entry and problem.entry.op == "squared_error":
        return [f"To predict it as a number, {problem.retype(1, InputType('dense', 1, label.depth))}."]
    if problem.found.code == "shape":
        size = problem.found.fields["types"][1].size
        return [f"To make them equal:  {problem.call('fc_layer', 0, f', size={size}')}"]
    if problem.option(0) == "sample_weight":
        return ["`weight` takes one number for each sample, not one for each class."]
    return None


_FIXES: dict[str, Callable[[CheckerProblem], list[str] | None]] = {
    "needs-sequence": _needs_sequence,
    "mixed-depths": _mixed_depths,
    "depth": _depth,
    "needs-dense": _needs_dense,
    "needs-ids": _needs_ids,
    "needs-probabilities": _needs_probabilities,
    "size": _size,
    "shape": _size,
}
