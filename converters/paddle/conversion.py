"""One conversion, from the legacy files to the output folder."""

import functools
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

from converters.core.checking import check_recording
from converters.core.conversion import Conversion, converting
from converters.core.notes import ConversionError
from converters.core.weights import spec_tensors, with_random_init
from converters.paddle import checkpoint, child
from converters.paddle.checker_messages.densify import densify
from converters.paddle.checker_messages.restating import report
from converters.paddle.config_run import ConfigResult, run_config
from converters.paddle.records import model_file
from converters.paddle.request import ConvertRequest
from converters.paddle.selection import LegacyRecording
from pipeline.store.folder import RunFolder

_IF_MISSING = [
    "Unnamed layers are numbered in order, so use the config and arguments that trained the weights.",
    "To start from only some of the weights, and the rest at random, add --allow-missing.",
]


def convert(request: ConvertRequest, folder: Path) -> None:
    inputs = [path for path in (request.config, request.weights) if path]
    with converting(folder, [path for path in inputs if path.is_file()]) as conversion:
        if request.config.is_dir():
            raise ConversionError(f"{request.config} is a folder", "Name the trainer config or the script inside it.")
        for path in inputs:
            if not path.exists():
                raise ConversionError(f"{path} does not exist")
        if tarfile.is_tarfile(request.config) and request.config.stat().st_size:
            fix = f"Name the config or the serialised topology, and add:  --weights {request.config}"
            raise ConversionError(f"{request.config} is an archive, which holds no network", fix)
        if not request.weights and model_file.is_merged(request.config):
            request = replace(request, weights=request.config)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                result = child.run(functools.partial(run_config, request, conversion.stage, Path(scratch)))
        except child.ChildError as error:
            raise ConversionError(f"{request.config} {error}") from None
        conversion.notes += result.notes
        conversion.data = result.data
        if result.recording:
            _write_spec(request, result, result.recording, conversion)


def _is_native(weights: Path) -> bool:
    """Whether these are a spec's own weights, as a run here wrote them."""
    return weights.suffix == ".safetensors" or RunFolder(weights).is_run


def _write_spec(
    request: ConvertRequest, result: ConfigResult, recording: LegacyRecording, conversion: Conversion
) -> None:
    notes = conversion.notes
    sizes = {parameter.name: parameter.size for parameter in recording.parameters}
    native = request.weights if request.weights and _is_native(request.weights) else None
    values = checkpoint.read(request.weights, sizes, notes) if request.weights and not native else result.weights
    if request.allow_missing and values is not None:
        values = with_random_init(recording.parameters, values, notes)
    elif request.allow_missing:
        notes.warn("--allow-missing has no effect without legacy weights in --weights")
    sections = {
        "init": "normal" if recording.parameters else None,
        "data": {split: file.path for split, file in result.data.items()},
        "train": result.train,
    }
    spec = check_recording(recording, sections)
    while densify(spec, notes):
        spec = check_recording(recording, sections)
    report(spec, recording, notes)
    tensors = spec_tensors(spec, values, notes, _IF_MISSING)
    if native and spec.graph:
        from pipeline.store.model import read_saved  # slow to import

        tensors = read_saved(native).weights_for(spec.graph)
    conversion.write(spec.draft.folded(), tensors, f"Converted from {request.config.name}.")
