"""Checks a located tree against an `Options` class, and restates pydantic's errors at their lines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pipeline.ir.options import Abbreviated
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, closest, suggest
from pipeline.syntax.tree import Tree

Model = TypeVar("Model", bound=BaseModel)

# Words from other tools, too far from ours for a match by spelling.
OTHER_WORDS = {
    "activation": "act", "units": "size", "dim": "size", "hidden_size": "size", "out_features": "size",
    "inputs": "input", "target": "label", "lr": "learning_rate", "weight_decay": "l2", "column": "from",
    "columns": "from", "trainable": "frozen", "type": "op", "linear": "fc", "dense": "fc", "mse": "squared_error",
    "avg": "mean", "average": "mean", "none": "identity", "filters": "channels", "num_filters": "channels",
    "out_channels": "channels", "kernel_size": "kernel", "filter_size": "kernel", "pool_size": "kernel",
    "flatten": "reshape", "upsample": "resize", "permute": "transpose",
}  # fmt: skip
EXPECTED = {
    "bool": "true or false", "int": "a whole number", "float": "a number", "string": "a text", "list": "a list",
    "dict": "a mapping", "model": "a mapping", "tuple": "a list",
}  # fmt: skip


def suggest_word(word: str, known: Sequence[str]) -> str | None:
    usual = OTHER_WORDS.get(word.lower(), word)
    return suggest(usual if usual in known else word, known)


def validate(model: type[Model], tree: Tree, subject: str, plain: Any = None) -> Model:
    """Parse a tree into `model`. `subject` names the whole in messages. `plain` replaces the tree's own values."""
    try:
        return model.model_validate(tree.plain() if plain is None else plain)
    except ValidationError as failure:
        raise PipelineError(*distinct(_explain(model, tree, subject, failure.errors()))) from None


def true_as_number(parsed: Any, tree: Tree) -> Iterator[Diagnostic]:
    """A warning for each `true` in a tree that was parsed as a number. `false` is a fair way to write 0."""
    if isinstance(parsed, Abbreviated) and not isinstance(tree.value, dict):
        yield from true_as_number(getattr(parsed, parsed.main_key), tree)
    elif isinstance(parsed, BaseModel | dict) and isinstance(tree.value, dict):
        options = parsed if isinstance(parsed, dict) else vars(parsed)
        for key, each in tree.value.items():
            yield from true_as_number(options.get(key), each)
    elif isinstance(parsed, list | tuple):
        for item, each in zip(parsed, tree.as_list(), strict=False):
            yield from true_as_number(item, each)
    elif tree.value is True and type(parsed) in (int, float):
        fix = "Write a number. In `$(...)`, `and` and `or` give true or false; to choose, write:  A if CONDITION else B"
        yield Diagnostic("`true` is read as the number 1 here", tree.at, fix=fix, severity="warning")


def distinct(problems: Iterable[Diagnostic]) -> list[Diagnostic]:
    """One diagnostic for each cause: what a loop repeats, or one flat input causes, is told once, with a count."""
    groups: dict[object, list[Diagnostic]] = {}
    for each in problems:
        if each.code == "needs-sequence":
            cause: object = each.subjects[-1]
        else:
            cause = each.at, each.code or each.message
        groups.setdefault(cause, []).append(each)
    found = []
    for first, *others in groups.values():
        if more := len({each.layer for each in others} - {first.layer}):
            first = replace(first, notes=(*first.notes, f"The same holds for {more} more layer{'s' * (more > 1)}."))
        found.append(first)
    return found


def in_line_order(problems: Iterable[Diagnostic]) -> list[Diagnostic]:
    return sorted(problems, key=lambda each: each.at.line if each.at else 0)


