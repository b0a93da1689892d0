"""Inference requests and responses of the Open Inference Protocol, with its binary tensor extension."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.runtime.answers import to_json
from pipeline.runtime.packed import Arrays
from pipeline.runtime.signature import NUMPY_TYPES, Signature, Tensor
from pipeline.serving.limits import RequestError
from pipeline.serving.rows import MALFORMED, as_array, describe, flattened, parse_json

HEADER_LENGTH = "Inference-Header-Content-Length"
LENGTH_PREFIX = struct.Struct("<I")  # before each element of a BYTES tensor
VERSION = "1"
JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}


@dataclass(slots=True)
class InferRequest:
    arrays: Arrays
    outputs: dict[str, bool]  # those wanted, and whether in binary
    id: str | None


def _member(owner: Any, key: str, type_: type, default: Any = ...) -> Any:
    if type(owner) is not dict:
        raise RequestError(f"expected an object with `{key}`, not {describe(owner)}")
    value = owner.get(key)
    if value is None and default is not ...:
        return default
    if type(value) is not type_:
        raise RequestError(f"`{key}` must be {JSON_NAMES[type_]}, not {describe(value)}")
    return value


def _parameter(owner: Any, key: str, type_: type, default: Any) -> Any:
    return _member(_member(owner, "parameters", dict, {}), key, type_, default)


def _named(entry: Any, tensors: dict[str, Tensor], role: str) -> Tensor:
    name = _member(entry, "name", str)
    if name not in tensors:
        raise RequestError(f"the model has no {role} {describe(name)}; it has {', '.join(tensors)}")
    return tensors[name]


def read_request(signature: Signature, body: bytes, header_length: str | None) -> InferRequest:
    start = len(body)
    if header_length is not None:
        if not (header_length.isdecimal() and len(header_length) < 20 and int(header_length) <= len(body)):
            raise RequestError(f"{HEADER_LENGTH} must be a number of bytes, at most the body's {len(body)}")
        start = int(header_length)
    header = parse_json(body[:start])
    arrays: Arrays = {}
    for entry in _member(header, "inputs", list):
        tensor = _named(entry, signature.input_tensors, "input")
        if tensor.name in arrays:
            raise RequestError(f"the input `{tensor.name}` is given twice")
        shape, size = _shape(entry, tensor), _parameter(entry, "binary_data_size", int, None)
        if size is None:
            elements = _from_json(tensor, _member(entry, "data", list))
        elif 0 <= size <= len(body) - start:
            elements = _from_binary(tensor, body[start : start + size])
            start += size
        else:
            raise RequestError(f"`{tensor.name}` claims {size} bytes of binary data, and {len(body) - start} are left")
        if elements.size != math.prod(shape):
            message = f"`{tensor.name}` has {elements.size} elements, which is not its shape {describe(shape)}"
            raise RequestError(message)
        arrays[tensor.name] = elements.reshape(shape)
    if missing := [name for name in signature.input_tensors if name not in arrays]:
        raise RequestError(f"these inputs are missing: {', '.join(missing)}")
    if start < len(body):
        raise RequestError(f"{len(body) - start} bytes of binary data belong to no input")
    return InferRequest(arrays, _wanted(signature, header), _member(header, "id", str, None))


def _wanted(signature: Signature, header: Any) -> dict[str, bool]:
    binary, wanted = _parameter(header, "binary_data_output", bool, False), {}
    for entry in _member(header, "outputs", list, ()):
        name = _named(entry, signature.output_tensors, "output").name
        if _parameter(entry, "classification", int, 0) or _parameter(entry, "shared_memory_region", str, ""):
            raise RequestError("the classification and shared memory extensions are not supported")
        wanted[name] = _parameter(entry, "binary_data", bool, binary)
    return wanted or dict.fromkeys(signature.output_tensors, binary)


def _shape(entry: Any, tensor: Tensor) -> list[int]:
    if (datatype := _member(entry, "datatype", str)) != tensor.datatype:
        raise RequestError(f"`{tensor.name}` must be {tensor.datatype}, not {describe(datatype)}")
    shape = _member(entry, "shape", list)
    if not tensor.shape and shape[1:] == [1]:  # a column of scalars, as Triton takes it
        shape = shape[:1]
    if not shape or tuple(shape[1:]) != tensor.shape or any(type(each) is not int for each in shape):
        raise RequestError(f"`{tensor.name}` must have the shape {[-1, *tensor.shape]}, not {describe(shape)}")
    return shape


def _from_json(tensor: Tensor, data: list[Any]) -> np.ndarray:
    try:
        elements = flattened(data)
        if tensor.datatype == "FP32" and None in elements:  # strict JSON has no NaN
            elements = [math.nan if each is None else each for each in elements]
        return as_array(elements, tensor.datatype)
    except MALFORMED:
        raise RequestError(f"the data of `{tensor.name}` must be {tensor.datatype} values") from None


def _from_binary(tensor: Tensor, data: bytes) -> np.ndarray:
    try:
        if tensor.datatype != "BYTES":
            return np.frombuffer(data, NUMPY_TYPES[tensor.datatype])
        texts, end = [], 0
        while end < len(data):
            start = end + LENGTH_PREFIX.size
            end = start + LENGTH_PREFIX.unpack_from(data, end)[0]
            texts.append(data[start:end].decode())
        if end == len(data):
            return np.array(texts, object)
    except UnicodeDecodeError:
        raise RequestError(f"the strings of `{tensor.name}` must be UTF-8") from None
    except (ValueError, struct.error):
        pass
    raise RequestError(f"the binary data of `{tensor.name}` ends inside an element")


def to_binary(array: np.ndarray) -> bytes:
    if array.dtype != object:
        return array.tobytes()
    return b"".join(LENGTH_PREFIX.pack(len(each)) + each for each in map(str.encode, array.tolist()))


def write_response(signature: Signature, name: str, request: InferRequest, arrays: Arrays) -> tuple[bytes, int | None]:
    """The body and, if binary data follows its JSON, the length of that JSON."""
    outputs, blocks, tensors = [], [], signature.output_tensors
    for key, binary in request.outputs.items():
        array = arrays[key]
        entry: dict[str, Any] = {"name": key, "datatype": tensors[key].datatype, "shape": array.shape}
        if binary:
            blocks.append(to_binary(array))
            entry["parameters"] = {"binary_data_size": len(blocks[-1])}
        else:
            entry["data"] = array.ravel()
        outputs.append(entry)
    response: dict[str, Any] = {"model_name": name, "model_version": VERSION, "outputs": outputs}
    if request.id is not None:
        response["id"] = request.id.encode(errors="replace").decode()  # JSON can spell half a surrogate pair
    header = to_json(response)
    return b"".join([header, *blocks]), len(header) if blocks else None


def model_metadata(signature: Signature, name: str) -> dict[str, Any]:
    def listed(tensors: dict[str, Tensor]) -> list[dict[str, Any]]:
        return [{"name": each.name, "datatype": each.datatype, "shape": [-1, *each.shape]} for each in tensors.values()]

    inputs, outputs = listed(signature.input_tensors), listed(signature.output_tensors)
    return {"name": name, "versions": [VERSION], "platform": "onnx_onnxv1", "inputs": inputs, "outputs": outputs}
