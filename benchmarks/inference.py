"""The exported file in onnxruntime, against the baseline in eager torch and as `torch.onnx.export` traces it.

Each takes numpy arrays and gives numpy arrays.
"""

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import pipeline
from benchmarks.baselines import Baseline
from benchmarks.timing import Prepared, Task, figure, interleaved, print_table
from benchmarks.workloads import Batch, Workload
from pipeline.runtime.grouping import run_by_length
from pipeline.runtime.session import Session

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def _session(model: bytes | Path, device: str) -> onnxruntime.InferenceSession:
    """The same settings for both files. Threads that spin after a call would slow the next rival."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=[PROVIDERS[device]])


def _traced(baseline: Baseline, batch: Batch) -> bytes:
    inputs, file = baseline.tensors(batch)[0], io.BytesIO()
    axes = {
        f"input_{n}": {axis: f"axis_{n}_{axis}" for axis in baseline.dynamic_axes if axis < each.ndim}
        for n, each in enumerate(inputs)
    }
    torch.onnx.export(baseline, tuple(inputs), file, dynamo=False, input_names=list(axes), dynamic_axes=axes)  # type: ignore[arg-type]
    return file.getvalue()


class Rivals:
    def __init__(self, workload: Workload, device: str, folder: Path) -> None:
        module = pipeline.torch_module(workload.load()[0])
        with torch.no_grad():
            for each in module.parameters():  # equal weights would let onnxruntime merge towers
                each.normal_(0, 0.1)
            self.baseline = workload.baseline().eval()
            self.baseline.load(module.tensors())
        module.save(folder)
        pipeline.export(folder, folder / "model.onnx", target="cuda" if device == "cuda" else "cpu")
        self.device, self.graph, self.ours = device, module.graph, _session(folder / "model.onnx", device)
        self.served = Session(folder / "model.onnx", device)
        self.traced = _session(_traced(self.baseline, workload.batches(self.graph, 2, 1)[0]), device)
        self.baseline.to(device)

    def tasks(self, batches: Sequence[Batch], grouped: bool = False) -> list[Task]:
        """Eager, traced and ours, which are first shown to give the same answers. Each takes the batches in turn.

        With `grouped`, ours is not the bare file, but the file as `predict` and `serve` run it.
        """
        arrays = [[each.numpy() for each in self.baseline.tensors(batch)[0]] for batch in batches]
        theirs = [{f"input_{n}": each for n, each in enumerate(inputs)} for inputs in arrays]
        ours = [{each.name: batch[each.name] for each in self.ours.get_inputs()} for batch in batches]

        @torch.inference_mode()
        def eager(feed: Batch) -> list[np.ndarray]:
            return [
                y.cpu().numpy() for y in self.baseline(*(torch.from_numpy(x).to(self.device) for x in feed.values()))
            ]

        def fed(run: Callable[[Batch], object], feeds: Sequence[Batch]) -> Task:
            """With copies, which are in the cache as a request's arrays would be."""
            return Prepared(lambda number: {name: x.copy() for name, x in feeds[number % len(feeds)].items()}, run)

        found = [
            fed(eager, theirs),
            fed(partial(self.traced.run, None), theirs),
            fed(self._grouped if grouped else partial(self.ours.run, None), ours),
        ]
        for task in found[1:]:
            np.testing.assert_allclose(np.array(task(0)), found[0](0), atol=1e-3 if self.device == "cuda" else 1e-5)
        return found

    def _grouped(self, feed: Batch) -> list[np.ndarray]:
        return list(run_by_length(self.served, feed).values())


def _rows(workloads: Sequence[Workload], device: str, seconds: float) -> Iterator[list[str]]:
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            rivals = Rivals(workload, device, Path(folder))
        for rows in (1, 256):
            batches = workload.batches(rivals.graph, rows, max(1, workload.distinct_rows // rows))
            cases = {workload.name: rivals.tasks(batches)}
            if batches[1:]:
                cases[f"{workload.name}, same ids"] = rivals.tasks(batches[:1])
            if np.ptp(workload.lengths(np.random.default_rng(0), rows)):
                cases[f"{workload.name}, grouped"] = rivals.tasks(batches, grouped=True)
            for name, tasks in cases.items():
                times = interleaved(tasks, seconds, turn=0.02)
                yield [name, str(rows), *map(figure, times), *(f"{each / times[2]:.2f}x" for each in times[:2])]


def report(workloads: Sequence[Workload], device: str, seconds: float) -> None:
    heading = ["inference", "batch", "eager ms", "traced ms", "pipeline ms", "against eager", "against traced"]
    print_table(heading, _rows(workloads, device, seconds))
