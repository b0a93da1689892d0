"""Load on a real server, with request merging on and off: python -m benchmarks.serving [MODEL.onnx --data FILE]

Every connection sends one row at a time, and every answer is held against that row's own.
"""

import argparse
import asyncio
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import orjson

from benchmarks.timing import print_table, spread
from pipeline.exporting.interface import Interface
from pipeline.runtime.answers import to_json, to_rows
from pipeline.runtime.packed import Arrays, sample_count, split
from pipeline.runtime.session import Session
from pipeline.serving.protocol import HEADER_LENGTH, to_binary

SPECS = Path(__file__).parents[1] / "specs"
EXAMPLES = {"flights_horizons": "data/flights_hours.csv.gz", "flights_fm": "data/flights.parquet"}
ROWS, TOLERANCE, WARM_UP = 1024, 1e-4, 1.0


@dataclass(frozen=True)
class Case:
    request: bytes
    answer: np.ndarray  # all its floats, in order


@dataclass
class Tally:
    seconds: list[float] = field(default_factory=list)
    errors: int = 0
    answers: Counter[tuple[int, bytes]] = field(default_factory=Counter)  # checked afterwards, to spare the cores


def http(path: str, body: bytes, extra: str = "") -> bytes:
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{extra}Content-Length: {len(body)}\r\n\r\n".encode() + body


def request_for(session: Session, feed: Arrays, endpoint: str) -> bytes:
    if endpoint == "predict":
        return http("/predict", to_json(to_rows(session.signature.inputs, feed)))
    blocks, tensors = {name: to_binary(array) for name, array in feed.items()}, session.signature.input_tensors
    inputs = [
        {"name": name, "datatype": tensors[name].datatype, "shape": feed[name].shape}
        | {"parameters": {"binary_data_size": len(block)}}
        for name, block in blocks.items()
    ]
    header = to_json({"inputs": inputs})
    return http("/v2/models/model/infer", b"".join([header, *blocks.values()]), f"{HEADER_LENGTH}: {len(header)}\r\n")


def floats(value: object) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from floats(each)


def cases_for(model: Path, data: Path, endpoint: str) -> list[Case]:
    """Rows whose answers are too alike to tell a mix-up are left out."""
    session = Session(model)
    interface, fields, cases = Interface.of_file(session), session.signature.inputs, list[Case]()
    feed = interface.feed(next(interface.read(data, ROWS)).columns)
    for row in split(fields, feed, [1] * sample_count(fields[0], feed)):
        answer = np.concatenate([each.ravel() for each in session(row).values() if each.dtype == np.float32])
        if not any(agree(answer, other.answer, 2 * TOLERANCE) for other in cases):
            cases.append(Case(request_for(session, row, endpoint), answer))
    return cases


