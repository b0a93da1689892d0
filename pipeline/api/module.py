"""A spec inside the user's own training loop."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from pipeline.api.specs import load
from pipeline.backends.torch.module import Network
from pipeline.compiler.checker import check
from pipeline.compiler.spec import Spec
from pipeline.data import Batch, Dataset, Encoders, Splits, load_encoders, open_splits
from pipeline.ir.adapters import with_adapters
from pipeline.store.fingerprint import Fingerprint
from pipeline.store.folder import RunFolder, locked
from pipeline.store.model import Model, fitted_graph, load_model, write_setup
from pipeline.store.weights import write_tensors
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, print_to_stderr
from pipeline.syntax.overrides import Overrides
from pipeline.training.items import ItemStatistics, stores_items
from pipeline.training.start import InitialWeights


class SpecModule(Network):
    """The network as a `torch.nn.Module`, with the spec's data and a way back to a run folder."""

    def __init__(self, model: Model, optimize: bool = True) -> None:
        super().__init__(with_adapters(model.graph), model.weights, model.spec.train.seed, optimize)
        self.spec: Spec = model.spec
        self.encoders: Encoders = model.encoders

    @cached_property
    def _splits(self) -> Splits:
        splits = open_splits(self.spec, self.encoders, self.graph)
        print_to_stderr(*splits.warnings)
        return splits

    def batches(
        self, split: Literal["train", "validation", "test"] = "train", *, epoch: int = 0, size: int | None = None
    ) -> Iterator[Batch]:
        """A split's batches, with `.arrays` and `.samples`. Each `epoch` shuffles the training rows as `run` does."""
        rows: Dataset | None = getattr(self._splits, split)
        if rows is None:
            raise PipelineError(Diagnostic(f"the spec has no `data.{split}` rows", self.spec.locate("data")))
        train = self.spec.train
        seed = train.seed if split == "train" and train.shuffle else None
        return rows.batches(size or train.batch_size, seed, epoch)

    def update_items(self) -> None:
        """Store each item's count and present vector in the retrieval layers, if there are any. `save` does it too."""
        if stores_items(self.graph):
            ItemStatistics(self, self._splits.train).update()

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write a run folder with the present weights, for `evaluate`, `predict`, `export` and `serve`."""
        self.update_items()
        run = RunFolder(Path(folder))
        with locked(run.path):
            run.require_free(resume=False, overwrite=overwrite)
            with run.writing() as target:
                target.clear()
                profile = self._splits.profile if "_splits" in vars(self) else self.encoders.profile
                write_setup(target, self.spec, replace(self.encoders, profile=profile), self._fingerprint())
                write_tensors(target.weights, self.arrays())

    def _fingerprint(self) -> Fingerprint | None:
        """The fingerprint of the training rows, if `batches` has read them."""
        has_read = "_splits" in vars(self) and "test" in self.spec.data.held_out
        return Fingerprint.of(self.spec, self._splits.train) if has_read else None


def torch_module(source: Spec | str | Path, *, overrides: Overrides = (), optimize: bool = True) -> SpecModule:
    """A run folder's trained network, or a spec's as training would start it, with encoders fitted on its data."""
    if not isinstance(source, Spec) and Path(source).is_dir():
        return SpecModule(load_model(source, overrides), optimize)
    spec = load(source, overrides=overrides)
    initial = InitialWeights(spec, check(spec))
    if spec.data.train:
        encoders = initial.fitted_encoders(None, print_to_stderr)
    else:
        encoders = load_encoders(spec, initial.encoders)
    graph = fitted_graph(spec, encoders)
    weights = initial.weights(graph, encoders, print_to_stderr)
    module = SpecModule(Model(spec, graph, weights, encoders), optimize)
    if spec.data.train:
        module.update_items()
    return module
