"""Insert a `to_dense` where sparse rows meet a layer for dense ones. Legacy aborted there."""

from typing import Any

from converters.core.checking import CheckedSpec
from converters.core.document import SpecDraft
from converters.core.notes import Notes
from converters.core.recording import Entry, EntryList


def densify(spec: CheckedSpec, notes: Notes) -> bool:
    """Put a `to_dense` before each layer that refuses sparse rows. Returns whether any was added."""
    draft, changed = spec.draft, False
    for problem in spec.diagnostics:
        entry = draft.entries.get(problem.layer or "")
        if entry and problem.code == "needs-dense" and problem.fields["types"][0].kind == "sparse":
            names = [problem.subjects[0]]
        elif entry and problem.code == "gives-sparse":
            inputs = [draft.inputs[name] for name in entry.options["input"] if name in draft.inputs]
            names = [each.name for each in inputs if each.options["type"] == "sparse"]
        else:
            continue
        for name in names:
            changed |= _insert(name, entry, draft, notes)
    return changed


def _insert(name: str, reader: Entry, draft: SpecDraft, notes: Notes) -> bool:
    dense = f"{name}_dense"
    while dense in draft.inputs or (dense in draft.entries and draft.entries[dense].op != "to_dense"):
        dense += "_"
    options = {key: _renamed(value, name, dense) for key, value in reader.options.items()}
    if options == reader.options:
        return False
    reader.options = options
    if dense not in draft.entries:
        top = draft.recording.layers
        inner = (value for each in draft.entries.values() for value in each.options.values())
        beside = next((each for each in inner if isinstance(each, EntryList) and reader in each), top)
        entries = top if name in draft.inputs else beside
        draft.entries[dense] = Entry(dense, "to_dense", {"input": name}, reader.origin, reader.function, name)
        entries.insert(entries.index(reader) if reader in entries else 0, draft.entries[dense])
    notes.warn(
        f"legacy's {reader.function} took no sparse rows, so the spec writes `{name}` out in full",
        "That is slow for a wide input. A fully connected layer reads sparse rows as they are.",
        origin=reader.origin,
    )
    return True


def _renamed(value: Any, old: str, new: str) -> Any:
    if type(value) is list:
        return [_renamed(item, old, new) for item in value]
    return new if isinstance(value, str) and value == old else value
