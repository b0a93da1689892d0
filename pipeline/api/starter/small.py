"""A first spec with one small network."""

from collections.abc import Iterator, Sequence
from typing import Any

from pipeline.api.starter.writing import (
    SurveyedTable,
    data_section,
    entries,
    heading,
    metric_layers,
    split_comments,
    target_input,
)
from pipeline.compiler.schema.column_names import escape_dots
from pipeline.data.survey import ColumnGuess, Survey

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


def feature_inputs(guesses: Sequence[ColumnGuess]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each input's name, comment and options."""
    for role, (name, type, options, comment) in _INPUTS.items():
        same = [guess for guess in guesses if guess.role == role]
        if same and role in _SHARING_AN_INPUT:
            yield name, comment, {"type": type, "from": [escape_dots(each.column) for each in same], **options}
            continue
        for number, each in enumerate(same, 1):
            declared = {"type": type, "from": escape_dots(each.column), **each.options, **options}
            yield (f"{name}_{number}" if len(same) > 1 else name), comment * (number == 1), declared


def small_network(table: SurveyedTable) -> Iterator[str]:
    """The lines of the spec."""
    found = table.survey
    features = list(feature_inputs(found.guesses))
    yield from heading(found)
    yield "\nvars: {hidden: 64, dropout: 0.1}  # to try others: --set hidden=128\n\ninputs:"
    for name, comment, declared in features:
        yield from entries({name: declared}, comment)
    yield from target_input(found)
    yield "\nlayers:"
    images = [name for name, _, declared in features if "image" in declared]
    for name in images:
        yield from entries(image_layers(name))
    names = ", ".join(f"{name}_features" if name in images else name for name, _, _ in features)
    yield f"  first: {{op: fc, input: [{names}], size: $hidden, act: relu, dropout: $dropout}}"
    yield "  second: {op: fc, input: first, size: $hidden, act: relu}"
    yield from answer_layers(found, "second")
    comment = "For related rows: {fraction: 0.1, group: COLUMN}, or time: COLUMN."
    yield from data_section(table, {"validation": 0.1, "test": 0.1}, comment)
    yield from split_comments(table)
    epochs, batch_size = (100, 32) if found.rows < 5_000 else (30, 128) if found.rows < 100_000 else (10, 512)
    yield f"\ntrain:\n  epochs: {epochs}\n  batch_size: {batch_size}\n  optimizer: {{name: adam, learning_rate: 2e-3}}"
    yield f"  early_stopping: {max(2, epochs // 7)}  # epochs without a better validation loss"


def image_layers(name: str) -> dict[str, Any]:
    halving = {"kernel": 3, "stride": 2, "padding": "same", "act": "relu"}
    return {
        f"{name}_fine": {"op": "conv", "input": name, "channels": 16, **halving},
        f"{name}_coarse": {"op": "conv", "input": f"{name}_fine", "channels": 32, **halving},
        f"{name}_features": {"op": "image_pool", "input": f"{name}_coarse", "how": "max"},
    }


def answer_layers(found: Survey, hidden: str) -> Iterator[str]:
    """The prediction from the layer `hidden`, with its loss and metrics."""
    target = found.target
    if target.classes:
        size = len(target.classes) if found.is_whole else {"of": "target"}
        yield from entries({"prediction": {"op": "fc", "input": hidden, "size": size, "act": "softmax"}})
    else:
        by, plus = float(f"{target.deviation or 1:.4g}"), float(f"{target.mean:.7g}")
        yield from entries({"score": {"op": "fc", "input": hidden, "size": 1}})
        scale = {"op": "scale", "input": "score", "by": by, "plus": plus}
        yield from entries({"prediction": scale}, "The target's spread and mean, so that predictions are in its units.")
    loss = "cross_entropy" if target.classes else "squared_error"
    yield from entries({"cost": {"op": loss, "input": "prediction", "label": "target"}})
    yield from metric_layers(found)
