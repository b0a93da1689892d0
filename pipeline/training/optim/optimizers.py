"""Sorts a network's parameters into optimisers, and steps them as one."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict
from functools import partial

import torch
from torch import Tensor

from pipeline.backends.torch.module import Network
from pipeline.compiler.schema.optimizer import Optimizer
from pipeline.compiler.schema.train import Train
from pipeline.compiler.sharding import LARGE
from pipeline.compiler.training import UpdateSettings, allows_sparse_updates, update_settings, updated_parameters
from pipeline.training.data_parallel import data_parallel
from pipeline.training.distributed import ProcessGroup
from pipeline.training.optim.averaging import WeightAverage
from pipeline.training.optim.extended import TINY, ExtendedOptimizer, ParamGroup, zero_state
from pipeline.training.optim.legacy import LegacyOptimizer
from pipeline.training.sharding import ShardedNetwork, sharded_rows

# A checkpoint's names for optimiser state, where they are not torch's.
CHECKPOINT_NAMES = {
    "sum": "squares", "square_avg": "squares", "exp_avg_sq": "squares", "exp_avg": "mean", "grad_avg": "mean",
    "acc_delta": "moves", "exp_inf": "largest", "momentum_buffer": "velocity",
}  # fmt: skip


class Optimizers:
    """A `torch.optim` optimiser for the parameters that it can update, and one of ours for the rest.

    Make it once the network is on its device. It stacks the weights of sibling towers, and picks the sparse tables.
    """

    def __init__(self, network: Network, train: Train, process_group: ProcessGroup) -> None:
        self.network, self.options, self.process_group = network, train.optimizer, process_group
        self.param_groups = _param_groups(network, train)
        self.spec_names: dict[Tensor, Sequence[str]] = dict(network.parameter_names().items())
        self.registered = [param for group in self.param_groups for param in group["params"]]
        self.shards = {param for param, names in self.spec_names.items() if names[0] in sharded_rows(network)}
        bucketed = (param for group in self.param_groups if _is_bucketed(group) for param in group["params"])
        dense = [param for param in bucketed if param not in self.shards]
        self.flattened: dict[Tensor, list[Tensor]] = {}  # each flat vector, with the parameters that are views of it
        for group in self.param_groups:
            if not _has_multi_tensor_kernel(self.options, group):
                self._flatten(group)
        self.params = [param for group in self.param_groups for param in group["params"]]
        self.tables = [group["params"][0] for group in self.param_groups if group["sparse"]]
        self.average = WeightAverage(train.average, self.params, self.tables) if train.average else None

        native = [group for group in self.param_groups if _torch_supports(self.options, group)]
        others = [group for group in self.param_groups if not _torch_supports(self.options, group)]
        own_class = LegacyOptimizer if self.options.formula == "classic" else ExtendedOptimizer
        self.native = _torch_optimizer(native, self.options) if native else None
        self.extended = own_class(others, self.options, network.optimize) if others else None

        self._backward: Callable[[Tensor, Tensor], None] = _backward
        if self.extended and any(group["early"] for group in others):
            self._backward = partial(LegacyOptimizer.backward_early, self.extended, process_group)
        self._data_parallel = data_parallel(dense, process_group) if dense and process_group.size > 1 else None
        # Autograd forgets that a sparse gradient is coalesced if it can take it over, so each is held until the step.
        self._sparse_grads: list[Tensor] = []
        for table in self.tables:
            table.register_hook(self._sparse_grads.append)

    def _flatten(self, group: ParamGroup) -> None:
        """Make a group's parameters views of one vector, and optimise that: its update is then a few calls in all."""
        # cuDNN's weights are views of its own buffer, and stay there.
        members = [each for each in group["params"] if each.untyped_storage().nbytes() == each.nbytes]
        if len(members) < 2:
            return
        flat = torch.nn.Parameter(torch.nn.utils.parameters_to_vector(members).detach())
        torch.nn.utils.vector_to_parameters(flat.detach(), members)
        self.flattened[flat] = members
        self.spec_names[flat] = [name for each in members for name in self.spec_names[each]]
        moved = set(members)
        group["params"] = [flat, *(each for each in group["params"] if each not in moved)]

    def set_learning_rate(self, lr: float) -> None:
        for group in self.param_groups:
            group["lr"] = lr * group["lr_factor"]

    def zero_grad(self) -> None:
        self._sparse_grads.clear()
        for param in self.registered:
            param.grad = None

    def accumulate(self, loss: Tensor, scale: Tensor) -> None:
        """Add to this process's gradients alone. The step's `backward` then sums them over all processes."""
        _backward(loss, scale)

    def backward(self, loss: Tensor, scale: Tensor) -> None:
        """Give every parameter its gradient, summed over all processes. A missing gradient counts as zero."""
        self._backward(self._data_parallel(loss) if self._data_parallel else loss, scale)
        if isinstance(self.network, ShardedNetwork):
            self.network.collect_gradients()
        for flat, members in self.flattened.items():
            flat.grad = torch.cat([_dense_grad(each).reshape(-1) for each in members])
        for group in self.param_groups:
            for param in group["params"]:
                if not group["sparse"]:
                    _dense_grad(param)
                elif param not in self.shards:
                    param.grad = self.process_group.all_reduce_sparse(_sparse_grad(param))

    def step(self, steps: int) -> None:
        """Clip the gradients and update the weights. `steps` is the count of steps, this one included."""
        self._clip_gradients()
        for optimizer in (self.native, self.extended):
            if optimizer:
                optimizer.step()
        if self.average:
            self.average.update(steps)

    def _clip_gradients(self) -> None:
        if self.options.clip_norm and self.params:
            scale = (self.options.clip_norm / (self._total_norm() + 1e-6)).clamp_(max=1)
            for param in self.params:
                _grad_values(param).mul_(scale)
        for group in self.param_groups:
            if limit := group["clip"]:
                for param in group["params"]:
                    _grad_values(param).clamp_(-limit, limit)

    def _total_norm(self) -> Tensor:
        """The norm of all gradients. `clip_grad_norm_` takes no sparse gradient, and knows nothing of other shards."""
        whole = [_grad_values(param) for param in self.params if param not in self.shards]
        if shards := [_grad_values(param) for param in self.params if param in self.shards]:
            squares = torch.nn.utils.get_total_norm(shards).square()
            self.process_group.all_reduce([squares])
            whole.append(squares.sqrt())
        return torch.nn.utils.get_total_norm(whole)

    def finish_epoch(self, steps: int) -> None:
        if self.extended:
            self.extended.catch_up()
        if self.average:
            self.average.finish_epoch(steps)

    def set_step_count(self, steps: int) -> None:
        """Restore the step count. Every parameter takes every step, so a checkpoint holds only the one count."""
        for state in self.native.state.values() if self.native else ():
            state["step"].fill_(steps)
        for group in self.extended.param_groups if self.extended else ():
            group["step"] = steps

    def state_tensors(self) -> dict[str, Tensor]:
        """Views of all their state, as `STATE/WEIGHT` with the weight's name in the spec."""
        found = {"average_counts": self.average.counts} if self.average else {}
        for owner in (self.native, self.extended, self.average):
            for param, state in owner.state.items() if owner else ():
                for key in sorted(state.keys() - {"step"}):
                    views = self._views_by_weight(state[key], self.spec_names[param])
                    found |= {f"{CHECKPOINT_NAMES.get(key, key)}/{name}": view for name, view in views.items()}
        return found

    def _views_by_weight(self, tensor: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
        """A view for each of the weights that are stacked or flattened in `tensor`."""
        if len(names) == 1:
            return {names[0]: tensor}
        weights = [self.network.graph.parameters[name] for name in names]
        parts = tensor.view(-1).split([each.size for each in weights])
        return {each.name: part.view(each.shape) for each, part in zip(weights, parts, strict=True)}


def _backward(loss: Tensor, scale: Tensor) -> None:
    if loss.requires_grad:  # not with an empty share of the batch, or with every weight frozen
        loss.backward(scale)


def _is_bucketed(group: ParamGroup) -> bool:
    """Whether DDP sums its gradients. An early weight's is needed before the backward pass."""
    return not (group["sparse"] or group["early"])


def _dense_grad(param: Tensor) -> Tensor:
    if param.grad is None:
        param.grad = torch.zeros_like(param)
    elif param.grad.is_sparse:  # a sharded table whose every row is updated
        param.grad = param.grad.to_dense()
    return param.grad


def _sparse_grad(table: Tensor) -> Tensor:
    if table.grad is None:
        no_rows = table.new_empty((1, 0), dtype=torch.int64)
        return torch.sparse_coo_tensor(no_rows, table.detach()[:0], table.shape, check_invariants=False).coalesce()
    return table.grad.coalesce() if table.grad.is_sparse else table.grad.to_sparse(1)


def _grad_values(param: Tensor) -> Tensor:
    assert param.grad is not None
    return param.grad.values() if param.grad.is_sparse else param.grad


def _param_groups(network: Network, train: Train) -> list[ParamGroup]:
    """A group for each distinct set of settings, in the order of the layers."""
    keys: dict[str, tuple[UpdateSettings, bool, Hashable]] = {}
    for name, parameter in updated_parameters(network.graph, train).items():
        settings, is_large = update_settings(parameter, train.optimizer), parameter.size >= LARGE
        sparse = settings.lazy or (network.optimize and is_large and allows_sparse_updates(parameter, train))
        alone = sparse or is_large or settings.early
        keys[name] = settings, sparse, name if alone else None
        if sparse:
            network.sparse_gradients.add(name)
    network.stack_parameters(lambda name: keys.get(name, name))

    holders = {names[0]: param for param, names in network.parameter_names().items()}
    groups: dict[Hashable, ParamGroup] = {}
    for name, key in keys.items():
        if name in holders:
            settings, sparse, _ = key
            group = groups.setdefault(key, {"params": [], "sparse": sparse, **asdict(settings)})
            group["params"].append(holders[name])
    return list(groups.values())


def _torch_supports(options: Optimizer, group: ParamGroup) -> bool:
    has_extra_momentum = group["momentum"] and options.name in ("adagrad", "adadelta")
    return options.formula == "torch" and not (group["sparse"] or group["early"] or group["l1"] or has_extra_momentum)


def _has_multi_tensor_kernel(options: Optimizer, group: ParamGroup) -> bool:
    """Whether torch updates all of a group's tensors at once. On the CPU only its fused optimisers do."""
    is_fused = options.name in ("sgd", "adagrad", "adam", "adamw")
    return _torch_supports(options, group) and (is_fused or not group["params"][0].is_cpu)


def _torch_optimizer(groups: list[ParamGroup], options: Optimizer) -> torch.optim.Optimizer:
    device = groups[0]["params"][0].device
    eps, rho, betas = options.setting("epsilon") or TINY, options.setting("rho"), options.setting("betas")
    fused = device.type in ("cpu", "cuda")
    make: dict[str, Callable[..., torch.optim.Optimizer]] = {
        "sgd": partial(torch.optim.SGD, fused=fused),
        "adagrad": partial(torch.optim.Adagrad, eps=eps, fused=device.type == "cpu" or None),
        "rmsprop": partial(torch.optim.RMSprop, eps=eps, alpha=rho, centered=options.centered),
        "adadelta": partial(torch.optim.Adadelta, eps=eps, rho=rho),
        "adam": partial(torch.optim.Adam, eps=eps, betas=betas, fused=fused),
        "adamw": partial(torch.optim.AdamW, eps=eps, betas=betas, fused=fused),
        "adamax": partial(torch.optim.Adamax, eps=eps, betas=betas),
    }
    optimizer = make[options.name](groups, lr=options.setting("learning_rate"))
    # torch would make the state at the first step, and a checkpoint is restored into it before that.
    for group in groups:
        group["nesterov"] = options.nesterov and group["momentum"] > 0
        for param in group["params"]:
            step = torch.zeros((), device=device if group.get("fused") else "cpu")
            optimizer.state[param] = {"step": step, **zero_state(options, group, param.detach())}
    return optimizer
