"""Read a network that is stored without its Python config: a merged model, or a serialised topology."""

import io
import pickle
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from google.protobuf import message, text_format

from converters.core.notes import ConversionError
from converters.paddle.input_types import TYPE_NAMES, InputType
from converters.paddle.records.schema import Record, message_class, parse_binary, to_record

# A ModelConfig starts with its `type`. In a TrainerConfig, the tag and length of `model_config` come before that.
_BINARY = re.compile(rb"(\n[\x80-\xff]*[\x00-\x7f])?\n(?:\x02nn|\x0crecurrent_nn|\x08multi_nn)")
_TEXT = re.compile(rb'\s*(model_config \{)?\s*type: "\w*nn"')
_PICKLE = re.compile(rb"\x80\x02\}|\(dp\d\n")
_LENGTH_BYTES = 8  # a merged model starts with the length of its config; its parameters follow that
_HEAD_BYTES = 64


@dataclass
class StoredModel:
    config: Record  # a ModelConfig
    optimization: Record = field(default_factory=dict)  # an OptimizationConfig
    types: dict[str, InputType] = field(default_factory=dict)  # only a v2 topology has them


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def is_merged(path: Path) -> bool:
    return path.is_file() and bool(_BINARY.match(_head(path), _LENGTH_BYTES))


def is_stored_model(path: Path) -> bool:
    return is_merged(path) or any(pattern.match(_head(path)) for pattern in (_BINARY, _TEXT, _PICKLE))


def read(file: IO[bytes]) -> StoredModel:
    """Read the network. In a merged model, the file is left at the first parameter."""
    head, name = file.read(_HEAD_BYTES), getattr(file, "name", "the topology")
    file.seek(0)
    try:
        if _PICKLE.match(head):
            return _read_topology(file)
        if _BINARY.match(head, _LENGTH_BYTES):
            length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            if length > Path(name).stat().st_size - _LENGTH_BYTES:
                raise EOFError
            return _parse(file.read(length))
        return _parse(file.read())
    except (message.DecodeError, text_format.ParseError, pickle.UnpicklingError, EOFError, ValueError, LookupError):
        raise ConversionError(f"cannot read the network in {name}: it is truncated or damaged") from None


def _parse(content: bytes) -> StoredModel:
    start = _BINARY.match(content) or _TEXT.match(content)
    if not start:
        raise ValueError("not a config")
    name = "TrainerConfig" if start[1] else "ModelConfig"
    if start.re is _BINARY:
        parsed = parse_binary(name, content)
    else:
        parsed = text_format.Parse(content, message_class(name)(), allow_unknown_field=True)
    record = to_record(parsed)
    return StoredModel(record.get("model_config", record), record.get("opt_config", {}))


class _PickledType:
    dim: int
    seq_type: int
    type: int


class _TopologyUnpickler(pickle.Unpickler):
    """An unpickler that builds only input types, so that a file can run no code."""

    def find_class(self, module: str, name: str) -> Any:
        if name != "InputType":
            raise pickle.UnpicklingError(name)
        return _PickledType


def _read_topology(file: IO[bytes]) -> StoredModel:
    """Read what `Topology.serialize_for_inference` wrote."""
    content = _TopologyUnpickler(io.BytesIO(file.read()), encoding="latin-1").load()
    model = _parse(content["protobin"].encode("latin-1"))
    for name, type in content["data_type"]:
        model.types[name] = InputType(list(TYPE_NAMES)[type.type], type.dim, type.seq_type)
    return model
