"""Makes batches on another thread while the training thread runs a step."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetch(items: Iterable[Item], ahead: int = 2) -> Generator[Item, None, None]:
    """The same items, each made up to `ahead` places early. An error is raised at the place where it arose."""
    iterator, thread = iter(items), ThreadPoolExecutor(1, "pipeline-prefetch")

    def next_or_none() -> tuple[Item] | None:
        return next(((item,) for item in iterator), None)

    try:
        coming = deque(thread.submit(next_or_none) for _ in range(ahead))
        while found := coming.popleft().result():
            coming.append(thread.submit(next_or_none))
            yield found[0]
    finally:
        thread.shutdown(cancel_futures=True)
