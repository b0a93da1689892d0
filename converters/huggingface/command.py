"""`pipeline convert --from huggingface`."""

from pathlib import Path
from typing import Annotated

import typer

from converters.core import destination
from converters.core.conversion import Conversion, converting
from converters.core.notes import ConversionError, Notes
from converters.huggingface.checkpoint import Checkpoint
from converters.huggingface.draft import ModelDraft
from converters.huggingface.sentences import SentenceModules
from converters.huggingface.text import TEXT_ARCHITECTURES, convert_text_model
from converters.huggingface.vision import convert_resnet, convert_vit
from pipeline.compiler.checker import check
from pipeline.compiler.spec import parse_spec
from pipeline.store.files import write_text
from pipeline.store.weights import weights_for
from pipeline.syntax.diagnostics import Diagnostic, PipelineError
from pipeline.syntax.writer import dump

_IMAGE_ARCHITECTURES = {"resnet": convert_resnet, "vit": convert_vit}
_MAX_LISTED = 8


def convert(
    model: Annotated[
        str, typer.Argument(metavar="NAME_OR_FOLDER", help="A model on the hub, or a checkpoint's folder.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for the spec and its weights.")],
    pairs: Annotated[bool, typer.Option("--pairs", help="Read `text` and `text_pair`, as a reranker does.")] = False,
) -> None:
    """Turn a pretrained BERT, DistilBERT, RoBERTa, XLM-R, MPNet, ResNet or ViT into a spec."""
    with converting(out, inputs=[path for path in Path(model).glob("*") if path.is_file()]) as conversion:
        _write_converted(model, conversion, pairs)


def convert_for_init(model: str, out: Path) -> None:
    """Convert a model for `pipeline init --pretrained`, without printing anything."""
    try:
        with destination.staging(out) as stage:
            _write_converted(model, Conversion(stage, Notes()), pairs=False)
            destination.publish(stage, out, inputs=[])
    except ConversionError as error:
        raise PipelineError(Diagnostic(error.note.message, notes=error.note.hints)) from None


def _write_converted(model: str, conversion: Conversion, pairs: bool) -> None:
    draft = _draft(Checkpoint.open(model), pairs)
    _require_fitting_weights(draft)
    if unused := draft.tensors.left_over():
        listed = ", ".join(unused[:_MAX_LISTED]) + (" and more" if unused[_MAX_LISTED:] else "")
        message = f"`{draft.last}` does not need these parts of the checkpoint, so they are left out: {listed}"
        conversion.notes.inform(message)
    for name, text in draft.files.items():
        write_text(conversion.stage / name, text)
    conversion.write(draft.spec(), draft.weights, f"Converted from {model}. Its licence applies to the weights.")


def _draft(checkpoint: Checkpoint, pairs: bool) -> ModelDraft:
    sentences = SentenceModules.of(checkpoint)
    checkpoint = sentences.encoder if sentences else checkpoint
    config = checkpoint.json("config.json")
    kind = str(config.get("model_type") or config.get("architecture") or "unnamed")
    if kind in TEXT_ARCHITECTURES and "model_type" in config:
        return convert_text_model(checkpoint, config, sentences, pairs)
    if kind not in _IMAGE_ARCHITECTURES or sentences:
        hint = f"It has, as transformers saves them: {', '.join([*TEXT_ARCHITECTURES, *_IMAGE_ARCHITECTURES])}."
        raise ConversionError(f"the converter lacks the architecture `{kind}`", hint)
    if pairs:
        raise ConversionError(f"`{kind}` reads images, and `--pairs` is for texts", "Leave it out.")
    return _IMAGE_ARCHITECTURES[kind](checkpoint, config)


def _require_fitting_weights(draft: ModelDraft) -> None:
    try:
        weights_for(check(parse_spec(dump(draft.spec()))), draft.weights, Path("the checkpoint"))
    except PipelineError as error:
        first = error.diagnostics[0]
        raise ConversionError(f"the checkpoint's files do not agree: {first.message}", *first.notes) from None
