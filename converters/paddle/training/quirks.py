"""Rewrite the training settings to what legacy did, which is not always what the config asked for."""

import statistics
from collections.abc import Sequence

from converters.core.recording import SourceParameter
from converters.paddle import notes
from converters.paddle.training.settings import Settings

METHODS = {
    "momentum": "Momentum",
    "adagrad": "AdaGrad",
    "decayed_adagrad": "DecayedAdaGrad",
    "rmsprop": "RMSProp",
    "adadelta": "AdaDelta",
    "adam": "Adam",
    "adamax": "Adamax",
}


def apply(settings: Settings, parameters: Sequence[SourceParameter], is_v2: bool) -> None:
    """Rewrite `settings`, warning of what legacy ignored. Each parameter's `updates` keeps only what differs."""
    trained = [parameter for parameter in parameters if not parameter.updates.frozen]
    _normalize_method(settings)
    for field, name, stated in (("momentum", "momentum", settings.momentum), ("l2", "L2", settings.decay_rate)):
        (_replace_zeros if is_v2 else _note_early_declarations)(trained, field, name, stated)
    if settings.learning_method in ("adam", "adamax"):
        _drop_momentum_and_l2(settings, trained)
    if steps_during_backward(parameters, is_v2):
        _drop_clipping(settings, trained)
        _note_early_steps(trained)
    settings.momentum = _extract_shared(trained, "momentum", settings.momentum)
    settings.decay_rate = _extract_shared(trained, "l2", settings.decay_rate)
    for parameter in parameters:
        updates = parameter.updates
        if updates.frozen:
            updates.momentum = updates.l1 = updates.l2 = updates.clip = None
        if not updates.clip or updates.clip == settings.gradient_clipping_threshold:
            updates.clip = None


def steps_during_backward(parameters: Sequence[SourceParameter], is_v2: bool) -> bool:
    """Whether legacy updated each parameter during the backward pass, and not after it."""
    return not is_v2 and not any(parameter.updates.sparse for parameter in parameters)


def _listed(parameters: Sequence[SourceParameter]) -> str:
    more = f" and {len(parameters) - 3} more" if len(parameters) > 3 else ""
    return ", ".join(f"`{parameter.name}`" for parameter in parameters[:3]) + more


def has_schedule(settings: Settings) -> bool:
    a, b = settings.learning_rate_decay_a, settings.learning_rate_decay_b
    idle = {
        "constant": True,
        "poly": not (a and b),
        "caffe_poly": False,
        "linear": not a and b <= settings.learning_rate,
    }
    return not idle.get(settings.learning_rate_schedule, False)


def _normalize_method(settings: Settings) -> None:
    origin = settings.origin
    if settings.algorithm == "async_sgd":
        notes.warn("asynchronous updates are not converted: training is synchronous", origin=origin)
    elif settings.algorithm != "sgd":
        notes.unsupported(f"the algorithm `{settings.algorithm}` is not converted", "Use 'sgd'.", origin=origin)
    if settings.learning_method == "sparse_momentum":
        notes.warn("sparse momentum becomes plain momentum, which it approximated", origin=origin)
        settings.learning_method = "momentum"
    if settings.learning_method not in METHODS:
        message = f"the learning method `{settings.learning_method}` is not converted"
        notes.unsupported(message, f"The methods are {', '.join(METHODS)}.", origin=origin)
        settings.learning_method = "momentum"
    if settings.learning_method in ("adagrad", "adamax") and has_schedule(settings):
        method = METHODS[settings.learning_method]
        notes.warn(f"legacy's {method} ignored the learning rate schedule, so the spec has none", origin=origin)
        settings.learning_rate_schedule = "constant"


def _note_early_declarations(trained: Sequence[SourceParameter], field: str, name: str, stated: float | None) -> None:
    """Warn of v1 parameters that were declared before `settings()`, and so missed its default."""
    early = [parameter for parameter in trained if getattr(parameter.updates, field) is None]
    if stated and early:
        notes.warn(
            f"legacy gave no {name} to parameters declared before settings(), nor does the spec: {_listed(early)}",
            "To give it to all, call settings() before the layers.",
            origin=early[0].origin,
        )


def _replace_zeros(trained: Sequence[SourceParameter], field: str, name: str, stated: float | None) -> None:
    """Give v2 parameters the optimiser's value in place of a zero, which legacy took for an unset value."""
    for parameter in trained:
        own = getattr(parameter.updates, field)
        if stated and own == 0:
            message = f"legacy replaced the {name} of 0 on `{parameter.name}` by the optimizer's {stated:g}"
            notes.warn(f"{message}, and so does the spec", origin=parameter.origin)
        setattr(parameter.updates, field, own or stated)


def _drop_momentum_and_l2(settings: Settings, trained: Sequence[SourceParameter]) -> None:
    method = METHODS[settings.learning_method]
    # L2 did reach a parameter with L1, as part of the shrinking after the step.
    decayed = [parameter for parameter in trained if parameter.updates.l2 and not parameter.updates.l1]
    if decayed:
        origin = settings.origin if settings.decay_rate else decayed[0].origin
        notes.warn(f"legacy's {method} ignored L2 regularisation, so the spec leaves it out", origin=origin)
    for parameter in decayed:
        parameter.updates.l2 = None
    if with_momentum := [parameter for parameter in trained if parameter.updates.momentum]:
        notes.warn(f"legacy's {method} ignored momentum, so the spec leaves it out", origin=with_momentum[0].origin)
    for parameter in trained:
        parameter.updates.momentum = None
    settings.momentum = settings.decay_rate = None


def _drop_clipping(settings: Settings, trained: Sequence[SourceParameter]) -> None:
    clipped = [parameter for parameter in trained if parameter.updates.clip]
    if settings.gradient_clipping_threshold or clipped:
        notes.warn(
            "legacy's local v1 trainer ignored gradient clipping, so the spec leaves it out",
            "To clip from now on, set `clip` on the spec's optimizer.",
            origin=settings.origin if settings.gradient_clipping_threshold else clipped[0].origin,
        )
    settings.gradient_clipping_threshold = None
    for parameter in clipped:
        parameter.updates.clip = None


def _note_early_steps(trained: Sequence[SourceParameter]) -> None:
    if early := [parameter for parameter in trained if parameter.updates.early]:
        notes.warn(
            f"legacy stepped {_listed(early)} before passing the gradient back through it, and so does the spec",
            "For the exact gradient and a faster step, remove `update: early`.",
            origin=early[0].origin,
        )


def _extract_shared(trained: Sequence[SourceParameter], field: str, stated: float | None) -> float:
    """The optimiser's value: the stated one, else the commonest. Only parameters that differ keep their own."""
    values = [getattr(parameter.updates, field) or 0.0 for parameter in trained]
    shared = stated if stated in values or not values else statistics.mode(values)
    for parameter, value in zip(trained, values, strict=True):
        setattr(parameter.updates, field, None if value == shared else value)
    return float(shared or 0.0)
