"""Load on a real server, with request merging on and off: python -m benchmarks.serving [MODEL.onnx --data FILE]

Every connection sends one row at a time, and every answer is held against that row's own.
"""

import argparse
import asyncio
import itertools
import re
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


async def metrics(port: int) -> dict[str, float]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
    text = (await reader.read()).decode()
    writer.close()
    return {name: float(value) for name, value in re.findall(r"^(\w+) (\S+)$", text, re.MULTILINE)}


@contextmanager
def server(model: Path, *options: str) -> Iterator[int]:
    command = [sys.executable, "-m", "pipeline", "serve", str(model), "--port", "0", "--name", "model", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(int(found[1]) for line in process.stderr if (found := re.search(r"http://\S+:(\d+)", line)))
        finally:
            process.terminate()


async def measure(label: str, port: int, cases: list[Case], connections: int, seconds: float) -> tuple[float, int]:
    """Prints a row of the table. Gives the requests a second, and the count of errors and wrong answers."""
    await load(port, cases, connections, WARM_UP, Tally())
    tally, readings, start = Tally(), [await metrics(port)], time.perf_counter()
    running = asyncio.create_task(load(port, cases, connections, seconds, tally))
    await asyncio.sleep(seconds / 2)
    readings.append(await metrics(port))
    await running
    rate = len(tally.seconds) / (time.perf_counter() - start)
    readings.append(await metrics(port))
    wrong = sum(
        count
        for (index, body), count in tally.answers.items()
        if not agree(np.fromiter(floats(orjson.loads(body)), float), cases[index].answer, TOLERANCE)
    )
    p50, p99 = np.percentile(tally.seconds, [50, 99]) * 1000
    rows = readings[-1]["pipeline_batch_rows_sum"] / readings[-1]["pipeline_batch_rows_count"]
    memory = ", ".join(f"{each.get('process_resident_memory_bytes', np.nan) / 1e6:.0f}" for each in readings)
    first, _, last = (each.get("process_cpu_seconds_total", np.nan) for each in readings)
    figures = f"{rate:,.0f} | {p50:.1f} | {p99:.1f} | {(last - first) / len(tally.seconds) * 1e6:.0f} | {rows:.1f}"
    print(f"| {label} | {figures} | {tally.errors} | {wrong} | {memory} |", flush=True)
    return rate, tally.errors + wrong


def compare(model: Path, data: Path, options: argparse.Namespace) -> int:
    print("| merging | requests/s | p50 ms | p99 ms | CPU µs | batch | errors | wrong | MB at start, half, end |")
    print("|---" * 9 + "|")
    faults, summaries = 0, []
    for endpoint in options.endpoints:
        cases, rates = cases_for(model, data, endpoint), {}
        for merging, flags in {"on": [], "off": ["--max-batch", "1"]}.items():
            with server(model, *flags) as port:
                run = measure(f"{endpoint}, {merging}", port, cases, options.connections, options.seconds)
                rates[merging], found = asyncio.run(run)
            faults += found
        summaries.append(f"{endpoint}: merging gives {rates['on'] / rates['off']:.1f}x, over {len(cases)} rows.")
    print("", *summaries, sep="\n")
    return int(faults > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="by default, the two LSTM examples are trained and served")
    parser.add_argument("--data", type=Path, help="the rows to send")
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=30)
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
            faults |= compare(Path(folder, "model.onnx"), SPECS / EXAMPLES[name], options)
    return faults


if __name__ == "__main__":
    sys.exit(main())
