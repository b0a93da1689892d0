"""The JSON Schema of a spec as it is written, so with variables, loops and short forms."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core import core_schema

from pipeline.compiler.describe.docstrings import option_texts
from pipeline.compiler.library import library_blocks
from pipeline.compiler.schema.document import Document
from pipeline.ir.options import Abbreviated, listed
from pipeline.layers import all_layers
from pipeline.syntax.loader import REAL

Schema = dict[str, Any]


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _exactly(properties: Schema, required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _loop(body: Schema) -> Schema:
    header = {"type": "object", "minProperties": 1, "description": "Each variable's list, or its range, as in 1..24."}
    return _exactly({"for": header, "do": body}, ["for", "do"])


def _entries(name: str, entry: Schema) -> Schema:
    """The definition `name`: a mapping in which an entry may be a loop that writes more entries."""
    either = {"if": {"required": ["for"]}, "then": _loop({"anyOf": [_ref(name), _ref("loop")]}), "else": entry}
    return {"type": "object", "additionalProperties": either}


def _or_variable(schema: Schema) -> Schema:
    return {"anyOf": [*schema["anyOf"], _ref("variable")] if list(schema) == ["anyOf"] else [schema, _ref("variable")]}


class _Generator(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        found, kind = super().model_schema(schema), schema["cls"]
        for key, text in option_texts(kind).items():
            given = found["properties"][key]
            default = {"default": given.pop("default")} if "default" in given else {}
            written = _ref("layers") if key == "layers" else _or_variable(given)
            found["properties"][key] = written | default | ({"description": text} if text else {})
        if issubclass(kind, Abbreviated):
            return {"description": found.get("description", ""), "anyOf": [found, found["properties"][kind.main_key]]}
        return found

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Schema:
        found = super().function_before_schema(schema)
        if schema["function"]["function"] is listed:
            items: Any = schema["schema"].get("items_schema")  # a tuple's is a list
            return {"anyOf": [found, self.generate_inner(listed(items)[0])]}
        return found

    def list_schema(self, schema: core_schema.ListSchema) -> Schema:
        found = super().list_schema(schema)
        items = {"anyOf": [found["items"], _ref("variable"), _ref("loop")]}
        return {"anyOf": [{"type": "array", "items": items}, _ref("loop")]}

    def dict_schema(self, schema: core_schema.DictSchema) -> Schema:
        entry = super().dict_schema(schema).get("additionalProperties")
        options = [entry, _ref("variable"), _ref("loop")] if isinstance(entry, dict) else [True]
        return {"type": "object", "additionalProperties": {"anyOf": options}}

    def int_schema(self, schema: core_schema.IntSchema) -> Schema:
        return {"anyOf": [super().int_schema(schema), _ref("size_of")]}

    def float_schema(self, schema: core_schema.FloatSchema) -> Schema:
        # YAML 1.1 readers take 1e-3 for a text.
        return {"anyOf": [super().float_schema(schema), {"type": "string", "pattern": f"^({REAL.pattern})$"}]}

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        return super().str_schema(schema) | {"type": ["string", "number"]}


def json_schema() -> Schema:
    kinds = dict(sorted(all_layers().items()))
    models: Any = [(kind, "validation") for kind in (Document, *kinds.values())]
    refs, whole = models_json_schema(models, schema_generator=_Generator)
    defined = whole["$defs"]
    document = defined.pop("Document")
    branches = []
    for op, kind in kinds.items():
        ref = refs[kind, "validation"]
        defined[ref["$ref"].rpartition("/")[2]]["properties"]["op"] = {"const": op}
        branches.append({"if": {"properties": {"op": {"const": op}}, "required": ["op"]}, "then": ref})
    ops = [{"const": op, "description": (kind.__doc__ or "").partition("\n")[0]} for op, kind in kinds.items()]
    ops += [{"const": op, "description": block.value["description"].value} for op, block in library_blocks().items()]
    any_op = {"anyOf": [*ops, {"type": "string", "description": "The name of a block."}]}
    layer = {"type": "object", "properties": {"op": any_op}, "required": ["op"], "allOf": branches}
    defined |= {
        "variable": {"type": "string", "pattern": r"\$", "description": "A variable, or an expression in $(...)."},
        "loop": _loop({}),
        "size_of": _exactly({"of": {"type": "string"}, "plus": _or_variable({"type": "integer"})}, ["of"]),
        "layers": _entries("layers", layer),
        "inputs": _entries("inputs", _or_variable(_ref("Input"))),
        "ops_only": _entries("ops_only", {"properties": {"op": _or_variable({"enum": [*kinds, *library_blocks()]})}}),
    }
    sections = document["properties"]
    sections["inputs"] = _ref("inputs") | {"description": sections["inputs"]["description"]}
    for key in sections.keys() - document["required"]:  # a section may be left empty
        sections[key]["anyOf"].append({"type": "null"})
    has_blocks = {"anyOf": [{"required": ["blocks"]}, {"required": ["imports"]}]}
    without_blocks = {"if": has_blocks, "else": {"properties": {"layers": _ref("ops_only")}}}
    heading = {"$schema": GenerateJsonSchema.schema_dialect, "title": "pipeline spec"}
    return document | heading | without_blocks | {"$defs": defined}
