"""Times rivals in turns, so that a noisy machine slows them alike, and prints tables as Markdown."""

import math
import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

FEWEST_TURNS = 5

Task = Callable[[int], object]  # it takes the number of the call


@dataclass(frozen=True)
class Prepared:
    """A task whose argument is made from the number of the call, off the clock."""

    prepare: Callable[[int], Any]
    run: Callable[[Any], object]

    def __call__(self, number: int) -> object:
        return self.run(self.prepare(number))


def _turn(task: Task, first: int, calls: int) -> float:
    timed, seconds = task if isinstance(task, Prepared) else Prepared(int, task), 0.0
    for number in range(first, first + calls):
        given, start = timed.prepare(number), time.perf_counter()
        timed.run(given)
        seconds += time.perf_counter() - start
    start = time.perf_counter()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (seconds + time.perf_counter() - start) / calls


def interleaved(tasks: Sequence[Task], seconds: float, cycle: int = 1, turn: float = 0.25) -> list[float]:
    """For each task, its milliseconds for a call. In a round each has a turn, which is whole cycles of calls.

    A turn lasts at least `turn` seconds: long enough to fill the caches again, yet short beside the machine's changes.
    Its time is divided by its round's geometric mean, which takes out the drift, and then the median is taken.
    """
    for task in tasks:
        _turn(task, 0, max(cycle, 2))  # compiles and allocates
    calls = [cycle * math.ceil(turn / cycle / _turn(task, 0, cycle)) for task in tasks]
    times: list[list[float]] = [[] for _ in tasks]
    end, order = time.monotonic() + seconds, random.Random(0)
    while len(times[0]) < FEWEST_TURNS or time.monotonic() < end:
        for each in order.sample(range(len(tasks)), len(tasks)):  # so that none always runs in another's wake
            times[each].append(_turn(tasks[each], len(times[each]) * calls[each], calls[each]))
    paces = np.exp(np.log(times).mean(0))
    return (np.median(times / paces, 1) * np.median(paces) * 1000).tolist()


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("| " + " | ".join(heading) + " |\n|---" + "|--:" * (len(heading) - 1) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()
