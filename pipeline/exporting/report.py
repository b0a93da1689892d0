"""What an export wrote, and how it compared with torch."""

from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from pipeline.store.scores import figure_text
from pipeline.syntax.diagnostics import Diagnostic


@dataclass(frozen=True)
class OutputChange:
    """How far fewer bits moved one output."""

    output: str
    largest: float | None  # absolute; None for ids, and where lengths changed
    mean: float | None
    decisions: float | None  # the share of rows whose ids or likeliest class changed

    def __str__(self) -> str:
        parts = [] if self.largest is None else [f"changed by at most {self.largest:.1e}, {self.mean:.1e} on average"]
        if self.decisions is not None:
            parts.append(f"has another answer in {self.decisions:.1%} of rows")
        return f"`{self.output}` {', and '.join(parts)}"


@dataclass(frozen=True)
class MetricChanges:
    """The loss and the metrics, in float32 and in fewer bits."""

    rows: int
    source: str
    before: dict[str, float]
    after: dict[str, float]

    def __str__(self) -> str:
        parts = [
            f"{name} {figure_text(before)} to {figure_text(self.after[name])} ({self.after[name] - before:+.1e})"
            for name, before in self.before.items()
        ]
        return f"on {self.rows:,} rows of {self.source}: {', '.join(parts)}"


@dataclass(frozen=True)
class Speed:
    """Milliseconds for the verified rows as one batch, in float32 and in fewer bits."""

    device: str
    before: float
    after: float

    def __str__(self) -> str:
        place = "GPU" if self.device == "cuda" else "CPU"
        return f"{self.before / self.after:.2f}x the speed on this {place}: {self.before:.3g} to {self.after:.3g} ms"


@dataclass(frozen=True)
class ExportReport:
    path: Path
    size: int
    """Bytes, external data included."""
    rows: int
    """How many rows were compared."""
    real: bool
    """Whether they came from data, or were made up for want of any."""
    difference: float
    """The largest |file - torch| / (1 + |torch|), with products in float32."""
    storage: str = "fp32"
    full_size: int = 0
    """Bytes that it would take in float32."""
    changes: tuple[OutputChange, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
    products: int = 0
    """How many matrix products are computed in the type of `storage`."""
    speed: Speed | None = None
    metrics: MetricChanges | None = None

    def __str__(self) -> str:
        source, subject = "real" if self.real else "made-up", "With float32 products it" if self.products else "It"
        lines = [
            f"Wrote {self.path} ({decimal(self.size)}).",
            f"{subject} agrees with torch within {self.difference:.1e} on {self.rows} {source} rows, "
            "in several batch shapes.",
        ]
        if self.products:
            lines.append(f"It computes {self.products} of its matrix products in {self.storage}.")
        if self.speed:
            share = self.size / self.full_size
            lines.append(f"In {self.storage} its size is {share:.0%} of {decimal(self.full_size)}. Against float32:")
            metrics = self.metrics or "no metric was compared: that needs one that reads an output, and labelled rows"
            lines += [f"  {each}" for each in (*self.changes, metrics, self.speed)]
        return "\n".join(lines)
