"""Running each side of a comparison several times, each time in a fresh process.

This module must not import `pipeline`: a process first chooses the checkout that it comes from.
"""

import multiprocessing
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]

# Processes fork from a server that has imported these and run nothing, which saves each some seconds.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["torch", "torch._dynamo", "torch._inductor.compile_fx"])


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    seconds: float = 1.0  # the least that a run is timed for
    runs: int = 3
    compile: bool = True  # also time the sides that use torch.compile
    against: Path | None = None  # another checkout, to time in place of PyTorch


@dataclass(frozen=True)
class Side:
    """One thing to measure. Rows of a table that have equal sides share their runs."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    checkout: Path = ROOT
    may_fail: bool = False  # as torch.compile does without a C++ compiler

    def run(self) -> Any:
        call = pickle.dumps((self.function, self.arguments))  # unpickling it imports `pipeline`
        with ProcessPoolExecutor(1, CONTEXT) as process:
            return process.submit(_call, self.checkout, call).result()


def _call(checkout: Path, call: bytes) -> Any:
    sys.path.insert(0, str(checkout))
    os.environ["PYTHONPATH"] = os.pathsep.join([str(checkout), *filter(None, [os.environ.get("PYTHONPATH")])])
    os.dup2(2, 1)  # standard output is for the tables
    warnings.simplefilter("ignore")
    function, arguments = pickle.loads(call)
    if not Path(sys.modules["pipeline"].__file__ or "").is_relative_to(checkout):
        raise RuntimeError(f"`pipeline` was not imported from {checkout}")
    return function(*arguments)


class Runs:
    """The results of each side that has been measured."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.results: dict[Side | None, list[Any]] = {None: []}

    def of(self, sides: Sequence[Side | None]) -> list[list[Any]]:
        """For each side its results, or none if it is None or failed. Runs alternate, so that drift hits all alike."""
        new = [side for side in dict.fromkeys(sides) if side and side not in self.results]
        self.results |= {side: [] for side in new}
        for _ in range(self.count):
            for side in list(new):
                try:
                    self.results[side].append(side.run())
                except Exception as error:
                    if not side.may_fail:
                        raise
                    print(f"{side.function.__name__} failed: {error!r:.500}", file=sys.stderr)
                    self.results[side].clear()
                    new.remove(side)
            new.reverse()
        return [self.results[side] for side in sides]
