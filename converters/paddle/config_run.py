"""The child process's work: run the config, learn its input types, and store its data."""

import importlib
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from converters.core.conversion import DataFile
from converters.core.notes import Note
from converters.core.recording import Recording
from converters.core.weights import Values
from converters.paddle import child, notes, selection
from converters.paddle.dataset import sources, vocabularies
from converters.paddle.dataset.sources import LegacyRows
from converters.paddle.input_types import InputType
from converters.paddle.notes import ConfigError
from converters.paddle.request import ConvertRequest
from converters.paddle.runtime import failures
from converters.paddle.runtime.capture import ReaderUse, captured
from converters.paddle.runtime.script import Script
from converters.paddle.training.section import train_section


@dataclass
class ConfigResult:
    """The result of running a config. There is no recording if it failed."""

    notes: list[Note] = field(default_factory=list)
    recording: selection.LegacyRecording | None = None
    train: dict[str, Any] = field(default_factory=dict)  # the spec's section
    data: dict[str, DataFile] = field(default_factory=dict)
    weights: Values | None = None  # that the script loaded itself


def run_config(request: ConvertRequest, stage: Path, scratch: Path) -> ConfigResult:
    # Loaded before the user's folders go on the path, where their modules could pass for a library's.
    splits = importlib.import_module("converters.paddle.dataset.splits") if request.with_data else None
    script = Script(request, scratch)
    try:
        with child.time_limit(request.config_seconds):
            script.run()
            selected = selection.select(captured.outputs, captured.extra_layers)
        opened = _open_sources(script, selected, request)
        selected.discount_unlisted_costs({name for each in opened.values() for name in each.names} or None)
        recording = selected.to_recording(_input_types(opened, selected, request))
    except failures.FAILURES as error:
        failures.report(failures.explain(error))
        script.report_missing_modules(failed=True)
        return ConfigResult(list(notes.collected))
    if "train" in opened:
        captured.training.shuffle &= opened["train"].shuffles
    data = {}
    for split, each in opened.items():
        path = f"data/{split}.parquet"
        if splits and (rows := splits.convert(split, each, recording, stage / path, request.split_seconds)):
            data[split] = DataFile(path, rows)
    if source := next(iter(opened.values()), None):
        if captured.dictionaries:
            source.state = [source.state, SimpleNamespace(**captured.dictionaries)]
        if captured.dictionaries or not captured.downloads:
            vocabularies.save(source, recording.types, stage)
    for module, origin in captured.downloads.items():
        fix = "You must supply the data: save the rows as JSON Lines, CSV or Parquet, and name it in `data.train`."
        notes.warn(f"{module} downloaded its rows, which is not done here", fix, origin=origin)
    script.report_missing_modules(failed=False)
    loaded = None if request.weights else _take_scripts_values(recording)
    train = train_section(captured.training, recording.parameters)
    return ConfigResult(list(notes.collected), recording, train, data, loaded)


def _take_scripts_values(recording: Recording) -> Values | None:
    """The values that the script loaded from an archive. Those that it set one by one become initial values."""
    own = captured.parameters
    if own.archive:
        notes.inform(f"the weights are those that the script loads, from {own.archive}")
        return own.known
    for parameter in recording.parameters:
        parameter.values = own.known.get(parameter.name, parameter.values)
    return None


def _open_sources(script: Script, selected: selection.Selection, request: ConvertRequest) -> dict[str, LegacyRows]:
    """The splits whose provider or reader can be started."""
    opened: dict[str, LegacyRows] = {}
    uses = sorted(captured.data.items(), reverse=True)  # the training data first
    for split, use in uses if request.with_data else uses[:1]:  # one is enough for the types
        try:
            with child.time_limit(request.config_seconds):
                if isinstance(use, ReaderUse):
                    opened[split] = sources.from_reader(use, selected)
                else:
                    opened[split] = sources.from_provider(use, selected, script.python, split == "train")
        except failures.FAILURES as error:
            harmless = not request.with_data or isinstance(error, failures.NOT_ON_THIS_MACHINE)
            failures.report(failures.explain(error, use.origin), f"the {split} data cannot be read: ", harmless)
    return opened


def _input_types(
    opened: dict[str, LegacyRows], selected: selection.Selection, request: ConvertRequest
) -> dict[str, InputType]:
    sizes = {slot.name: slot.size for slot in selected.declared}
    for name in request.input_types:
        if name not in sizes:
            raise ConfigError(f"--input-type names `{name}`, which is no input", f"The inputs are {', '.join(sizes)}.")
    types: dict[str, InputType] = {}
    for source in opened.values():
        types = source.types | types
    return types | {name: InputType.parse(text, sizes[name]) for name, text in request.input_types.items()}
