"""Merging concurrent requests into batches."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from pipeline.runtime.answers import to_rows
from pipeline.runtime.grouping import excessive_cost, run_by_length
from pipeline.runtime.packed import Arrays, join, sample_count, split
from pipeline.runtime.session import RunError, Session
from pipeline.runtime.signature import Field
from pipeline.serving.limits import Limits, RequestError
from pipeline.serving.metrics import Metrics
from pipeline.serving.validation import validate

MERGED_STEPS = 65_536  # so that one long sequence does not have a whole batch padded to its length


class _Outputs:
    """A batch's outputs. Each form of them is made for all its requests at once, when the first of them asks."""

    def __init__(self, fields: Sequence[Field], arrays: Arrays, samples: list[int]) -> None:
        self.fields, self.arrays, self.samples = fields, arrays, samples

    @cached_property
    def parts(self) -> list[Arrays]:
        return split(self.fields, self.arrays, self.samples)

    @cached_property
    def rows(self) -> list[list[dict[str, Any]]]:
        rows = iter(to_rows(self.fields, self.arrays))
        return [list(islice(rows, count)) for count in self.samples]


class Answer(NamedTuple):
    """One request's share of a batch's outputs."""

    outputs: _Outputs
    place: int

    @property
    def arrays(self) -> Arrays:
        return self.outputs.parts[self.place]

    @property
    def rows(self) -> list[dict[str, Any]]:
        return self.outputs.rows[self.place]


@dataclass(slots=True)
class _QueuedRequest:
    arrays: Arrays
    samples: int
    length: int  # of a sample, on average, in its longest tensor: steps, sparse entries or bytes of text
    answer: "asyncio.Future[Answer]"


class Batcher:
    """Runs one batch at a time, made of the requests that arrived during the last. A lone request never waits."""

    def __init__(self, session: Session, limits: Limits, metrics: Metrics) -> None:
        self.session, self.limits, self.metrics = session, limits, metrics
        self.most_rows = 1 if session.signature.mixes_rows else limits.batch
        self.waiting: deque[_QueuedRequest] = deque()
        self.thread = ThreadPoolExecutor(1, "model")
        self.worker: asyncio.Task[None] | None = None
        metrics.waiting.set_function(self.waiting.__len__)

    def require_room(self) -> None:
        if len(self.waiting) >= self.limits.queue:
            raise RequestError(f"the server is busy: {self.limits.queue:,} requests are waiting (--max-queue)", 503)

    def submit(self, arrays: Arrays) -> "asyncio.Future[Answer]":
        validate(self.session.signature, arrays, self.limits)
        if reason := excessive_cost(self.session, arrays, self.limits.memory, self.limits.work):
            raise RequestError(reason, 413)
        self.require_room()
        loop = asyncio.get_running_loop()
        samples = sample_count(self.session.signature.inputs[0], arrays)
        length = max(map(len, arrays.values())) // samples
        request = _QueuedRequest(arrays, samples, length, loop.create_future())
        self.waiting.append(request)
        if self.worker is None or self.worker.done():
            self.worker = loop.create_task(self._work())
        return request.answer

    def _next_batch(self) -> list[_QueuedRequest]:
        requests: list[_QueuedRequest] = []
        samples = longest = 0
        while self.waiting:
            samples, longest = samples + self.waiting[0].samples, max(longest, self.waiting[0].length)
            if requests and (samples > self.most_rows or samples * longest > MERGED_STEPS):
                break
            requests.append(self.waiting.popleft())
        return requests

    async def _work(self) -> None:
        while self.waiting:
            await self._answer(self._next_batch())

    async def _answer(self, requests: list[_QueuedRequest]) -> None:
        running = asyncio.get_running_loop().run_in_executor(self.thread, self._run, requests)
        await asyncio.wait([running])
        if (error := running.exception()) is None:
            for place, request in enumerate(requests):
                if not request.answer.cancelled():
                    request.answer.set_result(Answer(running.result(), place))
        elif len(requests) > 1:  # halve the batch until the request that fails is alone
            await self._answer(requests[: len(requests) // 2])
            await self._answer(requests[len(requests) // 2 :])
        elif not requests[0].answer.cancelled():
            requests[0].answer.set_exception(RequestError(error.reason, 422) if isinstance(error, RunError) else error)

    def _run(self, requests: list[_QueuedRequest]) -> _Outputs:
        samples = [request.samples for request in requests]
        self.metrics.batch_rows.observe(sum(samples))
        arrays = run_by_length(self.session, join([request.arrays for request in requests]))
        return _Outputs(self.session.signature.outputs, arrays, samples)
