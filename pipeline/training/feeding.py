"""Gets batches onto the device ahead of the steps that use them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pipeline.backends.torch.module import Network
from pipeline.backends.torch.placement import is_gpu
from pipeline.data.prefetch import prefetch

Arrays = TypeVar("Arrays", Mapping[str, Any], Mapping[str, Any] | None)  # None is an empty shard of a batch


def ahead_on_gpu(
    network: Network, batches: Iterable[tuple[Arrays, int]], outputs: Sequence[str] | None
) -> Iterable[tuple[Arrays, int]]:
    """The same arrays and sample counts. For a GPU, another thread makes and prepares them for these `outputs`.

    On the CPU that thread would take a core from torch's own.
    """
    if not is_gpu(network.device):
        return batches
    return prefetch((arrays and network.prepare(arrays, outputs), samples) for arrays, samples in batches)
