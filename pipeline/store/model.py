"""A trained model, from a run folder or from a spec that names its weights."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pipeline.compiler.checker import check
from pipeline.compiler.spec import Spec, load_spec
from pipeline.data import Encoders, load_encoders
from pipeline.data.files import find_files
from pipeline.ir.graph import Graph
from pipeline.store.files import read_json, write_json, write_text
from pipeline.store.fingerprint import Fingerprint
from pipeline.store.folder import REPLACEMENT, RunFolder
from pipeline.store.portable import absolute_paths, left_behind, named_paths, resolved_text
from pipeline.store.weights import Weights, read_weights, weights_for
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError
from pipeline.syntax.overrides import Overrides, is_override
from pipeline.syntax.urls import ObjectPath, as_path


@dataclass(frozen=True)
class Model:
    """A network with its weights and encoders."""

    spec: Spec
    graph: Graph
    weights: Weights
    encoders: Encoders
    fingerprint: Fingerprint | None = None


@dataclass(frozen=True)
class SavedWeights:
    """A weights file and, if a run wrote it, the encoders that it was trained with."""

    path: Path
    weights: Weights
    encoders: Encoders | None
    at: Location | None  # where a spec names it
    fingerprint: Fingerprint | None = None

    def weights_for(self, graph: Graph) -> Weights:
        return weights_for(graph, self.weights, self.path, self.at)


def read_saved(path: Path, at: Location | None = None) -> SavedWeights:
    """Read a run folder's weights and encoders, or a weights file."""
    folder = RunFolder(path if path.is_dir() else path.parent)
    if path.is_dir() or (folder.is_run and path == folder.weights):
        folder.require_trained()
        stored = read_json(folder.marker).get("fingerprint")
        fingerprint = Fingerprint(**stored) if stored else None
        return SavedWeights(folder.weights, read_weights(folder.weights, at), read_encoders(folder), at, fingerprint)
    return SavedWeights(path, read_weights(path, at), None, at)


def read_encoders(folder: RunFolder) -> Encoders:
    return Encoders.from_json(read_json(folder.encoders))


def named_weights(spec: Spec) -> SavedWeights | None:
    written = spec.document.weights
    return None if written is None else read_saved(spec.path(written, "weights"), spec.locate("weights"))


def load_model(path: str | Path, overrides: Overrides = ()) -> Model:
    """Load a run folder, or a spec that names its `weights`."""
    path = as_path(path)
    folder = RunFolder(path if path.is_dir() else path.parent)
    if path.suffix in (".onnx", ".safetensors"):
        fix = f"Use its run folder, {folder.path}." if folder.is_run else None
        raise PipelineError(Diagnostic(f"{path} is neither a run folder nor a spec", fix=fix))
    if not path.exists():
        raise PipelineError(f"there is no run folder or spec {path}")
    if path.is_dir() and not folder.is_run and folder.spec.is_file():
        path = folder.spec  # as `convert` writes it
    if path.is_dir() or (folder.is_run and path == folder.spec):
        folder.require_trained()
        marker = read_json(folder.marker)
        elsewhere = left_behind(folder.path, marker.get("paths", {}))
        spec = replace(load_spec(folder.spec, overrides), name=marker.get("name", "model"), left_behind=elsewhere)
        # The run's own `weights` are those that it started from.
        has_other_weights = spec.document.weights and is_override(spec.locate("weights"))
        return _model_of(spec, named_weights(spec) if has_other_weights else read_saved(folder.path))
    spec = load_spec(path, overrides)
    return _model_of(spec, named_weights(spec))


def fitted_graph(spec: Spec, encoders: Encoders) -> Graph:
    """The spec's graph, checked with what the encoders have learned."""
    names = {name: encoder.names for name, encoder in encoders.inputs.items()}
    return check(spec, encoders.sizes, encoders.unknown_ids, names)


def _model_of(spec: Spec, saved: SavedWeights | None) -> Model:
    if saved is None and check(spec).parameters:
        fix = "Train it with `pipeline run`, and use the run folder; or name a file or run folder under `weights`."
        raise PipelineError(Diagnostic("the spec has no `weights`", Location(spec.tree.at.source), fix=fix))
    encoders = load_encoders(spec, saved.encoders if saved else None)
    graph = fitted_graph(spec, encoders)
    if saved is None:
        return Model(spec, graph, {}, encoders)
    return Model(spec, graph, saved.weights_for(graph), encoders, saved.fingerprint)


def source_files(spec: Spec) -> list[Path]:
    """The files that no output may replace: the spec's own, its weights, vocabularies and data, and its run's."""
    spec_file = spec.folder / Path(spec.tree.at.source.name).name
    found = [spec_file]
    if RunFolder(spec.folder).is_run:
        found += RunFolder(spec.folder).model_files
    for path in named_paths(spec):
        if isinstance(path, ObjectPath):  # as it is, so that a trained model needs no access to its data's store
            found.append(path)
        elif RunFolder(path).is_run:
            found += RunFolder(path).model_files
        else:
            with suppress(PipelineError):  # a trained model's data may be gone
                found += find_files(path)
    return found


def write_setup(
    folder: RunFolder, spec: Spec, encoders: Encoders, fingerprint: Fingerprint | None = None, relative: bool = True
) -> None:
    """Write all that `load_model` reads but the weights. With `relative`, the spec's paths start at the folder."""
    home = folder.path.parent if folder.path.name == REPLACEMENT else folder.path
    paths = absolute_paths(spec, home) if relative else {}
    folder.write_marker(name=spec.name, fingerprint=asdict(fingerprint) if fingerprint else None, paths=paths)
    write_json(folder.encoders, encoders.to_json())
    write_text(folder.spec, resolved_text(spec, home if relative else None))
