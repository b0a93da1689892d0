"""Runs side by side: their scores, where they came from, and what differs in their specs."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline.store.files import read_json
from pipeline.store.folder import RunFolder
from pipeline.store.record import RunRecord
from pipeline.store.scores import aligned, figure_text
from pipeline.syntax.loader import read_tree

MOST_DIFFERENCES = 30
WIDEST_CELL = 40
_ABSENT = "-"


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. Each list has an item for each run."""

    runs: list[str]
    records: list[RunRecord | None]
    scores: dict[str, list[float | None]]  # by split and figure, as in `test auc`
    differences: dict[str, list[Any]]  # by dotted key of the spec; None where a spec does not have it

    @property
    def has_same_data(self) -> bool:
        """False if the runs are known to have been scored on different rows."""
        sources = {json.dumps([each.data, each.limit]) for each in self.records if each}
        split_keys = [key for key in self.differences if key.startswith(("data.validation", "data.test"))]
        for split in ("out_of_fold", "validation", "test"):
            if len(set(self.scores.get(f"{split} rows", ())) - {None}) > 1:  # as when a longer window leaves rows out
                return False
        return len(sources) <= 1 and all(map(self._differs_only_in_paths, split_keys))

    def _differs_only_in_paths(self, split_key: str) -> bool:
        """Whether each run names files for the split. The same file may be in two places."""
        return split_key.count(".") == 1 and all(isinstance(each, str | list) for each in self.differences[split_key])

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        rows = [["", *self.runs]]
        for name, values in self.scores.items():
            rows.append([name, *(_ABSENT if each is None else _score_text(name, each) for each in values)])
        origins = [_origin(each) for each in self.records]
        rows += [[key, *(each.get(key, _ABSENT) for each in origins)] for key in _keys(origins)]
        rows += [[key, *map(_cell, values)] for key, values in self.differences.items()][:MOST_DIFFERENCES]
        lines = [aligned(rows)]
        if (more := len(self.differences) - MOST_DIFFERENCES) > 0:
            lines.append(f"{more:,} more keys differ; `--json` lists them.")
        if not self.has_same_data:
            lines.append("The runs differ in their data or its splits, so their scores are not of the same rows.")
        return "\n".join(lines)


def compare(*runs: str | Path) -> Comparison:
    """Compare run folders, as `pipeline compare` does."""
    folders = [RunFolder(Path(each)) for each in runs]
    for folder in folders:
        folder.require_trained()
    figures = [dict(_figures(folder)) for folder in folders]
    scores = {name: [each.get(name) for each in figures] for name in _keys(figures)}
    differences = dict(_differences([read_tree(folder.spec).plain() for folder in folders], ""))
    return Comparison([str(each) for each in runs], list(map(RunRecord.read, folders)), scores, differences)


def _keys(mappings: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for each in mappings for key in each))


def _figures(folder: RunFolder) -> Iterator[tuple[str, float | None]]:
    stored = read_json(folder.metrics) if folder.metrics.exists() else {}  # `SpecModule.save` writes none
    for split, scores in stored.items():
        if isinstance(scores, dict) and "metrics" in scores:
            figures = {"loss": scores["loss"], **scores["metrics"], "rows": scores["rows"]}
            yield from ((f"{split} {name}", value) for name, value in figures.items())


def _differences(values: list[Any], key: str) -> Iterator[tuple[str, list[Any]]]:
    """The dotted keys whose values differ. A section that only one spec has counts as one."""
    sections = [each for each in values if isinstance(each, dict)]
    if len(sections) > 1 and all(isinstance(each, dict | None) for each in values):
        for inner in _keys(sections):
            yield from _differences([(each or {}).get(inner) for each in values], f"{key}.{inner}" if key else inner)
    elif any(each != values[0] for each in values):
        yield key, values


def _origin(record: RunRecord | None) -> dict[str, str]:
    if record is None:
        return {}
    found = {"id": record.id, "started": record.started}
    found |= {f"{split} data": each for split, each in record.data.items()}
    if record.limit:
        found["--limit"] = f"{record.limit:,}"
    if record.parents:
        found["parent"] = ", ".join(map(_parent_text, record.parents))
    return found


def _parent_text(parent: dict[str, str | None]) -> str:
    name = Path(parent["path"] or "").name
    return f"{name} ({parent['id']})" if parent["id"] else name


def _score_text(name: str, value: float) -> str:
    return f"{value:,}" if name.endswith(" rows") and isinstance(value, int) else figure_text(value)


def _cell(value: Any) -> str:
    """A value as the text of a cell. A long path keeps its end, and any other value its start."""
    if value is None:
        return _ABSENT
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) <= WIDEST_CELL:
        return text
    return f"...{text[3 - WIDEST_CELL :]}" if isinstance(value, str) else f"{text[: WIDEST_CELL - 3]}..."
