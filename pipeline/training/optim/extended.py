"""An optimiser for the settings that `torch.optim` lacks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from pipeline.backends.torch.kernels import KERNEL_ENTRIES
from pipeline.backends.torch.memory import zeros_like
from pipeline.backends.torch.operators.adagrad import adagrad_rows
from pipeline.compiler.schema.optimizer import Optimizer

State = dict[str, Tensor]  # under torch's names, each shaped as the weights
ParamGroup = dict[str, Any]  # `params`, `lr`, and the fields of `UpdateSettings`

TINY = 1e-30  # in place of an epsilon of 0, with which a gradient that has always been 0 would give 0 / 0
ADAM_FAMILY = ("adam", "adamw", "adamax")
_MOMENTS = {
    "sgd": [],
    "adagrad": ["sum"],
    "rmsprop": ["square_avg"],
    "adadelta": ["square_avg", "acc_delta"],
    "adam": ["exp_avg", "exp_avg_sq"],
    "adamw": ["exp_avg", "exp_avg_sq"],
    "adamax": ["exp_avg", "exp_inf"],
}


def zero_state(options: Optimizer, group: ParamGroup, weights: Tensor) -> State:
    """What the optimiser keeps for these weights, before the first step."""
    names = list(_MOMENTS[options.name])
    if options.centered:
        names.append("grad_avg")
    if group["momentum"]:
        names.append("momentum_buffer")
    return {name: zeros_like(weights) for name in names}


@dataclass(frozen=True, slots=True)
class Elapsed:
    """The steps since rows of a lazy table were last updated and last decayed, each [rows, 1]. None stands for 1."""

    since_update: Tensor | None = None
    since_decay: Tensor | None = None


EVERY_STEP = Elapsed()


class ExtendedOptimizer(torch.optim.Optimizer):
    """torch's formulas, with row-wise updates of tables, L1 decay, and momentum for AdaGrad and AdaDelta.

    A table (a group with `sparse`) takes a sparse gradient, and is alone in its group.
    """

    def __init__(self, groups: list[ParamGroup], options: Optimizer, use_kernels: bool = True) -> None:
        super().__init__(groups, {"lr": options.setting("learning_rate"), "step": 0})
        self.options, self.use_kernels = options, use_kernels
        self.eps, self.rho = options.setting("epsilon") or TINY, options.setting("rho")
        for group in self.param_groups:
            for param in group["params"]:
                state = self.state[param] = zero_state(options, group, param.detach())
                if group["lazy"]:
                    # The step at which each row was last updated, and the step at which all rows last caught up.
                    state["used_at"] = param.new_zeros(len(param), dtype=torch.int64)
                    state["caught_up_at"] = param.new_zeros((), dtype=torch.int64)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            group["step"] += 1
            for param in group["params"]:
                if group["sparse"]:
                    self._update_rows(param, param.grad.coalesce(), group)
                else:
                    self.update(param, param.grad, self.state[param], group)
        return loss

    def _update_rows(self, table: Tensor, grad: Tensor, group: ParamGroup) -> None:
        rows, values = grad.indices()[0], grad.values()
        state, elapsed = self.state[table], EVERY_STEP
        # Only decay and RMSProp's averages depend on the steps that a row has missed.
        if group["lazy"] and (_decays(group) or self.options.name == "rmsprop"):
            used_at = state["used_at"].index_select(0, rows)
            elapsed = Elapsed((group["step"] - used_at).unsqueeze(1), _steps_since_decay(group["step"], used_at, state))
            state["used_at"].index_fill_(0, rows, group["step"])
        if self._has_kernel(table, len(rows), group):
            decay_steps = None if elapsed.since_decay is None else elapsed.since_decay.flatten()
            adagrad_rows(table, state["sum"], rows, values, decay_steps, self._kernel_settings(group))
            return
        weights = table.index_select(0, rows)
        moments = {name: each.index_select(0, rows) for name, each in state.items() if each.is_floating_point()}
        self.update(weights, values, moments, group, elapsed)
        table.index_copy_(0, rows, weights)
        for name, each in moments.items():
            state[name].index_copy_(0, rows, each)

    def _has_kernel(self, table: Tensor, rows: int, group: ParamGroup) -> bool:
        is_plain_adagrad = self.options.name == "adagrad" and not group["momentum"]
        is_worth_it = self.use_kernels and rows >= KERNEL_ENTRIES
        return is_plain_adagrad and is_worth_it and table.is_cpu and table.ndim == 2

    def _kernel_settings(self, group: ParamGroup) -> list[float]:
        return [group["lr"], *self.epsilons(), group["l1"], group["weight_decay"]]

    @torch.no_grad()
    def catch_up(self) -> None:
        """Apply the decay that the rows of lazy tables have missed."""
        for group in self.param_groups:
            if not (group["lazy"] and _decays(group)):
                continue
            (table,) = group["params"]
            state = self.state[table]
            missed = _steps_since_decay(group["step"], state["used_at"], state)
            was_used = state["used_at"] > 0  # an adaptive rule has no rate yet for any other row
            if self._has_kernel(table, len(table), group):
                rows = was_used.nonzero().flatten()
                no_gradient = table.new_zeros(()).expand(len(rows), table.shape[1])
                adagrad_rows(table, state["sum"], rows, no_gradient, missed[rows, 0], self._kernel_settings(group))
            elif (denominator := self.denominator(state)) is not None:
                _shrink(table, group["lr"] * missed * was_used.unsqueeze(1) / denominator, group)
            else:
                _shrink(table, group["lr"] * missed, group)
            state["caught_up_at"].fill_(group["step"])

    def update(
        self, weights: Tensor, grad: Tensor, state: State, group: ParamGroup, elapsed: Elapsed = EVERY_STEP
    ) -> None:
        """Take one step in place, on a dense tensor or on the gathered rows of a table."""
        decayed, shrinks = grad, _decays(group) and self.decays_after_step(group)
        if not shrinks:
            decayed = self._with_decay(grad, weights, group)
        if self.options.name in ADAM_FAMILY:
            denominator = None
            self._adam_step(weights, decayed, state, group)
        else:
            observed = self.moment_input(grad, decayed)
            denominator = self.update_moments(observed, state, group["step"], elapsed.since_update)
            self._descend(weights, decayed, denominator, state, group)
        if shrinks:
            amount = group["lr"] if elapsed.since_decay is None else group["lr"] * elapsed.since_decay
            _shrink(weights, amount if denominator is None else amount / denominator, group)

    def _with_decay(self, grad: Tensor, weights: Tensor, group: ParamGroup) -> Tensor:
        if group["l1"]:
            grad = grad.add(weights.sign(), alpha=group["l1"])
        if self.options.name == "adamw":
            weights.mul_(1 - group["lr"] * group["weight_decay"])
        elif group["weight_decay"]:
            grad = grad.add(weights, alpha=group["weight_decay"])
        return grad

    def _descend(
        self, weights: Tensor, grad: Tensor, denominator: Tensor | None, state: State, group: ParamGroup
    ) -> None:
        lr, momentum = group["lr"], group["momentum"]
        if momentum:
            inner_lr, outer_lr = self.split_learning_rate(lr)
            velocity = _add_scaled(state["momentum_buffer"].mul_(momentum), grad, denominator, inner_lr)
            weights.add_(velocity, alpha=-outer_lr * (momentum if self.options.nesterov else 1))
        if not momentum or self.options.nesterov:
            _add_scaled(weights, grad, denominator, -lr)

    def _adam_step(self, weights: Tensor, grad: Tensor, state: State, group: ParamGroup) -> None:
        beta1, beta2 = self.options.setting("betas")
        lr, step = group["lr"], group["step"]
        if self.options.name == "adamax":
            mean = state["exp_avg"].lerp_(grad, 1 - beta1)
            largest = state["exp_inf"].mul_(beta2).clamp_(min=grad.abs().add_(self.eps))
            weights.addcdiv_(mean, largest, value=-lr / (1 - beta1**step))
            return
        adam(
            [weights], [grad], [state["exp_avg"]], [state["exp_avg_sq"]], [], [weights.new_full((), step - 1)],
            fused=True, amsgrad=False, maximize=False, weight_decay=0.0,
            lr=lr, beta1=beta1, beta2=beta2, eps=self.adam_epsilon(step),
        )  # fmt: skip

    def update_moments(self, grad: Tensor, state: State, step: int, since_update: Tensor | None) -> Tensor | None:
        """Add a gradient to the running sums or averages, and give this step's denominator."""
        match self.options.name:
            case "adagrad":
                state["sum"].addcmul_(grad, grad)
            case "adadelta":
                state["square_avg"].mul_(self.rho).addcmul_(grad, grad, value=1 - self.rho)
            case "rmsprop":
                kept = self.rho if since_update is None else self.rho**since_update
                state["square_avg"].mul_(kept).addcmul_(grad, grad * self.square_weight(step, since_update))
                if self.options.centered:
                    state["grad_avg"].mul_(kept).add_(grad, alpha=1 - self.rho)
        denominator = self.denominator(state)
        if denominator is not None and self.options.name == "adadelta":
            delta = grad / denominator
            state["acc_delta"].mul_(self.rho).addcmul_(delta, delta, value=1 - self.rho)
        return denominator

    def denominator(self, state: State) -> Tensor | None:
        """What AdaGrad, RMSProp or AdaDelta divides the gradient by."""
        match self.options.name:
            case "adagrad":
                return self._root(state["sum"])
            case "adadelta":
                return (state["square_avg"] + self.eps).div_(state["acc_delta"] + self.eps).sqrt_()
            case "rmsprop" if self.options.centered:
                variance = state["square_avg"].addcmul(state["grad_avg"], state["grad_avg"], value=-1)
                return self._root(variance.clamp_(min=0))
            case "rmsprop":
                return self._root(state["square_avg"])
        return None

    def _root(self, squares: Tensor) -> Tensor:
        inner, outer = self.epsilons()
        return (squares + inner).sqrt_() if inner else squares.sqrt().add_(outer)

    # The points at which `LegacyOptimizer` differs.

    def decays_after_step(self, group: ParamGroup) -> bool:
        """Whether decay shrinks the weights after the step, in place of joining the gradient."""
        return bool(group["lazy"])

    def moment_input(self, grad: Tensor, decayed: Tensor) -> Tensor:
        """The gradient that the running averages see: with weight decay added, or without."""
        return decayed

    def square_weight(self, step: int, since_update: Tensor | None) -> Tensor | float:
        """The weight of a new square in RMSProp's average."""
        return 1 - self.rho

    def split_learning_rate(self, lr: float) -> tuple[float, float]:
        """The factors inside and outside the momentum buffer."""
        return 1.0, lr

    def epsilons(self) -> tuple[float, float]:
        """What is added inside and outside the square root."""
        return 0.0, self.eps

    def adam_epsilon(self, step: int) -> float:
        return self.eps


def _decays(group: ParamGroup) -> bool:
    return bool(group["l1"] or group["weight_decay"])


def _steps_since_decay(step: int, used_at: Tensor, state: State) -> Tensor:
    return (step - used_at.maximum(state["caught_up_at"])).unsqueeze(1)


def _add_scaled(target: Tensor, grad: Tensor, denominator: Tensor | None, factor: float) -> Tensor:
    return target.add_(grad, alpha=factor) if denominator is None else target.addcdiv_(grad, denominator, value=factor)


def _shrink(weights: Tensor, amount: Tensor | float, group: ParamGroup) -> None:
    """The proximal step of L1, then that of L2."""
    if group["l1"]:
        magnitudes = (weights.abs() - amount * group["l1"]).clamp_(min=0)
        weights.copy_(magnitudes.copysign_(weights))
    if group["weight_decay"]:
        weights.div_(1 + amount * group["weight_decay"])
