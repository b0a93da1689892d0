"""Verifying an exported file against torch."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from pipeline.backends.torch.module import Network
from pipeline.exporting.trials import TrialBatch
from pipeline.ir.graph import Graph
from pipeline.runtime.packed import Arrays, split
from pipeline.runtime.session import RunError, Session
from pipeline.runtime.signature import Field
from pipeline.syntax.diagnostics import Diagnostic, PipelineError

TOLERANCE = 1e-4  # of |a - b| / (1 + |b|)
HUGE = 1e30  # from here on, a number in the file matches an infinity in torch
PERTURBATIONS = 4  # pairs of them, in opposite directions


@dataclass
class Verification:
    """The result of comparing a file with torch."""

    compared: list[Field]  # the outputs that are not drawn at random, without their class names
    difference: float = 0.0  # the largest, among rows that agree
    answers: list[tuple[TrialBatch, Arrays]] = field(default_factory=list)  # the file's
    warnings: list[Diagnostic] = field(default_factory=list)


class Reference:
    """Computes the expected outputs on torch, layer by layer as the spec has them."""

    def __init__(self, graph: Graph, weights: Mapping[str, np.ndarray]) -> None:
        self.network = Network(graph, weights, optimize=False).eval()

    def __call__(self, arrays: Arrays) -> Arrays:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # few rows and many small steps: on a busy machine, threads only wait for each other
        try:
            with torch.no_grad():
                return {port: tensor.numpy() for port, tensor in self.network(arrays).items()}
        finally:
            torch.set_num_threads(threads)

    def answer(self, trial: TrialBatch) -> Arrays | None:
        """Torch's outputs, or None if a layer refuses made-up rows, as for a position past a sequence's end."""
        try:
            return self(trial.arrays)
        except (PipelineError, IndexError, RuntimeError):
            if trial.real:
                raise
            return None


def distance(field: Field, got: Arrays, want: Arrays) -> float:
    """The largest relative difference; infinite where ids or lengths differ, or which values are finite."""
    largest = 0.0
    for tensor in field.tensors:
        a, b = got[tensor.name], want[tensor.name]
        if a.shape != b.shape or (tensor.datatype != "FP32" and not np.array_equal(a, b)):
            return np.inf
        if tensor.datatype == "FP32":
            finite, infinite = np.isfinite(b), np.isinf(b)
            same_infinities = (a[infinite] * np.sign(b[infinite]) >= HUGE).all()
            hides_nan = (np.abs(a[np.isnan(b)]) < HUGE).any()
            if hides_nan or not same_infinities or not np.isfinite(a[finite]).all():
                return np.inf
            a, b = a[finite], b[finite]
            largest = max(largest, float((np.abs(a - b) / (1 + np.abs(b))).max(initial=0)))
    return largest


def distances(field: Field, got: Arrays, want: Arrays, samples: int) -> np.ndarray:
    """`distance` for each sample."""
    pairs = zip(split([field], got, [1] * samples), split([field], want, [1] * samples), strict=True)
    return np.array([distance(field, a, b) for a, b in pairs])


def _perturbed(graph: Graph, weights: Mapping[str, np.ndarray], arrays: Arrays, size: float) -> Iterator[Arrays]:
    """Torch's answers with every number moved a little, as another order of rounding would move it."""

    def moved(given: Mapping[str, np.ndarray], rng: np.random.Generator, step: float) -> Arrays:
        floats = {name: array for name, array in given.items() if array.dtype.kind == "f"}
        noise = {name: rng.standard_normal(array.shape, np.float32) * step for name, array in floats.items()}
        return dict(given) | {
            name: array + (array + 0.01 * (array == 0)) * noise[name] for name, array in floats.items()
        }

    used = {name: weights[name] for name in graph.parameters}
    # Inputs that hold whole numbers may be positions, which no engine rounds.
    fractions = {name: array for name, array in arrays.items() if (array != np.round(array)).any()}
    for seed in range(PERTURBATIONS):
        for step in (size, -size):
            rng = np.random.default_rng(seed)
            reference = Reference(graph, moved(used, rng, step))
            yield reference(arrays | moved(fractions, rng, step))


def verify(
    session: Session, graph: Graph, weights: Mapping[str, np.ndarray], trials: Iterable[TrialBatch]
) -> Verification:
    """Raise unless the file gives torch's answers.

    A near tie can flip an argmax or a beam, and some networks magnify rounding. So a row that differs passes if
    torch's own answer for it moves as far when the weights move by a tenth of the tolerance.
    """
    random_layers = {name for name, node in graph.nodes.items() if node.layer.traits.random_at_inference}
    random = [name for name in graph.outputs if random_layers and random_layers & graph.ancestors([name])]
    result = Verification([replace(each, classes=()) for each in session.signature.outputs if each.name not in random])
    reference, unstable = Reference(graph, weights), 0
    for trial in trials:
        if (want := reference.answer(trial)) is None:
            continue
        got = _run(session, trial)
        others: list[Arrays] = []
        for output in result.compared:
            difference = distance(output, got, want)
            if difference > TOLERANCE:
                _require_samples(output, got, want, trial)
                others = others or list(_perturbed(graph, weights, trial.arrays, TOLERANCE / 10))
                apart = distances(output, got, want, trial.samples)
                spread = np.max([distances(output, other, want, trial.samples) for other in others], axis=0)
                if (wrong := apart > np.maximum(TOLERANCE, spread)).any():
                    row, gap = wrong.argmax(), apart[wrong][0]
                    how = "in ids, lengths or which values are finite" if np.isinf(gap) else f"by {gap:.1e}"
                    raise _failure(f"`{output.name}` differs from torch {how}, in row {row + 1} of {trial.name}")
                unstable += int((apart > TOLERANCE).sum())
                difference = float(apart[apart <= TOLERANCE].max(initial=0))
            result.difference = max(result.difference, difference)
        result.answers.append((trial, got))
    if not result.answers:
        message = "cannot verify the export: there is no data, and the model refuses made-up rows"
        raise PipelineError(Diagnostic(message, fix="Give some real rows with `--data FILE`."))
    notes = [f"`{name}` is drawn at random, so it was run but not compared" for name in random]
    if unstable:
        notes.append(f"{unstable} answers differ from torch's, but no more than rounding makes torch's own differ")
    result.warnings = [Diagnostic(note, severity="warning") for note in notes]
    return result


def require_finite(session: Session, answers: list[tuple[TrialBatch, Arrays]], storage: str) -> None:
    """Raise if a file overflows with narrow products, where it gave finite `answers` with float32 ones."""
    for trial, before in answers:
        for name, after in _run(session, trial).items():
            if after.dtype.kind == "f" and np.isfinite(before[name]).all() and not np.isfinite(after).all():
                raise _failure(f"`{name}` overflows in {storage}, in {trial.name}", "Standardize the inputs.")


def _run(session: Session, trial: TrialBatch) -> Arrays:
    try:
        return session(trial.feed)
    except RunError as error:
        raise _failure(f"it cannot run {trial.name}", error.reason) from None


def _require_samples(output: Field, got: Arrays, want: Arrays, trial: TrialBatch) -> None:
    head = output.tiers[0].tensors[0].name
    if got[head].shape != want[head].shape:
        raise _failure(f"`{head}` has shape {got[head].shape} for {trial.name}, and {want[head].shape} in torch")


def _failure(what: str, *notes: str) -> PipelineError:
    return PipelineError(Diagnostic(f"the ONNX graph failed verification, so no file was written: {what}", notes=notes))
