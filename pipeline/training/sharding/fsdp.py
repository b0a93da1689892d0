"""FSDP2 for large dense weights: each is gathered for the layers that use it, and freed after them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

from pipeline.ir.parameters import Parameter
from pipeline.training.distributed import ProcessGroup

Whole = dict[str, Tensor]  # gathered weights, by name


class _Unit(nn.Module):
    """One weight as a module, since FSDP gathers around a module's `forward`."""

    def __init__(self, parameter: Parameter) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(parameter.shape, device="meta"), requires_grad=parameter.trained)

    def forward(self, token: Tensor, use: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        # Every process must have a gradient to reduce, even if its rows made no use of the weight.
        token = token + self.weight[:0].sum()
        return use(token, self.weight).clone()


class _Root(nn.ModuleList):
    """The parent of all units, through which they share FSDP's streams and buffers."""

    def forward(self) -> None:
        pass


class GatheredWeights:
    """The dense weights that FSDP shards, and gathers while a layer uses them.

    FSDP's backward hooks are on a module's inputs and outputs, and all processes must meet them in one order. So one
    scalar, the token, passes through the units in turn, and is added to the loss. The order then holds for a process
    with an empty share too, which enters the layers without computing them.
    """

    def __init__(self, parameters: Mapping[str, Parameter], process_group: ProcessGroup, device: torch.device) -> None:
        assert process_group.group
        mesh = DeviceMesh.from_group(process_group.group, device.type)
        self._units: dict[str, Any] = {name: _Unit(each) for name, each in parameters.items()}
        for unit in self._units.values():
            sharded = fully_shard(unit, mesh=mesh, reshard_after_forward=True)
            sharded.set_gradient_divide_factor(1.0)  # each loss is already scaled for the whole batch
            sharded.set_force_sum_reduction_for_comms(True)
        self._root = _Root(self._units.values())
        fully_shard(self._root, mesh=mesh)
        self._root.to_empty(device=device)
        self._root()  # the first call settles where the shards are stored
        self.shards: Whole = {name: unit.weight.detach().to_local() for name, unit in self._units.items()}
        self._token = self._first_token = torch.zeros((), device=device, requires_grad=True)

    def run(self, names: Sequence[str], compute: Callable[[Whole], None]) -> None:
        """Call `compute` while these weights are whole."""
        whole: Whole = {}

        def enter(rest: Sequence[str], token: Tensor) -> Tensor:
            if not rest:
                compute(whole)
                return token
            return self._units[rest[0]](token, partial(keep, rest))

        def keep(rest: Sequence[str], token: Tensor, weight: Tensor) -> Tensor:
            whole[rest[0]] = weight
            return enter(rest[1:], token)

        token = enter(names, self._token)
        if torch.is_grad_enabled():
            self._token = token

    def backward(self, loss: Tensor, scale: Tensor) -> None:
        token, self._token = self._token, self._first_token
        (loss + token).backward(scale)

    def take_gradient(self, name: str) -> Tensor | None:
        """This process's rows of a weight's summed gradient."""
        weight = self._units[name].weight
        gradient, weight.grad = weight.grad, None
        return None if gradient is None else gradient.to_local()
