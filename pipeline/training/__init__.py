"""Training: the step, the optimisers, the loop and its checkpoints."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.training.trainer import Trainer


def __getattr__(name: str) -> Any:
    """`Trainer` is imported on first use, so that workers can be started before torch is loaded."""
    if name != "Trainer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pipeline.training.trainer import Trainer

    return Trainer
