"""The optimisers of a run: torch's own, and subclasses of `torch.optim.Optimizer` for what torch lacks."""

from pipeline.training.optim.optimizers import Optimizers
