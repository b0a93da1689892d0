"""The served model's requests and answers as OpenAPI schemas."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pipeline.runtime.signature import Field, Signature, Tensor
from pipeline.serving.forecasts import Forecaster

Schema = dict[str, Any]

NUMBER, STRING = {"type": "number"}, {"type": "string"}
ELEMENTS = {"FP32": NUMBER, "INT64": {"type": "integer"}, "UINT8": {"type": "integer"}, "BYTES": STRING}
ERRORS = {
    400: "The request is wrong.",
    413: "It is past a limit.",
    415: "It is compressed.",
    422: "The model cannot compute it.",
    503: "The queue is full.",
}


def _array(items: Schema, length: int | None = None) -> Schema:
    return {"type": "array", "items": items} | ({"minItems": length, "maxItems": length} if length else {})


def _object(required: Mapping[str, Schema], **optional: Schema) -> Schema:
    return {"type": "object", "properties": {**required, **optional}, "required": list(required)}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _item(field: Field) -> Schema:
    id = {"type": "integer", "minimum": 0, "maximum": field.size - 1}
    if field.kind == "dense":
        return _array(NUMBER, field.size)
    if field.kind == "sparse":
        return _array(_array(NUMBER, 2) | {"prefixItems": [id]} if field.valued else id)
    if field.kind == "ids":
        return id
    name = "number" if field.kind == "number" else "string"
    return {"type": [name, "null"] if field.optional else name}


def _nested(field: Field, item: Schema, scored: bool = False) -> Schema:
    for level in reversed(range(field.depth)):
        item = _array(item, field.lengths[level])
        if scored and level == 1:
            item = _object({"ids": item, "score": NUMBER})
    return item


def _row(fields: Iterable[Field]) -> Schema:
    keys = {}
    for field in fields:
        keys[field.name] = _nested(field, _item(field), field.scored)
        if field.classes:
            keys[field.class_name] = _nested(field, STRING)
    return _object(keys)


def _tensors(tensors: Iterable[Tensor]) -> Schema:
    def one(tensor: Tensor) -> Schema:
        axes = [{"type": "integer", "minimum": 0}, *({"const": size} for size in tensor.shape)]
        shape = _array({"type": "integer"}, len(axes)) | {"prefixItems": axes}
        head: Schema = {"name": {"const": tensor.name}, "datatype": {"const": tensor.datatype}, "shape": shape}
        return _object(head, data=_array(ELEMENTS[tensor.datatype]), parameters={"type": "object"})

    return _array({"anyOf": [one(tensor) for tensor in tensors]})


def _errors(errors: Mapping[int, str]) -> Schema:
    return {str(status): {"description": text} | _json(_object({"error": STRING})) for status, text in errors.items()}


def _operation(request: Schema, response: Schema) -> Schema:
    return {"requestBody": {"required": True} | _json(request), "responses": {"200": _json(response)} | _errors(ERRORS)}


def predict_operation(signature: Signature) -> Schema:
    def forms(row: Schema) -> Schema:
        return {"anyOf": [_array(row), _object({"rows": _array(row)}), row]}

    return _operation(forms(_row(signature.inputs)), forms(_row(signature.outputs)))


def forecast_operation(forecaster: Forecaster) -> Schema:
    columns = [*forecaster.keys, forecaster.layout.target, *(each.source for each in forecaster.reader.columns)]
    rows = _array({"type": "object", "properties": {name: {} for name in columns}})
    keys = {name: {"type": ["string", "number", "null"]} for name in forecaster.keys}
    answer = _object(keys | {"horizon": ELEMENTS["INT64"]} | dict.fromkeys(forecaster.layout.names, NUMBER))
    request = {"anyOf": [rows, _object({"history": rows}, future=rows)]}
    return _operation(request, _object({"rows": _array(answer), "warnings": _array(STRING)}))


def path_operation(path: Mapping[str, str]) -> Schema:
    """The parameters of a path, each of which has one right value, and its 404."""
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": STRING | {"enum": [value]}}
        for name, value in path.items()
    ]
    return {"parameters": parameters, "responses": _errors({404: "There is no such model."})}


def infer_operation(signature: Signature, path: Mapping[str, str]) -> Schema:
    wanted = _array(_object({"name": {"enum": list(signature.output_tensors)}}, parameters={"type": "object"}))
    inputs, outputs = _tensors(signature.input_tensors.values()), _tensors(signature.output_tensors.values())
    request = _object({"inputs": inputs}, id=STRING, outputs=wanted, parameters={"type": "object"})
    response = _object({"model_name": STRING, "model_version": STRING, "outputs": outputs}, id=STRING)
    addressed, operation = path_operation(path), _operation(request, response)
    return addressed | operation | {"responses": addressed["responses"] | operation["responses"]}


def require_bearer(document: Schema, but: Collection[str]) -> None:
    document.setdefault("components", {})["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values() if path not in but else ():
            operation["security"] = [{"token": []}]
            operation["responses"] |= _errors({401: "The token is missing or wrong."})
