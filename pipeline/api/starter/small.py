"""A starter spec with one small network."""

from collections.abc import Iterator, Sequence
from typing import Any

from pipeline.api.starter.writing import InputTemplate, NamedInput, SurveyedTable, entries, inputs_by_role

_SCALED = {"fill": "mean", "standardize": True}
_COUNTED = {"vocabulary": {"min_count": 2, "max_size": 20_000}}
_IMAGE = {"shape": [3, 32, 32], "image": True, "standardize": True}
INPUTS: dict[str, InputTemplate] = {
    "number": ("numbers", "dense", _SCALED, "A missing number becomes the training rows' mean."),
    "amount": ("amounts", "dense", {"log": True, **_SCALED}, "Numbers with long tails, as logarithms."),
    "category": ("categories", "sparse", _COUNTED, "Rare, new and missing values share an id."),
    "date": ("date", "sparse", {}, ""),
    "text": ("words", "sparse", {"tokenize": "words", **_COUNTED}, "A bag of words. An LSTM needs a sequence of ids."),
    "tags": ("tags", "sparse", _COUNTED, "Several values in a cell."),
    "vector": ("vector", "dense", _SCALED, ""),
    "pairs": ("features", "sparse", {"values": True}, "Every id must be below `size`."),
    "image": ("image", "dense", _IMAGE, "Paths are relative to the data file."),
}


def small_network(table: SurveyedTable) -> Iterator[str]:
    """The lines of the spec."""
    found = table.survey
    features = list(inputs_by_role(found.guesses, INPUTS))
    yield from table.heading()
    yield "\nvars: {hidden: 64, dropout: 0.1}  # to try others: --set hidden=128\n\ninputs:"
    for name, comment, declared in features:
        yield from entries({name: declared}, comment)
    yield from table.target_input()
    yield "\nlayers:"
    yield from joining_layer("first", features)
    yield "  second: {op: fc, input: first, size: $hidden, act: relu}"
    yield from output_and_data(table, "second")
    epochs, batch_size = (100, 32) if found.rows < 5_000 else (30, 128) if found.rows < 100_000 else (10, 512)
    yield f"\ntrain:\n  epochs: {epochs}\n  batch_size: {batch_size}\n  optimizer: {{name: adam, learning_rate: 2e-3}}"
    yield f"  early_stopping: {max(2, epochs // 7)}  # epochs without a better validation loss"


def joining_layer(name: str, features: Sequence[NamedInput], layers: Sequence[str] = ()) -> Iterator[str]:
    """An `fc` over `layers` and the inputs, with a small convolutional network before it for each image."""
    joined = list(layers)
    for key, _, declared in features:
        if "image" in declared:
            yield from entries(_image_layers(key))
        joined.append(f"{key}_features" if "image" in declared else key)
    yield f"  {name}: {{op: fc, input: [{', '.join(joined)}], size: $hidden, act: relu, dropout: $dropout}}"


def _image_layers(name: str) -> dict[str, Any]:
    halving = {"kernel": 3, "stride": 2, "padding": "same", "act": "relu"}
    return {
        f"{name}_fine": {"op": "conv", "input": name, "channels": 16, **halving},
        f"{name}_coarse": {"op": "conv", "input": f"{name}_fine", "channels": 32, **halving},
        f"{name}_features": {"op": "image_pool", "input": f"{name}_coarse", "how": "max"},
    }


def output_and_data(table: SurveyedTable, hidden: str) -> Iterator[str]:
    """The prediction from the layer `hidden`, its loss and metrics, and the `data` section with random splits."""
    found, target = table.survey, table.survey.target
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
    yield from table.metric_layers()
    comment = "For related rows: {fraction: 0.1, group: COLUMN}, or time: COLUMN."
    yield from table.data_section({"validation": 0.1, "test": 0.1}, comment)
