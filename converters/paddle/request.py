"""The arguments of one conversion."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class ConvertRequest:
    config: Path
    weights: Path | None = None
    entry: str | None = None
    config_arguments: dict[str, str] = field(default_factory=dict)
    script_arguments: tuple[str, ...] = ()
    input_types: dict[str, str] = field(default_factory=dict)  # as written
    with_data: bool = True
    config_seconds: float = 60
    split_seconds: float = 600
    allow_missing: bool = False
