"""libsvm's format, `LABEL qid:QUERY ID:VALUE ...`, as the columns `label`, `features` and `qid`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeline.data.batch import offsets_of
from pipeline.data.files.text import LineTable

_Row = tuple[str, np.ndarray, str | None]


class Libsvm(LineTable):
    def _header(self, expected: Sequence[str]) -> list[str]:
        return ["label", "features", "qid"]

    def _is_blank(self, line: str) -> bool:
        return not line.partition("#")[0].strip()

    def _row(self, line: str) -> _Row:
        words = line.partition("#")[0].split()
        label = "" if ":" in words[0] else words.pop(0).removeprefix("+")
        query = words.pop(0).removeprefix("qid:") if words and words[0].startswith("qid:") else None
        try:
            pairs = np.array([word.split(":") for word in words], np.float64).reshape(len(words), 2)
        except ValueError:
            raise ValueError("should be a label and then `id:value` pairs") from None
        return label, pairs.ravel(), query

    def _cells(self, rows: list[_Row], positions: dict[str, int]) -> dict[str, pa.Array]:
        pairs = pa.FixedSizeListArray.from_arrays(np.concatenate([[], *(row[1] for row in rows)]), 2)
        ends = offsets_of(np.array([len(row[1]) // 2 for row in rows], np.int64))
        labels, queries = (pa.array([row[part] for row in rows], pa.string()) for part in (0, 2))
        columns = labels, pa.LargeListArray.from_arrays(ends, pairs), queries
        return {name: columns[position] for name, position in positions.items()}
