"""A starter spec that fine-tunes a pretrained encoder, with the table's other columns joined in."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pipeline.api.starter.small import INPUTS, joining_layer, output_and_data
from pipeline.api.starter.writing import SurveyedTable, entries, inputs_by_role
from pipeline.compiler.checker import check
from pipeline.compiler.schema.column_names import escape_dots
from pipeline.compiler.spec import load_spec
from pipeline.data.survey import ColumnGuess
from pipeline.ir.types import Type
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.syntax.templates import escaped
from pipeline.syntax.writer import dump


@dataclass(frozen=True)
class PretrainedEncoder:
    """The first layer of a converted spec, which uses one of its blocks."""

    folder: str  # relative to the new spec
    weights: str  # relative to that folder
    name: str
    use: dict[str, Any]
    inputs: dict[str, dict[str, Any]]
    type: Type  # of its result

    @classmethod
    def open(cls, source: str, beside: Path) -> "PretrainedEncoder":
        """Read the converted folder `source`. Any other source is first converted into a folder within `beside`."""
        folder = Path(source).expanduser()
        if not (folder / "spec.yaml").is_file():
            folder = beside / "pretrained" / re.sub(r"[^\w.-]", "_", folder.resolve().name)
            entry_points(group="pipeline.pretrained")["convert"].load()(source, folder)
        spec = load_spec(folder / "spec.yaml")
        written = spec.written.plain()
        name, use = next(iter(written["layers"].items()))
        is_read_by_model = all(each.tokenizer or each.image for each in spec.inputs.values())
        if not (use.get("op") in written.get("blocks", ()) and spec.document.weights and is_read_by_model):
            fix = "`--pretrained` takes a model's name, a checkpoint's folder, or what `pipeline convert` made of one."
            raise PipelineError(Diagnostic(f"the spec in {folder} is not that of a pretrained encoder", fix=fix))
        relative = Path(os.path.relpath(folder.resolve(), beside.resolve())).as_posix()
        inputs = spec.tree.plain()["inputs"]
        return cls(relative, spec.document.weights, name, use, inputs, check(spec).type_of(name))

    def path(self, file: str) -> str:
        return Path(self.folder, file).as_posix()

    def reading(self, columns: list[str]) -> dict[str, Any]:
        """The encoder's inputs, for these columns of the table."""
        source: dict[str, Any] = {"from": columns if columns[1:] else columns[0]}
        inputs = {name: each | source for name, each in self.inputs.items()}
        for each in inputs.values():
            if isinstance(tokenizer := each.get("tokenizer"), dict):
                each["tokenizer"] = tokenizer | {"file": self.path(tokenizer["file"])}
            elif tokenizer:
                each["tokenizer"] = self.path(tokenizer)
        return inputs


def _encoded_columns(guesses: list[ColumnGuess], encoder: PretrainedEncoder) -> list[ColumnGuess]:
    """The first column of images, or the first two of text, which are read as a pair."""
    role, most = ("image", 1) if any("image" in each for each in encoder.inputs.values()) else ("text", 2)
    if chosen := [guess for guess in guesses if guess.role == role][:most]:
        return chosen
    found = "; ".join(f"`{guess.column}`: {guess.reason or guess.role}" for guess in guesses)
    message = f"the pretrained model reads {'images' if role == 'image' else 'text'}, and no column seems to hold that"
    raise PipelineError(Diagnostic(message, notes=(f"{found}.",), fix="Leave `--pretrained` out, or write the spec."))


def fine_tuning(table: SurveyedTable, encoder: PretrainedEncoder) -> Iterator[str]:
    """The lines of the spec."""
    found, name = table.survey, encoder.name
    encoded = _encoded_columns(found.guesses, encoder)
    others = [guess for guess in found.guesses if guess not in encoded]
    features = [
        (f"other_{key}" if key in encoder.inputs else key, comment, declared)
        for key, comment, declared in inputs_by_role(others, INPUTS)
    ]
    yield from table.heading()
    yield dump({"imports": escaped(encoder.path("spec.yaml"))})
    yield "vars: {hidden: 128, dropout: 0.1}  # to try others: --set hidden=256\n\ninputs:"
    columns = [escape_dots(guess.column) for guess in encoded]
    yield from entries(encoder.reading(columns), "Preprocessed as the pretrained model expects.")
    for key, comment, declared in features:
        yield from entries({key: declared}, comment)
    yield from table.target_input()

    yield "\nlayers:"
    yield from entries({name: encoder.use}, "Its weights are found by this layer's name.")
    yield from entries({"pooled": {"op": "pool" if encoder.type.depth else "image_pool", "input": name, "how": "mean"}})
    yield from joining_layer("joined", features, ["pooled"])
    yield from output_and_data(table, "joined")
    yield from _training(encoder, found.rows)


def _training(encoder: PretrainedEncoder, rows: int) -> Iterator[str]:
    inside = f"{encoder.name}.*"
    settings: dict[str, Any] = {inside: {"learning_rate": 0.05}}
    if any("tokenizer" in each for each in encoder.inputs.values()):
        settings[f"{encoder.name}.words"] = {"frozen": True}
    yield f"\ntrain:\n  epochs: {8 if rows < 2_000 else 3}\n  batch_size: 32  # if memory is short, add `accumulate: 4`"
    yield from entries({"start_from": {"weights": encoder.path(encoder.weights), "only": inside}})
    yield "  optimizer: {name: adamw, learning_rate: 1e-3, clip_norm: 1}"
    yield "  schedule: {name: linear, warmup: 20}"
    yield from entries({"weights": settings}, "The encoder learns more slowly. Also: `frozen: true`, or `lora: 8`.")
    yield "  keep: best"
