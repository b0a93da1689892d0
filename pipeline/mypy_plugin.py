"""A mypy plugin that checks a layer's methods against its fields. Add it to mypy's `plugins`.

Each layer names its own inputs, so its base class can type only the leading arguments and the result. This checks the
rest: one argument for each `Ref` field, which is a `Type` or a `Value`, a list if the field is, and optional if it is.
"""

from collections.abc import Callable, Iterator

from mypy.nodes import ARG_STAR2, TypeInfo, Var
from mypy.plugin import ClassDefContext, Plugin
from mypy.types import CallableType, Instance, NoneType, Type, UnionType, get_proper_type

# For each method: how many arguments come before the inputs, and the class of an input.
METHODS = {
    "infer": (2, "Type"),
    "check": (2, "Type"),
    "forward": (3, "Value"),
    "cost": (3, "Value"),
    "tally": (1, "Value"),
}


def _spelling(annotation: Type | None) -> str:
    """An annotation with its aliases expanded, such as `list[Ref] | None`."""
    match found := get_proper_type(annotation):
        case UnionType():
            return " | ".join(map(_spelling, found.items))
        case Instance():
            return found.type.name + (f"[{', '.join(map(_spelling, found.args))}]" if found.args else "")
    return "None" if isinstance(found, NoneType) else "Any"


def _mismatches(layer: TypeInfo, method: str, signature: CallableType) -> Iterator[str]:
    skipped, input_class = METHODS[method]
    fields = {name: each.node for base in reversed(layer.mro) for name, each in base.names.items()}
    spelled = {name: _spelling(field.type) for name, field in fields.items() if isinstance(field, Var)}
    refs = {name: text for name, text in spelled.items() if {"Ref", "list[Ref]"} & set(text.split(" | "))}
    if method in ("check", "cost"):
        refs.pop("sample_weight", None)  # the base class applies it
    arguments = list(zip(signature.arg_names, signature.arg_kinds, signature.arg_types, strict=True))
    for name, kind, annotation in arguments[skipped:]:
        if kind == ARG_STAR2:
            return
        if name not in refs:
            yield f'takes "{name}", which is not a Ref field'
        elif _spelling(annotation) != (wanted := refs.pop(name).replace("Ref", input_class)):
            yield f'should take "{name}: {wanted}"'
    yield from (f'does not take the field "{name}"' for name in refs)


def _check_layer(context: ClassDefContext) -> None:
    layer = context.cls.info
    if "op" not in context.cls.keywords or layer.has_base("pipeline.ir.nested.Nested"):
        return
    is_objective = layer.has_base("pipeline.ir.objectives.Loss") or layer.has_base("pipeline.ir.objectives.Metric")
    for name in ("check", "cost", "tally") if is_objective else ("infer", "forward"):
        method = layer.get_method(name)
        signature = get_proper_type(context.api.anal_type(method.type)) if method and method.type else None
        if isinstance(signature, CallableType) and not signature.is_var_arg:
            for mismatch in _mismatches(layer, name, signature):
                context.api.fail(f'"{layer.name}.{name}" {mismatch}', context.cls)


class LayerPlugin(Plugin):
    def get_base_class_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        base = self.lookup_fully_qualified(fullname)
        is_layer = base and isinstance(base.node, TypeInfo) and base.node.has_base("pipeline.ir.layer.Layer")
        return _check_layer if is_layer else None


def plugin(version: str) -> type[Plugin]:
    return LayerPlugin
