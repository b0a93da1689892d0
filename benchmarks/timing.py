"""Timing a task in this process, and printing figures as Markdown."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence

import torch

BLOCK_SECONDS = 0.05  # the least that is timed at once; a GPU is waited for only at its end

Task = Callable[[int], object]  # it takes the number of the call


def milliseconds(task: Task, seconds: float, cycle: int = 1) -> float:
    """The time of a call: the median over blocks of calls, after a warm-up. `cycle` is how many batches there are."""
    calls = 0

    def block(count: int) -> float:
        nonlocal calls
        start = time.perf_counter()
        for number in range(calls, calls + count):
            task(number)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        calls += count
        return (time.perf_counter() - start) / count

    block(max(cycle, 3))  # compiles, allocates, and shows every shape once
    times = [block(cycle)]
    count = cycle * math.ceil(BLOCK_SECONDS / cycle / times[0])
    end = time.monotonic() + seconds - cycle * times[0]
    while time.monotonic() < end:
        times.append(block(count))
    return 1000 * statistics.median(times)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def spread(values: Sequence[float]) -> str:
    """The median and the range of some runs; a dash for none."""
    if not values:
        return "-"
    return f"{figure(statistics.median(values))} ({figure(min(values))} to {figure(max(values))})"


def speedup(baselines: Iterable[Sequence[float]], ours: Sequence[float]) -> str:
    """The median of the fastest baseline over ours."""
    medians = [statistics.median(each) for each in baselines if each]
    return f"{min(medians) / statistics.median(ours):.2f}x" if medians and ours else "-"


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("| " + " | ".join(heading) + " |\n|---" + "|--:" * (len(heading) - 1) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()
