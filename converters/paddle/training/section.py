"""The spec's `train` section."""

from collections.abc import Sequence
from typing import Any

from converters.core.recording import SourceParameter
from converters.paddle import notes
from converters.paddle.training import quirks
from converters.paddle.training.settings import Settings, Training
from pipeline.compiler.schema.optimizer import Optimizer

_RULES = {"momentum": "sgd", "decayed_adagrad": "rmsprop"}  # the other methods keep their names
_SCHEDULES = ("constant", "poly", "caffe_poly", "exp", "discexp", "linear", "manual", "pass_manual")


def train_section(training: Training, parameters: Sequence[SourceParameter]) -> dict[str, Any]:
    """Build the section, and rewrite each parameter's `updates` to hold only what differs from it."""
    section: dict[str, Any] = {"epochs": training.passes, "batch_size": training.batch_size or None}
    if not training.shuffle:
        section["shuffle"] = False
    if not (training.settings and quirks.steps_during_backward(parameters, training.is_v2)):
        for parameter in parameters:
            parameter.updates.early = False
    if settings := training.settings:
        quirks.apply(settings, parameters, training.is_v2)
        section["reduction"] = "sum"
        section["optimizer"] = _optimizer(settings, parameters)
        section["schedule"] = _schedule(settings)
        if settings.average_window:
            window = {"window": settings.average_window, "max_steps": settings.max_average_window}
            section["average"] = window if settings.max_average_window else settings.average_window
    return {key: value for key, value in section.items() if value is not None}


def _optimizer(settings: Settings, parameters: Sequence[SourceParameter]) -> dict[str, Any]:
    method = settings.learning_method
    rule = _RULES.get(method, method)
    clip = settings.gradient_clipping_threshold or 0.0
    options: dict[str, Any] = {"momentum": settings.momentum, "l2": settings.decay_rate, "clip": clip}
    if rule in ("adam", "adamax"):
        options["betas"] = (settings.adam_beta1, settings.adam_beta2)
    if rule in ("rmsprop", "adadelta"):
        options["rho"] = settings.ada_rou
    if rule not in ("sgd", "adamax"):
        options["epsilon"] = settings.adam_epsilon if rule == "adam" else settings.ada_epsilon
    usual = Optimizer.model_validate({"name": rule, "formula": "classic"})
    options = {key: value for key, value in options.items() if value != usual.setting(key)}
    if method == "rmsprop":
        options["centered"] = True
    # Plain gradient descent is the same in both formulas.
    special = any(each.updates.momentum or each.updates.l1 or each.updates.sparse for each in parameters)
    formula = {"formula": "classic"} if rule != "sgd" or settings.momentum or special else {}
    listed = {key: list(value) if isinstance(value, tuple) else value for key, value in options.items()}
    return {"name": rule, **formula, "learning_rate": settings.learning_rate, **listed}


def _schedule(settings: Settings) -> dict[str, Any] | None:
    name, rate = settings.learning_rate_schedule, settings.learning_rate
    a, b = settings.learning_rate_decay_a, settings.learning_rate_decay_b
    if not quirks.has_schedule(settings) or not rate:
        return None
    match name:
        case "poly":
            return {"name": "inverse", "rate": a, "power": b, "unit": "samples"}
        case "caffe_poly" if a:
            return {"name": "polynomial", "over": a, "power": b, "unit": "samples"}
        case "exp" | "discexp" if a and b:
            return {"name": "exponential" if name == "exp" else "step", "factor": a, "every": b, "unit": "samples"}
        case "linear" if a:
            floor = {"floor": _rounded(b / rate)} if b else {}
            return {"name": "linear", "over": _rounded(rate / a), **floor, "unit": "samples"}
        case "linear":
            return {"name": "piecewise", "until": [], "factors": [_rounded(b / rate)]}
        case "manual" | "pass_manual":
            return _piecewise(settings)
    if name in _SCHEDULES:
        needed = "learning_rate_decay_a" if name == "caffe_poly" else "learning_rate_decay_a and learning_rate_decay_b"
        notes.error(f"the schedule `{name}` needs {needed} above 0", origin=settings.origin)
    else:
        notes.error(f"there is no schedule `{name}`", f"They are {', '.join(_SCHEDULES)}.", origin=settings.origin)
    return None


def _rounded(quotient: float) -> float:
    return float(f"{quotient:.12g}")


def _piecewise(settings: Settings) -> dict[str, Any] | None:
    try:
        pieces = [piece.split(":") for piece in settings.learning_rate_args.strip(", ").split(",")]
        factors_until = [(int(bound), float(factor)) for bound, factor in pieces]
    except ValueError:
        message = f"learning_rate_args is {settings.learning_rate_args!r}, but should list BOUND:FACTOR pairs"
        notes.error(message, "For example: learning_rate_args='1000:1.0,2000:0.5'.", origin=settings.origin)
        return None
    bounds: list[int] = []
    factors = []
    for bound, factor in factors_until[:-1]:
        if not bounds or bound > bounds[-1]:  # legacy never reached a piece that ends before the last did
            bounds.append(bound)
            factors.append(factor)
    factors.append(factors_until[-1][1])
    if settings.learning_rate_schedule == "pass_manual":  # passes were counted from 0
        return {"name": "piecewise", "until": [bound + 1 for bound in bounds], "factors": factors}
    return {"name": "piecewise", "until": bounds, "factors": factors, "unit": "samples"}
