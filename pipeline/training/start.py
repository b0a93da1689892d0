"""The weights that a run starts from: the spec's `weights`, and over them `train.start_from`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pipeline.backends.torch.module import initial_values
from pipeline.compiler.schema.train import Start
from pipeline.compiler.spec import Spec
from pipeline.compiler.weight_patterns import matching_weights
from pipeline.data import Encoder, Encoders, fit_encoders
from pipeline.data.encoders import is_counted
from pipeline.ir.graph import Graph
from pipeline.store.model import SavedWeights, named_weights, read_saved
from pipeline.store.weights import Weights
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError, suggest
from pipeline.training.vectors import fill_with_vectors
from pipeline.training.vocabularies import WeightResizer, additions, extended, old_ids


@dataclass(frozen=True)
class _StartSource:
    options: Start
    at: Location
    names: list[str]  # the parameters that it sets
    saved: SavedWeights | None


class InitialWeights:
    """The saved weights and vectors that a spec names, and the encoders that come with them."""

    def __init__(self, spec: Spec, graph: Graph) -> None:
        """`graph` may still have symbolic sizes."""
        self.spec, self.base = spec, named_weights(spec)
        self.sources = [_source(spec, graph, index, each) for index, each in enumerate(spec.train.start_from or ())]
        self.graph, self.encoders = graph, self.base.encoders if self.base else None
        self.extendable: dict[str, Encoder] = {}
        for source in self.sources:
            if source.saved and source.saved.encoders:
                kept = source.saved.encoders.only(_upstream_inputs(graph, source.names))
                self.encoders = self.encoders.merged(kept) if self.encoders else kept
                if source.options.extend_vocabulary:
                    self.extendable |= {name: each for name, each in kept.inputs.items() if is_counted(each)}

    @property
    def has_parent(self) -> bool:
        """Whether weights come from a run folder."""
        return self.encoders is not None

    def fitted_encoders(self, limit: int | None, say: Callable[[object], None]) -> Encoders:
        """The encoders that come with the weights, extended where the spec asks, and all others newly fitted."""
        known = self.encoders and self.encoders.only(self.encoders.inputs.keys() - self.extendable.keys())
        encoders, grown = fit_encoders(self.spec, limit, known, self.graph), {}
        for name, old in self.extendable.items():
            if not is_counted(encoders[name]) or not _reads_alike(old, encoders[name]):
                message = f"cannot extend the vocabulary of `{name}`, which the other run declares differently"
                raise PipelineError(Diagnostic(message, self.spec.locate("inputs", name)))
            grown[name] = extended(old, encoders[name])
            for sentence in additions(old, grown[name]):
                say(sentence)
        for source in self.sources if not grown else ():
            if source.options.extend_vocabulary:
                message = "`extend_vocabulary` has no effect: these weights read no vocabulary that a run has counted"
                say(Diagnostic(message, source.at, severity="warning"))
        return replace(encoders, inputs={**encoders.inputs, **grown})

    def weights(self, graph: Graph, encoders: Encoders, say: Callable[[str], None]) -> Weights:
        """The weights that the spec names. All others get their usual starting values later."""
        found = self.base.weights_for(graph) if self.base else {}
        grown = {name: old_ids(old, encoders[name]) for name, old in self.extendable.items()}
        for source in self.sources:
            if source.saved:
                saved = source.saved
                if source.options.extend_vocabulary:
                    resizer = WeightResizer(graph, grown, self.spec.train.seed)
                    resized = {name: resizer.resized(name, saved.weights[name]) for name in source.names}
                    saved = replace(saved, weights=resized)
                found |= _copied_weights(graph, source.names, saved)
                say(f"Starting {len(source.names)} of {len(graph.parameters)} weights from {source.saved.path}.")
                continue
            path = self.spec.path(source.options.vectors or "", "train", "start_from")
            for name in source.names:
                words = _words_of(graph, encoders, name, source.at)
                if name not in found:
                    found[name] = initial_values(graph.parameters[name], self.spec.train.seed).numpy()
                found[name] = found[name].copy()
                count = fill_with_vectors(found[name], words, path, source.at)
                say(f"Starting {count:,} of the {len(words):,} rows of `{name}` from {path}.")
        return found


def _reads_alike(old: Encoder, new: Encoder) -> bool:
    """Whether they differ at most in their columns' names, and in how words are counted."""
    first, second = (each.declared.model_dump(exclude={"columns", "vocabulary"}) for each in (old, new))
    return first == second and len(old.column_names) == len(new.column_names)


