"""A first spec: written for a table, or copied from the examples."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pipeline.compiler.checker import check
from pipeline.compiler.data import with_overrides
from pipeline.compiler.schema.column_names import escape_dots
from pipeline.compiler.schema.data import Data
from pipeline.compiler.spec import load_spec, parse_spec
from pipeline.compiler.validation import validate
from pipeline.data.errors import file_error, quoted
from pipeline.data.files import find_files
from pipeline.data.survey import ColumnGuess, Survey, survey
from pipeline.store.files import require_not_input, staged, write_text
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, suggest
from pipeline.syntax.templates import escaped
from pipeline.syntax.tree import Tree
from pipeline.syntax.writer import dump

_PACKAGE = Path(__file__).parent.parent
_SCALED = {"fill": "mean", "standardize": True}
_COUNTED = {"vocabulary": {"min_count": 2, "max_size": 20_000}}
_IMAGE = {"shape": [3, 32, 32], "image": True, "standardize": True}
# For each role: the input's name, its type, its options and its comment.
_INPUTS: dict[str, tuple[str, str, dict[str, Any], str]] = {
    "number": ("numbers", "dense", _SCALED, "A missing number becomes the training rows' mean."),
    "amount": ("amounts", "dense", {"log": True, **_SCALED}, "Numbers with long tails, as logarithms."),
    "category": ("categories", "sparse", _COUNTED, "Rare, new and missing values share an id."),
    "date": ("date", "sparse", {}, ""),
    "text": ("words", "sparse", {"tokenize": "words", **_COUNTED}, "In any order. For an LSTM, use a sequence of ids."),
    "tags": ("tags", "sparse", _COUNTED, "Several values in a cell."),
    "vector": ("vector", "dense", _SCALED, ""),
    "pairs": ("features", "sparse", {"values": True}, "Every id must be below `size`."),
    "image": ("image", "dense", _IMAGE, "Paths are relative to the data file."),
}
_SHARING_AN_INPUT = ("number", "amount", "category")


def init_spec(
    data: str | Path, target: str, out: str | Path = "spec.yaml", overrides: Sequence[str] = (), force: bool = False
) -> Path:
    """Write a spec that predicts the column `target` from the others. `overrides` set keys of `data`."""
    data, out = Path(data), Path(out)
    sources = find_files(data)
    require_not_input(out, sources)
    _refuse_existing([out], force)
    options = _data_options(overrides)
    found = survey(data, target, validate(Data, options, "`data`").reading)
    if all(guess.role == "unused" for guess in found.guesses):
        reasons = "; ".join(f"`{each.column}`: {each.reason}" for each in found.guesses)
        raise file_error(data, f"there is no column to predict `{target}` from", reasons or None)
    train = Path(os.path.relpath(data.resolve(), out.parent.resolve())).as_posix()
    text = "\n".join(_lines(found, train, options.plain())) + "\n"
    graph = check(parse_spec(text, name=str(out)))
    write_text(out, text, sources)
    for warning in graph.warnings:
        print(warning, file=sys.stderr)
    return out


def _data_options(overrides: Sequence[str]) -> Tree:
    for assignment in overrides:
        if not assignment.startswith("data."):
            raise PipelineError(f"`init` sets only keys of `data`, as in data.encoding=cp1252, and not `{assignment}`")
        if assignment.partition("=")[0].strip() == "data.train":
            print(Diagnostic("`--set data.train` has no effect: DATA names it", severity="warning"), file=sys.stderr)
    return with_overrides({}, overrides)


def _refuse_existing(paths: Sequence[Path], force: bool) -> None:
    for path in paths:
        if path.exists() and not force:
            raise file_error(path, "the file exists", "Choose another place with -o, or replace it with --force.")


def _entries(entries: dict[str, Any], comment: str = "") -> Iterator[str]:
    if comment:
        yield f"  # {comment}"
    for key, value in entries.items():
        yield textwrap.indent(dump({key: escaped(value)}).rstrip("\n"), "  ")


def _features(guesses: Sequence[ColumnGuess]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each input's name, comment and options."""
    for role, (name, type, options, comment) in _INPUTS.items():
        same = [guess for guess in guesses if guess.role == role]
        if same and role in _SHARING_AN_INPUT:
            yield name, comment, {"type": type, "from": [escape_dots(each.column) for each in same], **options}
            continue
        for number, each in enumerate(same, 1):
            declared = {"type": type, "from": escape_dots(each.column), **each.options, **options}
            yield (f"{name}_{number}" if len(same) > 1 else name), comment * (number == 1), declared


