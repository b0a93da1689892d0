"""All of `Ops` on torch."""

from pipeline.backends.torch.images import TorchImageOps
from pipeline.backends.torch.sequences import TorchSequenceOps


class TorchOps(TorchSequenceOps, TorchImageOps):
    """Runs each operation at once."""
