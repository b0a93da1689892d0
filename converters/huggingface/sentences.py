"""The modules that sentence-transformers puts after an encoder: pooling, dense layers and normalising."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from converters.core.notes import ConversionError
from converters.huggingface.checkpoint import Checkpoint, CheckpointSettings
from converters.huggingface.draft import ModelDraft
from pipeline.ir.options import Size, listed

# For each of its modes, in the order in which it joins them: the key of older files, and the `how` of `pool`.
_POOLING = {
    "cls": ("pooling_mode_cls_token", "first"),
    "max": ("pooling_mode_max_tokens", "max"),
    "mean": ("pooling_mode_mean_tokens", "mean"),
    "mean_sqrt_len_tokens": ("pooling_mode_mean_sqrt_len_tokens", "sqrt"),
    "lasttoken": ("pooling_mode_lasttoken", "last"),
}
_Empty = Annotated[dict[str, Any], Field(max_length=0)] | None


class _ModuleEntry(CheckpointSettings):
    path: str
    type: str

    @property
    def kind(self) -> str:
        return self.type.rpartition(".")[2] if self.type.startswith("sentence_transformers.") else self.type


class _ModelSettings(CheckpointSettings):
    default_prompt_name: None = None
    truncate_dim: None = None


class _TransformerSettings(CheckpointSettings):
    max_seq_length: Size | None = None
    do_lower_case: bool = False
    transformer_task: Literal["feature-extraction", "sequence-classification"] = "feature-extraction"
    processing_kwargs: _Empty = None
    query_length: None = None
    document_length: None = None


class _PoolingSettings(CheckpointSettings):
    pooling_mode: Annotated[
        list[Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "lasttoken"]], BeforeValidator(listed)
    ] = []
    pooling_mode_weightedmean_tokens: Literal[False] = False


class _HeadSettings(CheckpointSettings):
    """The config of a `Dense` or `Normalize` module."""

    activation_function: Annotated[
        Literal["identity", "tanh", "relu", "gelu", "sigmoid", "silu"],
        BeforeValidator(lambda name: str(name).rpartition(".")[2].lower()),
    ] = "tanh"
    use_residual: Literal[False] = False
    module_input_name: Literal["sentence_embedding"] = "sentence_embedding"
    module_output_name: Literal["sentence_embedding"] | None = None


@dataclass(frozen=True)
class SentenceModules:
    encoder: Checkpoint
    settings: _TransformerSettings
    after: list[_ModuleEntry]

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "SentenceModules | None":
        """Read modules.json. None for a checkpoint that sentence-transformers did not write."""
        modules = [_ModuleEntry.read(each, "modules.json") for each in checkpoint.json("modules.json", [])]
        if not modules:
            return None
        for index, module in enumerate(modules):
            allowed = {0: ["Transformer"], 1: ["Pooling"]}.get(index, ["Dense", "Normalize"])
            if module.kind not in allowed:
                message = f"the converter lacks the module `{module.kind}` at this place of modules.json"
                fix = "It has a Transformer, then a Pooling, and then any of Dense and Normalize."
                raise ConversionError(message, fix)
        name = "config_sentence_transformers.json"
        _ModelSettings.read(checkpoint.json(name, {}), name)
        encoder, name = checkpoint.within(modules[0].path), "sentence_bert_config.json"
        return cls(encoder, _TransformerSettings.read(encoder.json(name, {}), name), modules[1:])

    @property
    def embeds(self) -> bool:
        """Whether it is an embedding model. A cross-encoder has no module after its transformer."""
        return bool(self.after)

    def append_to(self, draft: ModelDraft) -> None:
        """Add the modules as layers. The last is called `embedding`."""
        for index, module in enumerate(self.after, 1):
            name = "embedding" if index == len(self.after) else f"{module.kind.lower()}_{index}"
            folder, file = self.encoder.within(module.path), f"{module.path}/config.json"
            if module.kind == "Pooling":
                _append_pooling(draft, name if name == "embedding" else "pooled", folder.json("config.json"), file)
                continue
            settings = _HeadSettings.read(folder.json("config.json", {}), file)
            if module.kind == "Normalize":
                draft.append(name, "normalize")
            else:
                draft.tensors.left |= {f"{name}.{key}": each for key, each in folder.tensors().left.items()}
                draft.append_linear(name, f"{name}.linear", act=settings.activation_function)


def _append_pooling(draft: ModelDraft, name: str, written: dict[str, Any], file: str) -> None:
    modes: list[str] = [*_PoolingSettings.read(written, file).pooling_mode]
    modes = modes or [mode for mode, (key, _) in _POOLING.items() if written.get(key)] or ["mean"]
    states, ways = draft.last, [_POOLING[mode][1] for mode in modes]
    for how in ways:
        draft.append(how if ways[1:] else name, "pool", input=states, how=how)
    if ways[1:]:
        draft.append(name, "concat", input=ways)
