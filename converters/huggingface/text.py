"""BERT and its relatives: DistilBERT, RoBERTa, XLM-R and MPNet."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import AliasChoices, Field, NonNegativeInt

from converters.core.notes import ConversionError
from converters.huggingface.checkpoint import Checkpoint
from converters.huggingface.draft import ActivationName, ModelConfig, ModelDraft, layer, result, stack
from converters.huggingface.sentences import SentenceModules
from converters.huggingface.tokenizer import TOKENIZER_FILE, load_tokenizer
from pipeline.ir.options import Fraction, Positive, Size

MPNET_BUCKETS = 32  # transformers uses this many, however large the config makes the table
_SEGMENT_TABLE = "embeddings.token_type_embeddings.weight"


def _either(default: Any, *keys: str) -> Any:
    return Field(default, validation_alias=AliasChoices(*keys))


class TextConfig(ModelConfig):
    """The config.json of a text model. Where a key has two names, the second is DistilBERT's."""

    hidden_size: Size = _either(768, "hidden_size", "dim")
    intermediate_size: Size = _either(3072, "intermediate_size", "hidden_dim")
    num_attention_heads: Size = _either(12, "num_attention_heads", "n_heads")
    num_hidden_layers: Size = _either(12, "num_hidden_layers", "n_layers")
    hidden_act: ActivationName = _either("gelu", "hidden_act", "activation")
    hidden_dropout_prob: Fraction = _either(0.1, "hidden_dropout_prob", "dropout")
    attention_probs_dropout_prob: Fraction = _either(0.1, "attention_probs_dropout_prob", "attention_dropout")
    classifier_dropout: Fraction | None = _either(None, "classifier_dropout", "seq_classif_dropout")
    layer_norm_eps: Positive = 1e-12
    pad_token_id: NonNegativeInt | None = 1
    tokenizer_class: str | None = None
    position_embedding_type: Literal["absolute"] | None = None
    is_decoder: Literal[False] = False
    add_cross_attention: Literal[False] = False
    pruned_heads: dict[str, None] | None = None


@dataclass(frozen=True)
class TextArchitecture:
    """What differs between the relatives of BERT, which is mostly the names of their modules."""

    name: str  # of the block, and of the encoder within a checkpoint that has a head
    tokenizer_class: str
    layers: str = "encoder.layer"
    projections: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    attention_output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    wide: str = "intermediate.dense"
    narrow: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    head: tuple[str, str] = ("pooler.dense", "classifier")  # of a sequence classifier
    head_act: str = "tanh"
    has_segments: bool = True
    counts_from_padding: bool = False
    has_relative_bias: bool = False


_ROBERTA = TextArchitecture(
    "roberta", "RobertaTokenizer", head=("classifier.dense", "classifier.out_proj"), counts_from_padding=True
)
TEXT_ARCHITECTURES = {
    "bert": TextArchitecture("bert", "BertTokenizer"),
    "distilbert": TextArchitecture(
        "distilbert",
        "DistilBertTokenizer",
        layers="transformer.layer",
        projections=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        attention_output="attention.out_lin",
        attention_norm="sa_layer_norm",
        wide="ffn.lin1",
        narrow="ffn.lin2",
        output_norm="output_layer_norm",
        head=("pre_classifier", "classifier"),
        head_act="relu",
        has_segments=False,
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, tokenizer_class="XLMRobertaTokenizer"),
    "mpnet": replace(
        _ROBERTA,
        name="mpnet",
        tokenizer_class="MPNetTokenizer",
        projections=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        attention_output="attention.attn.o",
        attention_norm="attention.LayerNorm",
        has_segments=False,
        has_relative_bias=True,
    ),
}


def convert_text_model(
    checkpoint: Checkpoint, written: dict[str, Any], sentences: SentenceModules | None, pairs: bool
) -> ModelDraft:
    """Convert the encoder, its tokenizer and its head. `written` is the content of config.json."""
    config = TextConfig.read(written, "config.json")
    architecture = TEXT_ARCHITECTURES[config.model_type]
    if pairs and sentences and sentences.embeds:
        raise ConversionError("a sentence embedding model reads one text at a time", "Leave `--pairs` out.")
    tokenizer = load_tokenizer(checkpoint, config.tokenizer_class or architecture.tokenizer_class, sentences)
    draft = ModelDraft(checkpoint.tensors(f"{architecture.name}."), files={TOKENIZER_FILE: tokenizer.text})
    segment_count = len(draft.tensors.left.get(_SEGMENT_TABLE, ()))
    has_segments = pairs and architecture.has_segments and tokenizer.gives_segments and segment_count > 1
    encoder = _TextEncoder(draft, config, architecture, has_segments)
    encoder.add_blocks()
    encoder.add_inputs(tokenizer.size, tokenizer.max_length, pairs)
    if sentences and sentences.embeds:
        sentences.append_to(draft)
    else:
        encoder.add_head()
    return draft