def _lines(found: Survey, train: str, options: dict[str, Any]) -> Iterator[str]:
    target, features = found.target, list(_features(found.guesses))
    yield f"# Predicts {quoted(target.column)}. Written by `pipeline init` from {found.rows:,} rows."
    yield "# Take out any column that is not known at the time of a prediction."
    yield "version: 1\n\nvars: {hidden: 64, dropout: 0.1}  # to try others: --set hidden=128\n\ninputs:"
    for name, comment, declared in features:
        yield from _entries({name: declared}, comment)
    label: dict[str, Any] = {"type": "dense", "from": escape_dots(target.column)}
    if target.classes:
        label |= {"type": "ids", "classes": target.classes if found.is_whole else "auto"}
    yield from _entries({"target": label}, "The answer.")
    yield from (f"  # Not used: {quoted(each.column)} ({each.reason})." for each in found.guesses if each.reason)
    yield "\nlayers:"
    images = [name for name, _, declared in features if "image" in declared]
    for name in images:
        yield from _entries(_image_layers(name))
    names = ", ".join(f"{name}_features" if name in images else name for name, _, _ in features)
    yield f"  first: {{op: fc, input: [{names}], size: $hidden, act: relu, dropout: $dropout}}"
    yield "  second: {op: fc, input: first, size: $hidden, act: relu}"
    yield from _answer(found)
    yield "\ndata:"
    yield from _entries({"train": train})
    held_out = {"validation": options.pop("validation", 0.1), "test": options.pop("test", 0.1)}
    yield from _entries(held_out, "For related rows: {fraction: 0.1, group: COLUMN}, or time: COLUMN.")
    options.pop("train", None)
    missing = {"missing": found.missing} if found.missing else {}
    yield from _entries({"drop_missing": escape_dots(target.column)} | options | missing)
    epochs, batch_size = (100, 32) if found.rows < 5_000 else (30, 128) if found.rows < 100_000 else (10, 512)
    yield f"\ntrain:\n  epochs: {epochs}\n  batch_size: {batch_size}\n  optimizer: {{name: adam, learning_rate: 2e-3}}"
    yield f"  early_stopping: {max(2, epochs // 7)}  # epochs without a better validation loss"


def _image_layers(name: str) -> dict[str, Any]:
    halving = {"kernel": 3, "stride": 2, "padding": "same", "act": "relu"}
    return {
        f"{name}_fine": {"op": "conv", "input": name, "channels": 16, **halving},
        f"{name}_coarse": {"op": "conv", "input": f"{name}_fine", "channels": 32, **halving},
        f"{name}_features": {"op": "image_pool", "input": f"{name}_coarse", "how": "max"},
    }


def _answer(found: Survey) -> Iterator[str]:
    target, judged = found.target, {"input": "prediction", "label": "target"}
    if target.classes:
        size = len(target.classes) if found.is_whole else {"of": "target"}
        yield from _entries({"prediction": {"op": "fc", "input": "second", "size": size, "act": "softmax"}})
        ops = {"cost": "cross_entropy", "accuracy": "accuracy"} | ({"auc": "auc"} if size == 2 else {})
    else:
        by, plus = float(f"{target.deviation or 1:.4g}"), float(f"{target.mean:.7g}")
        yield from _entries({"score": {"op": "fc", "input": "second", "size": 1}})
        scale = {"op": "scale", "input": "score", "by": by, "plus": plus}
        yield from _entries(
            {"prediction": scale}, "The target's spread and mean, so that predictions are in its units."
        )
        ops = {"cost": "squared_error", "error": "regression_error"}
    yield from _entries({name: {"op": op, **judged} for name, op in ops.items()})


def examples() -> dict[str, Path]:
    """The specs that come with the package, by name."""
    folder = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "specs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def copy_example(name: str, folder: str | Path = ".", force: bool = False) -> Path:
    """Copy an example, with its data and their credits. Gives the path of the copy of the spec."""
    if not (spec := examples().get(name.removesuffix(".yaml"))):
        raise PipelineError(Diagnostic(f"there is no example `{name}`", fix=suggest(name, examples(), most=100)))
    root = spec.parent
    named = [
        path for text in _texts(load_spec(spec).resolved()) if text.startswith("data/") for path in root.glob(text)
    ]
    credits = [path for path in root.glob("data/*.md") if any(each.name in path.read_text("utf-8") for each in named)]
    files = [spec, *credits, *(file for path in named for file in [path, *path.rglob("*")] if file.is_file())]
    copies = {file: Path(folder, file.relative_to(root)) for file in files}
    changed = {
        file: copy for file, copy in copies.items() if not copy.is_file() or copy.read_bytes() != file.read_bytes()
    }
    _refuse_existing(list(changed.values()), force)
    for file, copy in changed.items():
        with staged(copy) as draft:
            shutil.copyfile(file, draft)
    return copies[spec]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
