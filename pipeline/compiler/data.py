"""Checks of the `inputs` and `data` sections against each other and against the layers."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import entry_points
from pathlib import PurePath
from typing import Any

from pipeline.compiler.schema.column_names import folded
from pipeline.compiler.schema.data import ENDINGS, Reading, file_ending
from pipeline.compiler.schema.inputs import ImageOptions, Input
from pipeline.compiler.spec import Spec, UnusedKey
from pipeline.compiler.validation import validate
from pipeline.ir.graph import Graph
from pipeline.ir.objectives import Loss
from pipeline.ir.options import listed
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError, Source, suggest
from pipeline.syntax.overrides import override
from pipeline.syntax.tree import Tree

# The options of `data` that only some formats have.
_FORMATS_OF_OPTION = {
    "columns": {"csv", "xlsx"},
    "delimiter": {"csv"},
    "quotes": {"csv"},
    "encoding": {"csv", "jsonl", "libsvm"},
}
_STEP_OPTIONS = ("window", "ahead", "history")


def encoder_plugin(name: str, at: Location | None = None) -> Any:
    """The `Encoder` subclass that an installed package registers under this name."""
    plugins = entry_points(group="pipeline.encoders")
    if name not in plugins.names:
        fix = suggest(name, plugins.names) or "Install the package that defines it."
        raise PipelineError(Diagnostic(f"no installed package has the encoder `{name}`", at, fix=fix))
    return plugins[name].load()


def overridden(reading: Reading, overrides: Sequence[str]) -> Reading:
    """Reading options with `--set data.KEY=VALUE` applied, where there is no spec to apply it to."""
    data = reading.model_dump(mode="json", exclude_defaults=True)
    return validate(Reading, with_overrides(data, overrides), "`data`")


def with_overrides(data: dict[str, Any], overrides: Sequence[str]) -> Tree:
    """A `data` section with these assignments to `data.KEY`."""
    root = Tree.of({"data": data}, Location(Source("--set")))
    for assignment in overrides:
        root = override(root, assignment, main_key=lambda _: None)
    return root.value["data"]


def data_problems(spec: Spec) -> Iterator[Diagnostic]:
    yield from _event_problems(spec)
    yield from _shared_vocabulary_problems(spec)
    stepped = [(name, key) for name, each in spec.inputs.items() for key in _STEP_OPTIONS if getattr(each, key)]
    if stepped and not spec.data.series:
        name, key = stepped[0]
        fix = "Say how rows follow each other, under `data`:  series: {time: COLUMN, group: COLUMN}"
        message = f"the input `{name}` has `{key}`, which needs `data.series`"
        yield Diagnostic(message, spec.locate("inputs", name, key), fix=fix)
    for name in spec.data.classes:
        if name not in spec.document.layers:
            message = f"`data.classes` names `{name}`, which is not a layer"
            yield Diagnostic(message, spec.locate("data", "classes", name), fix=suggest(name, spec.document.layers))
    yield from _images_read_twice(spec)
    for name, declared in spec.inputs.items():
        if declared.encoder:
            tree = spec.tree.nearest(("inputs", name, "encoder"))
            try:
                plugin = encoder_plugin(declared.encoder.name, tree.at)
                validate(plugin.Options, tree, f"the encoder `{declared.encoder.name}`", declared.encoder.model_extra)
            except PipelineError as error:
                yield from error.diagnostics


def _images_read_twice(spec: Spec) -> Iterator[Diagnostic]:
    """An exported graph has one tensor for a column of images at one shape, so that must be resized in one way."""
    first: dict[Any, tuple[str, Any]] = {}
    for name, declared in spec.inputs.items():
        if declared.image:
            options = ImageOptions() if declared.image is True else declared.image
            key, resizing = (*declared.column_names(name), *(declared.shape or ())), (options.resize, options.resample)
            other, other_resizing = first.setdefault(key, (name, resizing))
            if resizing != other_resizing:
                message = f"`{name}` and `{other}` resize the same images to one shape in different ways"
                fix = "Give both the same `resize` and `resample`, or read one from a copy of the column."
                yield Diagnostic(message, spec.locate("inputs", name, "image"), fix=fix)


def _event_problems(spec: Spec) -> Iterator[Diagnostic]:
    """An event log has histories and `last` splits, and none of the fixed steps of a time series."""
    keys = [("inputs", name, "history") for name, each in spec.inputs.items() if each.history]
    keys += [("data", name, "last") for name, split in spec.data.held_out.items() if split.last]
    if not keys or not (series := spec.data.series):
        return
    option, at = keys[0][-1], spec.locate(*keys[0])
    if not series.group:
        yield Diagnostic(f"`{option}` needs `data.series.group`, the column that says whose event a row is", at)
    if series.every or any(each.window or each.ahead for each in spec.inputs.values()):
        yield Diagnostic(f"`{option}` is for event logs, and cannot go with `window`, `ahead` or `every`", at)


def _shared_vocabulary_problems(spec: Spec) -> Iterator[Diagnostic]:
    owners = [name for name, each in spec.inputs.items() if each.vocabulary and not each.vocabulary_owner]
    for name, declared in spec.inputs.items():
        if not (owner := declared.vocabulary_owner):
            continue
        at = spec.locate("inputs", name, "vocabulary", "of")
        if owner not in owners:
            message = f"`{name}` shares the vocabulary of `{owner}`, but no input of that name has one of its own"
            yield Diagnostic(message, at, fix=suggest(owner, owners))
        elif any(each.part_count > 1 or each.has_header_range for each in (declared, spec.inputs[owner])):
            yield Diagnostic(f"`{name}` and `{owner}` share a vocabulary, so each should read one column", at)


def data_warnings(spec: Spec, graph: Graph) -> Iterator[Diagnostic]:
    """Options that have no effect, and labels that leak into the inputs."""
    unused = [*_unused_input_options(spec), *_unused_data_options(spec), *_unused_file_options(spec)]
    yield from spec.warn_unused(unused)
    yield from label_leaks(spec, graph, {name: each.column_names(name) for name, each in spec.inputs.items()})


def _unused_input_options(spec: Spec) -> Iterator[UnusedKey]:
    for name, declared in spec.inputs.items():
        if declared.clip == (None, None):
            yield ("inputs", name, "clip"), "it has no bound"
        if declared.image and declared.fill is not None:
            yield ("inputs", name, "fill"), "an image has no missing pixels, and a missing image is an error"


def _unused_data_options(spec: Spec) -> Iterator[UnusedKey]:
    data, inputs = spec.data, spec.inputs.values()
    by_time = any(split.time for split in data.held_out.values())
    has_steps = any(getattr(each, key) for each in inputs for key in _STEP_OPTIONS)
    has_plugins = any(each.encoder for each in inputs)
    if data.series and not has_steps:
        if not data.held_out:
            yield ("data", "series"), "no input has `window` or `ahead`"
        elif data.series.every:
            yield ("data", "series", "every"), "no input has `window` or `ahead`"
    if not (by_time or has_steps or has_plugins):
        if data.dates and not any(each.date for each in inputs):
            yield ("data", "dates"), "no input has `date`"
        if data.decimal and not any(map(_reads_numbers, inputs)):
            yield ("data", "decimal"), "no input reads numbers"
        if data.missing and not data.drop_missing and all(each.hash or each.has_tokens for each in inputs):
            yield ("data", "missing"), "text that is hashed or tokenised is taken as it is"
    if isinstance(data.missing, dict) and not any(each.has_header_range for each in inputs):
        read = [column for name, each in spec.inputs.items() for column in each.column_names(name)]
        known = set(map(folded, [*read, *(data.drop_missing or ())]))
        for name in data.missing:
            if folded(name) not in known:
                yield ("data", "missing", name), "no input reads that column"
    if data.bucket_by_length and not any(each.sequence for each in inputs):
        yield ("data", "bucket_by_length"), "no input is a sequence of varying length"
    elif data.bucket_by_length and not spec.train.shuffle:
        yield ("data", "bucket_by_length"), "with `train.shuffle: false`, rows stay in file order"


def _reads_numbers(declared: Input) -> bool:
    return declared.id_maker in (None, "buckets") and not declared.image


def _unused_file_options(spec: Spec) -> Iterator[UnusedKey]:
    data = spec.data
    given = [path for split in (data.train, data.validation, data.test) for path in listed(split)]
    formats = {ENDINGS.get(file_ending(PurePath(path))) for path in given if isinstance(path, str)}
    if not formats or None in formats:  # a folder, or a name that does not tell
        return
    reason = f"by their endings, the files are {' and '.join(sorted(map(str, formats)))}"
    if data.format and data.format not in formats:
        yield ("data", "format"), reason
    for key, having in _FORMATS_OF_OPTION.items():
        if getattr(data, key) != type(data).model_fields[key].default and formats.isdisjoint(having):
            yield ("data", key), reason


def label_leaks(spec: Spec, graph: Graph, columns: Mapping[str, Sequence[str]]) -> Iterator[Diagnostic]:
    """A warning for each input that reads the very cells that a loss takes as its label."""
    losses = [dict(node.written.references()) for node in graph.nodes.values() if isinstance(node.written, Loss)]
    predictions: dict[str, list[str]] = {}  # by the value that a loss compares them with
    for reads in losses:
        if "input" in reads and "label" in reads:
            predictions.setdefault(reads["label"], []).append(reads["input"])
    pairs = {
        (name, label)
        for target, predicted in predictions.items()
        for label in graph.ancestors([target]) & spec.inputs.keys()
        for name in graph.ancestors(predicted) & spec.inputs.keys()
        if name != label or label == target
    }
    for name, label in sorted(pairs):
        feature, answer = spec.inputs[name], spec.inputs[label]
        # A language model reads the earlier steps of its label, and an autoencoder reads all of it.
        is_vector = answer.type != "ids" and ((answer.width or answer.part_count) > 1 or answer.has_header_range)
        if answer.sequence or (name == label and is_vector):
            continue
        same_steps = feature.offsets.start < answer.offsets.stop and answer.offsets.start < feature.offsets.stop
        label_columns = set(map(folded, columns[label]))
        shared = [column for column in columns[name] if folded(column) in label_columns]
        if same_steps and shared:
            message = f"the prediction is computed from `{name}`, which reads the same cells of `{shared[0]}`"
            message += " as its label" if name == label else f" as the label `{label}`"
            fix = "The model can copy the answer, and its scores will be too good. Leave that column out."
            yield Diagnostic(message, spec.locate("inputs", name), fix=fix, severity="warning", code="label-leak")