def _source(spec: Spec, graph: Graph, index: int, options: Start) -> _StartSource:
    at = spec.locate("train", "start_from", index)
    names = matching_weights(graph, options.only, at) if options.only else list(graph.parameters)
    skipped = set(matching_weights(graph, options.skip or (), at))
    names = [name for name in names if name not in skipped]
    if options.weights is None:
        if not (tables := [name for name in names if len(graph.parameters[name].shape) == 2]):
            raise PipelineError(Diagnostic("`only` names no table that could take the vectors", at))
        return _StartSource(options, at, tables, None)
    saved = read_saved(spec.path(options.weights, "train", "start_from", index, "weights"), at)
    missing = [name for name in names if name not in saved.weights]
    if missing and (options.only or missing == names):
        fix = suggest(missing[0], saved.weights)
        raise PipelineError(Diagnostic(f"{saved.path} has no weight `{missing[0]}`", at, fix=fix))
    return _StartSource(options, at, [name for name in names if name in saved.weights], saved)


def _users(graph: Graph, parameters: Sequence[str]) -> set[str]:
    wanted = set(parameters)
    return {name for name, node in graph.nodes.items() if wanted.intersection(node.parameters.values())}


def _upstream_inputs(graph: Graph, parameters: Sequence[str]) -> list[str]:
    """The inputs whose encoding these weights have learned: what they read, and the labels that they alone answer."""
    taken = set(parameters)
    covered = [loss for loss in graph.losses if taken.issuperset(_last_weights(graph, loss))]
    upstream = graph.ancestors(_users(graph, parameters))
    upstream |= {getattr(graph.nodes[loss].layer, "label", "") for loss in covered}
    return [name for name in graph.inputs if name in upstream]


def _last_weights(graph: Graph, loss: str) -> list[str]:
    nodes = reversed(list(graph.select([loss]).nodes.values()))
    return next((list(node.parameters.values()) for node in nodes if node.parameters), [])


def _copied_weights(graph: Graph, names: Sequence[str], saved: SavedWeights) -> Weights:
    if unfit := [name for name in names if saved.weights[name].shape != graph.parameters[name].shape]:
        notes = [
            f"`{name}` is {list(saved.weights[name].shape)} there, and {list(graph.parameters[name].shape)} here."
            for name in unfit
        ]
        fix = f"To start those afresh, add `skip: [{', '.join(sorted(_users(graph, unfit)))}]`."
        raise PipelineError(Diagnostic(f"some weights in {saved.path} do not fit", saved.at, tuple(notes), fix))
    return {name: saved.weights[name] for name in names}


def _words_of(graph: Graph, encoders: Encoders, table: str, at: Location) -> Sequence[str]:
    """The vocabulary that numbers a table's rows."""
    upstream, rows = graph.ancestors(_users(graph, [table])), graph.parameters[table].shape[0]
    inputs = [name for name, type in graph.inputs.items() if name in upstream and type.size == rows]
    found = {encoders.class_names(graph, name) for name in inputs}
    if len(found) != 1 or not (words := found.pop()):
        message = f"cannot match words to the rows of `{table}`: it does not read one vocabulary"
        raise PipelineError(Diagnostic(message, at, fix="Name an embedding of an input that has a `vocabulary`."))
    return words
