"""The exported file as `predict` and `serve` run it, against the baseline in torch and in onnxruntime.

Each side takes numpy arrays and gives numpy arrays.
"""

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

import pipeline
from benchmarks.baselines import Baseline, match_our_settings
from benchmarks.processes import ROOT, Runs, Settings, Side
from benchmarks.timing import milliseconds, print_table, speedup, spread
from benchmarks.workloads import Batch, Workload

try:
    from pipeline.runtime.grouping import run_by_length
    from pipeline.runtime.session import Session
except ModuleNotFoundError:  # `--against` release 0.1
    from pipeline.serving.grouping import run_by_length
    from pipeline.serving.session import Session

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": ("CUDAExecutionProvider", {"use_tf32": "0"})}

Call = Callable[[], Sequence[np.ndarray]]  # it answers one batch
Engine = Callable[[Workload, str, Path, Sequence[Batch]], list[Call]]  # from a device, `prepare`'s folder and batches


def prepare(workload: Workload, device: str, folder: Path) -> None:
    """Write the same random weights as our exported file, and for the baseline."""
    torch.manual_seed(0)
    module = pipeline.torch_module(workload.inputs.load()[0])
    with torch.no_grad():
        for each in module.parameters():  # equal weights would let onnxruntime merge towers
            each.normal_(0, max(0.1, len(each) ** -0.5))
        baseline = workload.baseline()
        baseline.load(module.tensors())
    torch.save(baseline.state_dict(), folder / "baseline.pt")
    module.save(folder / "run")
    pipeline.export(folder / "run", folder / "model.onnx", target="cuda" if device == "cuda" else "cpu")


def _loaded(baseline: type[Baseline], folder: Path) -> Baseline:
    model = baseline().eval()
    model.load_state_dict(torch.load(folder / "baseline.pt"))
    return model


def eager(
    workload: Workload, device: str, folder: Path, batches: Sequence[Batch], compiled: bool = False
) -> list[Call]:
    match_our_settings()
    model = _loaded(workload.baseline_for(device), folder).to(device)
    if compiled:
        model.use_compiler(device)

    @torch.inference_mode()
    def answer(tensors: list[Any]) -> list[np.ndarray]:
        return [output.cpu().numpy() for output in model(*(each.to(device) for each in tensors))]

    return [partial(answer, model.tensors(batch)[0]) for batch in batches]


def compiled(workload: Workload, device: str, folder: Path, batches: Sequence[Batch]) -> list[Call]:
    return eager(workload, device, folder, batches, compiled=True)


def traced(workload: Workload, device: str, folder: Path, batches: Sequence[Batch]) -> list[Call]:
    """The baseline through `torch.onnx.export`, for this batch size alone."""
    model, file = _loaded(workload.baseline, folder), io.BytesIO()
    inputs = [model.tensors(batch)[0] for batch in batches]
    names = [f"input_{number}" for number in range(len(inputs[0]))]
    axes = {name: {0: f"{name}_steps"} for name in names} if model.is_time_major else None
    torch.onnx.export(model, tuple(inputs[0]), file, dynamo=False, input_names=names, dynamic_axes=axes)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # as in our sessions
    session = onnxruntime.InferenceSession(file.getvalue(), options, [PROVIDERS[device]], enable_fallback=False)
    if device == "cuda" and "CUDAExecutionProvider" not in session.get_providers():
        raise RuntimeError("onnxruntime's CUDA provider did not load")
    feeds = [{name: each.numpy() for name, each in zip(names, tensors, strict=True)} for tensors in inputs]
    return [partial(session.run, None, feed) for feed in feeds]


def ours(workload: Workload, device: str, folder: Path, batches: Sequence[Batch]) -> list[Call]:
    session = Session(folder / "model.onnx", device)
    feeds = [{name: batch[name] for name in session.signature.input_tensors} for batch in batches]
    return [lambda feed=feed: list(run_by_length(session, feed).values()) for feed in feeds]


def _time(engine: Engine, workload: Workload, folder: Path, settings: Settings) -> list[tuple[float, np.ndarray]]:
    """For a batch of one and a larger one: the milliseconds, and all outputs for the first batch."""
    graph, found = workload.inputs.load()[1], []
    for rows in (1, workload.inference_rows or 1):
        calls = engine(workload, settings.device, folder, workload.inputs.timed_batches(graph, rows))
        time = milliseconds(lambda n, calls=calls: calls[n % len(calls)](), settings.seconds / 3, len(calls))
        found.append((time, np.array(calls[0]())))
    return found


def _sides(workload: Workload, settings: Settings, scratch: Path) -> list[Side | None]:
    """Ours is the last."""

    def prepared(checkout: Path) -> Side:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        Side(prepare, (workload, settings.device, folder), checkout).run()
        return Side(_time, (ours, workload, folder, settings), checkout)

    own = prepared(ROOT)
    if settings.against:
        return [prepared(settings.against), own]
    others = [Side(_time, (engine, *own.arguments[1:])) for engine in (eager, compiled, traced)]
    return [others[0], replace(others[1], may_fail=True) if settings.compile else None, others[2], own]


def _rows(workloads: Sequence[Workload], settings: Settings, runs: Runs) -> Iterator[list[str]]:
    for workload in workloads:
        with tempfile.TemporaryDirectory() as scratch:
            results = runs.of(_sides(workload, settings, Path(scratch)))
        for place, rows in enumerate((1, workload.inference_rows)):
            times = [[run[place][0] for run in side] for side in results]
            *answers, own = (side[0][place][1] for side in results if side)
            for answer in answers:
                np.testing.assert_allclose(own, answer, atol=1e-4, err_msg=workload.name)
            yield [workload.name, str(rows), *map(spread, times), speedup(times[:-1], times[-1])]


def report(workloads: Sequence[Workload], settings: Settings, runs: Runs) -> None:
    sides = ["PyTorch", "PyTorch compiled", "PyTorch exported", "pipeline"]
    heading = ["inference, ms", "batch", *(["other checkout", "this checkout"] if settings.against else sides), "speed"]
    print_table(heading, _rows([each for each in workloads if each.inference_rows], settings, runs))