class _TextEncoder:
    """Writes the blocks `NAME` and `NAME_layer`, their use `NAME`, and what goes before and after it."""

    def __init__(self, draft: ModelDraft, config: TextConfig, architecture: TextArchitecture, segments: bool) -> None:
        self.draft, self.config, self.architecture, self.has_segments = draft, config, architecture, segments
        self.name = architecture.name
        self.padding_id = None
        if architecture.counts_from_padding:
            self.padding_id = 1 if architecture.has_relative_bias else config.pad_token_id

    def add_blocks(self) -> None:
        config, draft = self.config, self.draft
        layers = self._embeddings()
        relative_bias = "$(name).relative_bias" if self.architecture.has_relative_bias else None
        dropouts = {"dropout": config.hidden_dropout_prob, "attention_dropout": config.attention_probs_dropout_prob}
        passed_on = {key: f"${key}" for key in dropouts}
        draft.blocks[f"{self.name}_layer"] = {
            "args": dict.fromkeys(["input", *dropouts, *(["relative_bias"] if relative_bias else [])]),
            "layers": self._layer(),
        }
        depth = config.num_hidden_layers
        layers["stack"] = stack(f"{self.name}_layer", 1, depth, relative_bias=relative_bias, **passed_on)
        layers["states"] = result(f"layer_{depth}")
        inputs = ["input", "segments"] if self.has_segments else ["input"]
        draft.blocks[self.name] = {"args": dict.fromkeys(inputs) | dropouts, "layers": layers}
        for index in range(depth):
            self._take_layer(f"{self.name}.layer_{index + 1}", f"{self.architecture.layers}.{index}")
        if relative_bias:
            table = draft.tensors.take("encoder.relative_attention_bias.weight")
            draft.weights[f"{self.name}.relative_bias"] = table[:MPNET_BUCKETS]

    def _embeddings(self) -> dict[str, Any]:
        tensors, weights, name, size = self.draft.tensors, self.draft.weights, self.name, self.config.hidden_size
        weights[f"{name}.words.weight"] = tensors.take("embeddings.word_embeddings.weight")
        positions = tensors.take("embeddings.position_embeddings.weight")
        layers = {"words": layer("embedding", "$input", size=size)}
        if self.has_segments:
            weights[f"{name}.segments.weight"] = tensors.take(_SEGMENT_TABLE)
            layers["segments"] = layer("embedding", "$segments", size=size)
            layers["tokens"] = layer("add", ["words", "segments"])
        elif self.architecture.has_segments:  # every token is of the first, whose vector joins the positions'
            positions = positions + tensors.take(_SEGMENT_TABLE)[0]
        weights[f"{name}.positions.weight"] = positions
        weights |= tensors.norm(f"{name}.layer_0", "embeddings.LayerNorm")
        counting = {} if self.padding_id is None else {"ids": "$input", "padding_id": self.padding_id}
        layers["positions"] = layer("position_embedding", [*layers][-1], positions=len(positions), **counting)
        layers["layer_0"] = layer("layer_norm", "positions", epsilon=self.config.layer_norm_eps, dropout="$dropout")
        return layers

    def _layer(self) -> dict[str, Any]:
        config = self.config
        attention = {"heads": config.num_attention_heads, "attention_dropout": "$attention_dropout"}
        if self.name != "distilbert":
            attention["dropout"] = "$dropout"
        if self.architecture.has_relative_bias:
            attention |= {"relative_buckets": MPNET_BUCKETS, "relative_bias": "$relative_bias"}
        return {
            "attention": layer("self_attention", "$input", **attention),
            "attended": layer("add", ["$input", "attention"]),
            "norm": layer("layer_norm", "attended", epsilon=config.layer_norm_eps),
            "wide": layer("fc", "norm", size=config.intermediate_size, act=config.hidden_act),
            "narrow": layer("fc", "wide", size=config.hidden_size, dropout="$dropout"),
            "sum": layer("add", ["norm", "narrow"]),
            "result": layer("layer_norm", "sum", epsilon=config.layer_norm_eps),
        }

    def _take_layer(self, name: str, source: str) -> None:
        tensors, weights, modules = self.draft.tensors, self.draft.weights, self.architecture
        weights |= tensors.linear(f"{name}.attention", *(f"{source}.{each}" for each in modules.projections))
        weights |= tensors.linear(f"{name}.attention", f"{source}.{modules.attention_output}", role="output_")
        weights |= tensors.norm(f"{name}.norm", f"{source}.{modules.attention_norm}")
        weights |= tensors.linear(f"{name}.wide", f"{source}.{modules.wide}")
        weights |= tensors.linear(f"{name}.narrow", f"{source}.{modules.narrow}")
        weights |= tensors.norm(name, f"{source}.{modules.output_norm}")

    def add_inputs(self, tokens: int, max_length: int | None, pairs: bool) -> None:
        draft, name = self.draft, self.name
        rows = len(draft.weights[f"{name}.words.weight"])
        if tokens > rows:
            raise ConversionError(f"the tokenizer has {tokens:,} ids, but the model has vectors for only {rows:,}")
        positions = len(draft.weights[f"{name}.positions.weight"])
        if self.padding_id is not None:
            positions -= self.padding_id + 1
        reading: dict[str, Any] = {"from": ["text", "text_pair"]} if pairs else {}
        reading |= {"tokenizer": TOKENIZER_FILE, "max_length": min(max_length or positions, positions)}
        draft.inputs["text"] = {"type": "ids", "size": rows, "sequence": True, **reading}
        if self.has_segments:
            size = len(draft.weights[f"{name}.segments.weight"])
            tokenizer = {"file": TOKENIZER_FILE, "gives": "segments"}
            draft.inputs["segments"] = draft.inputs["text"] | {"size": size, "tokenizer": tokenizer}
        draft.append(name, name, input="text", segments="segments" if self.has_segments else None)

    def add_head(self) -> None:
        draft, config = self.draft, self.config
        dropout = config.hidden_dropout_prob if config.classifier_dropout is None else config.classifier_dropout
        if config.is_for("SequenceClassification"):
            hidden, classifier = self.architecture.head
            draft.append("first", "pool", how="first")
            draft.append_linear("pooled", hidden, act=self.architecture.head_act, dropout=dropout or None)
            draft.append_classifier(classifier, config)
        elif config.is_for("TokenClassification"):
            draft.append("states", "dropout", rate=dropout)
            draft.append_classifier("classifier", config)
        else:
            draft.append("states", "activation", act="identity")
