"""Training: the step, the optimisers, the loop and its checkpoints."""

from pipeline.training.trainer import Trainer

__all__ = ["Trainer"]