def agree(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    return a.shape == b.shape and np.abs(a - b).max() <= tolerance


class Connection(asyncio.Protocol):
    """As little work as a client can do, since it shares the server's cores."""

    def __init__(self, turns: Iterator[tuple[int, Case]], tally: Tally, until: float) -> None:
        self.turns, self.tally, self.until, self.received = turns, tally, until, b""
        self.closed = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.ask()

    def ask(self) -> None:
        self.asked = time.perf_counter()
        if self.asked > self.until:
            self.transport.close()
        else:
            self.index, case = next(self.turns)
            self.transport.write(case.request)

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, complete, body = self.received.partition(b"\r\n\r\n")
        if complete and len(body) == int(re.search(rb"content-length: (\d+)", head)[1]):
            self.tally.seconds.append(time.perf_counter() - self.asked)
            if head.startswith(b"HTTP/1.1 200"):
                self.tally.answers[self.index, body] += 1
            else:
                self.tally.errors += 1
            self.received = b""
            self.ask()

    def connection_lost(self, error: Exception | None) -> None:
        self.tally.errors += self.asked <= self.until
        self.closed.set_result(None)


async def load(port: int, cases: list[Case], connections: int, seconds: float, tally: Tally) -> None:
    loop, turns, until = asyncio.get_running_loop(), itertools.cycle(enumerate(cases)), time.perf_counter() + seconds
    opened = [
        await loop.create_connection(lambda: Connection(turns, tally, until), "127.0.0.1", port)
        for _ in range(connections)
    ]
    await asyncio.gather(*(connection.closed for _, connection in opened))


async def resident_megabytes(port: int) -> float:
    """NaN where the server does not report its memory, as outside Linux."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
    found = re.search(rb"^process_resident_memory_bytes (\S+)$", await reader.read(), re.MULTILINE)
    writer.close()
    return float(found[1]) / 1e6 if found else np.nan


@contextmanager
def server(model: Path, *options: str) -> Iterator[int]:
    command = [sys.executable, "-m", "pipeline", "serve", str(model), "--port", "0", "--name", "model", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(int(found[1]) for line in process.stderr if (found := re.search(r"http://\S+:(\d+)", line)))
        finally:
            process.terminate()


@dataclass(frozen=True)
class Result:
    rate: float  # requests a second
    p50: float  # ms
    p99: float
    faults: int  # errors and wrong answers
    growth: float  # MB by which the server's memory grew in the second half


async def measure(port: int, cases: list[Case], connections: int, seconds: float) -> Result:
    await load(port, cases, connections, WARM_UP, Tally())
    tally, start = Tally(), time.perf_counter()
    running = asyncio.create_task(load(port, cases, connections, seconds, tally))
    await asyncio.sleep(seconds / 2)
    halfway = await resident_megabytes(port)
    await running
    rate = len(tally.seconds) / (time.perf_counter() - start)
    wrong = sum(
        count
        for (index, body), count in tally.answers.items()
        if not agree(np.fromiter(floats(orjson.loads(body)), float), cases[index].answer, TOLERANCE)
    )
    p50, p99 = np.percentile(tally.seconds, [50, 99]) * 1000
    return Result(rate, p50, p99, tally.errors + wrong, await resident_megabytes(port) - halfway)


def compare(model: Path, data: Path, options: argparse.Namespace) -> int:
    """Prints a table, and gives the count of errors and wrong answers."""
    rows, results = [], []
    for endpoint in options.endpoints:
        cases, merged, single = cases_for(model, data, endpoint), list[Result](), list[Result]()
        for _, (found, flags) in itertools.product(range(options.runs), [(merged, []), (single, ["--max-batch", "1"])]):
            with server(model, *flags) as port:
                found.append(asyncio.run(measure(port, cases, options.connections, options.seconds)))
        rates, single_rates = [each.rate for each in merged], [each.rate for each in single]
        latencies = spread([each.p50 for each in merged]), spread([each.p99 for each in merged])
        gain = statistics.median(rates) / statistics.median(single_rates)
        rows.append([endpoint, spread(rates), *latencies, spread(single_rates), f"{gain:.1f}x"])
        results += merged + single
    print_table(["endpoint", "requests/s", "p50 ms", "p99 ms", "requests/s without merging", "gain"], rows)
    faults = sum(each.faults for each in results)
    print(f"{faults} errors and wrong answers. Memory grew by at most {max(each.growth for each in results):.1f} MB.")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="by default, the two LSTM examples are trained and served")
    parser.add_argument("--data", type=Path, help="the rows to send")
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--endpoints", nargs="+", choices=["predict", "infer"], default=["predict", "infer"])
    options = parser.parse_args()
    if options.model:
        return compare(options.model, options.data or parser.error("MODEL needs --data"), options)
    faults = 0
    for name in EXAMPLES:
        spec = SPECS / f"{name}.yaml"
        with tempfile.TemporaryDirectory() as folder:
            run = [sys.executable, "-m", "pipeline", "run", spec, "--out", folder, "--set", "train.epochs=1"]
            subprocess.run(run, check=True, stdout=subprocess.DEVNULL)
            print(f"\n{name}\n")
            faults += compare(Path(folder, "model.onnx"), SPECS / EXAMPLES[name], options)
    return faults


if __name__ == "__main__":
    sys.exit(main() > 0)