def _explain(model: type[BaseModel], tree: Tree, subject: str, errors: list[ErrorDetails]) -> Iterator[Diagnostic]:
    by_place: dict[tuple[str | int, ...], list[ErrorDetails]] = {}
    wrong_keys: dict[tuple[str | int, ...], list[str | int]] = {}  # for each place, the keys under it that have errors
    for error in errors:
        path = _written_path(tree, error["loc"])
        by_place.setdefault(path, []).append(error)
        for depth, key in enumerate(path):
            wrong_keys.setdefault(path[:depth], []).append(key)
    for path, here in by_place.items():
        place = tree.nearest(path)
        name = f"`{'.'.join(map(str, path))}`" if path else subject
        owner = f"`{'.'.join(map(str, path[:-1]))}`" if path[:-1] else subject
        inner = wrong_keys.get(path, [])
        if any(error["type"] == "extra_forbidden" for error in here):
            yield _unknown_key(str(path[-1]), place, owner, _keys(model, path[:-1]))
            continue
        specific = [error for error in here if not _is_mismatch(error)]
        absent = [str(error["loc"][-1]) for error in specific if error["type"] == "missing"]
        misspelt = {closest(OTHER_WORDS.get(str(key), str(key)), absent) for key in inner}
        if missing := [f"`{key}`" for key in absent if key not in misspelt]:
            yield Diagnostic(f"{name} needs {' and '.join(missing)}", place.head, code="missing-key")
        if absent or (inner and all(error["type"] == "literal_error" for error in specific)):
            continue  # one branch of a union fits, and has said more
        where = f"{name} of {subject}" if path and subject != "the spec" else name
        yield _wrong_value(where, place, specific or here, here)


def _written_path(tree: Tree, steps: Sequence[str | int]) -> tuple[str | int, ...]:
    path = []
    for step in steps:
        if inner := tree.get(step):
            tree = inner
            path.append(step)
    return tuple(path)


def _is_mismatch(error: ErrorDetails) -> bool:
    return error["type"].endswith(("_type", "_parsing", "_from_float"))


def _unknown_key(key: str, place: Tree, owner: str, known: list[str]) -> Diagnostic:
    fix = suggest_word(key, known)
    if place.value is None and ":" in key:
        fix = f"Put a space after the colon:  {key.replace(':', ': ', 1)}"
    elif place.value is None and key.isdigit():
        fix = "A comma ends a value. Write numbers as `0.5` and `1000`, and lists as `[1, 2]`."
    elif place.value is None and not closest(key, known):
        fix = "A comma ends a value. To give several, write a list:  input: [a, b]"
    return Diagnostic(f"{owner} has no key `{key}`", place.head, fix=fix, code="unknown-key")


def _wrong_value(where: str, place: Tree, errors: list[ErrorDetails], branches: list[ErrorDetails]) -> Diagnostic:
    error, fix = errors[0], None
    collection = isinstance(place.value, dict | list)
    written = {dict: "a mapping", list: "a list", type(None): "empty"}.get(type(place.value), f"`{place.value}`")
    if error["type"] == "literal_error":
        choices = [a or b for a, b in re.findall(r"'([^']*)'|(\d+)", error["ctx"]["expected"])]
        choices += ["true", "false"] * any(each["type"].startswith("bool") for each in branches)
        message, fix = f"cannot be {written}", suggest_word(str(place.value), choices) or suggest("", choices, 50)
    elif error["type"] in ("value_error", "assertion_error"):
        message = error["msg"].partition(", ")[2]
    elif _is_mismatch(error):
        kinds = dict.fromkeys(EXPECTED.get(each["type"].split("_")[0], "something else") for each in errors)
        message = f"should be {' or '.join(kinds)}, but is {written}"
        if re.fullmatch(r"\d+,\d+", str(place.value)):
            fix = "Write a decimal point, and no comma between thousands."
    elif error["type"] == "too_short" and not place.value:
        message = "is empty"
    else:
        message = re.sub(r"^(Input|List|Dictionary|String) ", "", error["msg"]).replace(" after validation", "")
        message += "" if collection else f", but is {written}"
    return Diagnostic(f"{where} {message}", place.head if collection else place.at, fix=fix, code="bad-value")


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models(inner)


def main_key(models: Iterable[type[BaseModel]], key: str) -> str | None:
    """The key that an option's short form stands for, in these models or those within them."""
    pending = list(models)
    for model in pending:
        for name, field in model.model_fields.items():
            for inner in _models(field.annotation):
                if (field.alias or name) == key and issubclass(inner, Abbreviated):
                    return inner.main_key
                if inner not in pending:
                    pending.append(inner)
    return None


def _keys(model: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    """The keys allowed at a path. A step that is no field is a name or a position in a container."""
    models = [model]
    for step in [*path, None]:
        fields = [(field.alias or key, field) for each in models for key, field in each.model_fields.items()]
        models = [inner for key, field in fields if key == step for inner in _models(field.annotation)] or models
    return list(dict.fromkeys(key for key, _ in fields))
