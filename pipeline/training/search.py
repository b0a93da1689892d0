"""The trials of `pipeline tune`: which values to try next, and the record from which a search resumes."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from pipeline.compiler.schema.tune import Span, Tune
from pipeline.store.files import read_json, write_json
from pipeline.store.folder import require_format
from pipeline.store.history import Trial
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

FORMAT = 1
RANDOM_TRIALS = 5  # before the sampler starts to learn from the results
DRAWS = 200  # in search of values that have not been tried


class Study:
    """A search. Its next values depend only on the seed and the trials so far, so resuming changes nothing."""

    def __init__(self, options: Tune, seed: int, maximize: bool, path: Path, setup: Any) -> None:
        """`setup` is all that a trial's result depends on beside its variables."""
        self.options, self.seed, self.maximize, self.path = options, seed, maximize, path
        self.checksum = zlib.crc32(json.dumps(setup, sort_keys=True).encode())
        self.trials: list[Trial] = []
        self._space = {name: _distribution(each) for name, each in options.vars.items()}
        if path.exists():
            stored = read_json(path)
            require_format(stored, FORMAT, path)
            if stored["checksum"] != self.checksum:
                message = f"cannot resume the search in {path.parent}: the spec or `--limit` has changed"
                raise PipelineError(Diagnostic(message, fix="Only `tune.trials` may change. Choose another `--out`."))
            self.trials = [Trial(**each) for each in stored["trials"]]

    @property
    def best(self) -> Trial | None:
        scored = [each for each in self.trials if each.value is not None]
        return (max if self.maximize else min)(scored, key=lambda each: each.value or 0.0, default=None)

    def save(self) -> None:
        trials = [asdict(each) for each in self.trials]
        write_json(self.path, {"format": FORMAT, "checksum": self.checksum, "trials": trials})

    def next_values(self) -> dict[str, Any] | None:
        """The variables of the next trial, or None once there seem to be no untried ones."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed, tried = zlib.crc32(b"%d %d" % (self.seed, len(self.trials))), [each.vars for each in self.trials]
        tpe_sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        random_sampler = optuna.samplers.RandomSampler(seed)
        study = optuna.create_study(sampler=tpe_sampler, direction="maximize" if self.maximize else "minimize")
        study.add_trials([self._as_optuna_trial(each) for each in self.trials])
        for _ in range(DRAWS):
            drawn = study.ask(self._space).params
            values = {name: _value(space, drawn[name]) for name, space in self.options.vars.items()}
            if values not in tried:
                return values
            study.sampler = random_sampler
        return None

    def _as_optuna_trial(self, trial: Trial) -> optuna.trial.FrozenTrial:
        spaces = self.options.vars.items()
        drawn = {
            name: trial.vars[name] if isinstance(space, Span) else space.index(trial.vars[name])
            for name, space in spaces
        }
        worst = float("-inf" if self.maximize else "inf")
        value = worst if trial.value is None else trial.value
        return optuna.trial.create_trial(params=drawn, distributions=self._space, value=value)


def _distribution(space: Span | list[Any]) -> BaseDistribution:
    if isinstance(space, list):
        return CategoricalDistribution(range(len(space)))  # a choice may be a list or a mapping
    if isinstance(space.min, int) and isinstance(space.max, int):
        return IntDistribution(space.min, space.max, space.log)
    return FloatDistribution(space.min, space.max, space.log)


def _value(space: Span | list[Any], drawn: Any) -> Any:
    if isinstance(space, list):
        return space[drawn]
    # Four digits read better in a spec, and no result depends on more.
    return drawn if isinstance(drawn, int) else min(max(float(f"{drawn:.4g}"), space.min), space.max)
