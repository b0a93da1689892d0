"""Everything in training that only converted specs need: `formula: classic` and `update: early`."""

import math

import torch
from torch import Tensor

from pipeline.training.distributed import ProcessGroup
from pipeline.training.optim.extended import ADAM_FAMILY, TINY, ExtendedOptimizer, ParamGroup


class LegacyOptimizer(ExtendedOptimizer):
    """The classic formulas, as their differences from torch's, and the backward pass for early updates."""

    def decays_after_step(self, group: ParamGroup) -> bool:
        return bool(group["lazy"] or group["l1"]) or self.options.name in ADAM_FAMILY

    def moment_input(self, grad: Tensor, decayed: Tensor) -> Tensor:
        return grad

    def square_weight(self, step: int, since_update: Tensor | None) -> Tensor | float:
        """The average starts from the first square, not from zero."""
        if since_update is None:
            return 1.0 if step == 1 else 1 - self.rho
        return torch.where(since_update == step, 1.0, 1 - self.rho)

    def split_learning_rate(self, lr: float) -> tuple[float, float]:
        return lr, 1.0

    def epsilons(self) -> tuple[float, float]:
        return (0.0, TINY) if self.eps == TINY else (self.eps, 0.0)

    def adam_epsilon(self, step: int) -> float:
        """Epsilon is added before the bias correction, which makes it larger in early steps."""
        _, beta2 = self.options.setting("betas")
        return self.eps / math.sqrt(1 - beta2**step)

    @staticmethod
    def backward_early(optimizer: ExtendedOptimizer, process_group: ProcessGroup, loss: Tensor, scale: Tensor) -> None:
        """`loss.backward(scale)`, but through the values that the early weights will have after this step.

        From the last early weight to the first, each takes a trial step. All are put back at the end.
        It is static because `update: early` goes with torch's formulas too.
        """
        originals = []
        for group in reversed(optimizer.param_groups):
            if not group["early"]:
                continue
            (param,) = group["params"]
            grad = param.new_zeros(param.shape)
            if loss.requires_grad:
                grad += torch.autograd.grad(loss, param, scale, retain_graph=True, materialize_grads=True)[0]
            process_group.all_reduce([grad])
            originals.append((param, param.detach().clone(), grad.clone()))
            if group["clip"]:
                grad.clamp_(-group["clip"], group["clip"])
            state = {name: each.clone() for name, each in optimizer.state[param].items()}
            # Through `.data`, so that autograd takes the new value for the one that it saved.
            optimizer.update(param.data, grad, state, group | {"step": group["step"] + 1})
        if loss.requires_grad:
            loss.backward(scale)
        for param, values, grad in originals:
            param.data.copy_(values)
            param.grad = grad
