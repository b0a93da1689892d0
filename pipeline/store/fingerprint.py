"""A record of the rows that a run trained on, so that `evaluate` never scores them as test rows."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Self

from pipeline.compiler.spec import Spec
from pipeline.data import Dataset
from pipeline.data.checksums import checksums_of_runs
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

BATCH_SIZE = 8192


@dataclass(frozen=True)
class Fingerprint:
    """Only a run whose test rows are cut from its training files, or that deals them into folds, has one."""

    files: list[str]  # without their folders, which may move
    test_rule: dict[str, Any]
    rows: int
    checksums: dict[str, int]  # of the encoded training rows, by port

    @classmethod
    def of(cls, spec: Spec, train: Dataset, rows: int | None = None) -> Self:
        """Of the first `rows` training rows, or of all."""
        rows = train.rows if rows is None else min(rows, train.rows)
        if rows == train.rows:
            checksums = train.checksums
        else:
            batches = zip(range(0, rows, BATCH_SIZE), train.batches(BATCH_SIZE), strict=False)
            [run] = checksums_of_runs((start, batch.slice(0, rows - start)) for start, batch in batches)
            checksums = run.checksums
        patterns = [spec.data.train] if isinstance(spec.data.train, str) else spec.data.train or []
        test = spec.data.held_out.get("test")
        rule = test.model_dump(mode="json", exclude_defaults=True) if test else {}
        return cls([PurePath(each).name for each in patterns], rule, rows, checksums)

    def verify(self, spec: Spec, train: Dataset) -> list[Diagnostic]:
        """Raises if the spec's test rows may now hold rows that the run trained on. Gives warnings."""
        now = self.of(spec, train, self.rows)
        ports = self.checksums.keys() & now.checksums.keys()
        at = spec.locate("data", "test")
        if all(now.checksums[port] == self.checksums[port] for port in ports):
            message = "the data has changed since training: it has more rows, so the test rows differ too"
            return [Diagnostic(message, at, severity="warning")] if train.rows > self.rows else []
        message = "the data or its split has changed since training"
        # Such a rule looks at each row's own cells, so no order of the rows can move one across the split.
        is_by_content = now.test_rule == self.test_rule and {"group", "where", "start"} & self.test_rule.keys()
        if is_by_content or now.files != self.files:
            return [Diagnostic(f"{message}, so these may not be the run's own test rows", at, severity="warning")]
        fix = "Restore the data as it was, or name a file of unseen rows with `--data`."
        raise PipelineError(Diagnostic(f"{message}, so the test rows may now include training rows", at, fix=fix))
