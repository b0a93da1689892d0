"""A checkpoint's tokenizer as one `tokenizer.json` that needs no other file.

transformers takes only the vocabulary from the checkpoint's own. The rest follows from the tokenizer's class and
from tokenizer_config.json, and old checkpoints have no tokenizer.json at all.
"""

import json
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import AliasChoices, Field
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors

from converters.core.notes import ConversionError
from converters.huggingface.checkpoint import Checkpoint, CheckpointSettings
from converters.huggingface.sentences import SentenceModules

TOKENIZER_FILE = "tokenizer.json"
_BERT_TOKENS = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_ROBERTA_TOKENS = {"unk": "<unk>", "sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"}
_ROBERTA_TOKENS |= {"bos": "<s>", "eos": "</s>"}
# The default special tokens of each class that is known.
_CLASSES = {
    "BertTokenizer": _BERT_TOKENS,
    "DistilBertTokenizer": _BERT_TOKENS,
    "MPNetTokenizer": _ROBERTA_TOKENS | {"unk": "[UNK]"},
    "RobertaTokenizer": _ROBERTA_TOKENS,
    "XLMRobertaTokenizer": _ROBERTA_TOKENS,
    "PreTrainedTokenizer": {},
    "TokenizersBackend": {},
}
_WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer", "MPNetTokenizer")
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class TokenizerConfig(CheckpointSettings):
    tokenizer_class: str | None = None
    model_max_length: float | None = Field(None, validation_alias=AliasChoices("model_max_length", "max_len"))
    model_input_names: list[str] | None = None
    truncation_side: Literal["left", "right"] | None = None
    do_lower_case: bool = True
    tokenize_chinese_chars: bool = True
    strip_accents: bool | None = None
    add_prefix_space: bool | None = None
    added_tokens_decoder: dict[int, dict[str, Any]] | None = None
    split_special_tokens: Literal[False] = False
    auto_map: None = None  # the checkpoint's own code


@dataclass(frozen=True)
class ConvertedTokenizer:
    text: str  # of the file
    size: int
    max_length: int | None
    gives_segments: bool  # whether the model is told which text of a pair each token is from


def load_tokenizer(checkpoint: Checkpoint, default_class: str, sentences: SentenceModules | None) -> ConvertedTokenizer:
    written = checkpoint.json("tokenizer_config.json", {})
    config = TokenizerConfig.read(written, "tokenizer_config.json")
    kind = (config.tokenizer_class or default_class).removesuffix("Fast")
    if kind not in _CLASSES:
        raise ConversionError(f"the converter lacks the tokenizer class `{kind}`", f"It has {', '.join(_CLASSES)}.")
    if config.added_tokens_decoder is None:
        written |= checkpoint.json("special_tokens_map.json", {})
    named = {role: written.get(f"{role}_token") or _CLASSES[kind].get(role) for role in _ROBERTA_TOKENS}
    special = {role: _token(each) for role, each in named.items() if each}

    tokenizer = _stored_tokenizer(checkpoint, kind, special)
    extra = written.get("extra_special_tokens") or written.get("additional_special_tokens") or []
    _add_tokens(tokenizer, checkpoint, config, [*special.values(), *map(_token, extra if type(extra) is list else [])])
    _set_steps_of_class(tokenizer, kind, config, {role: token.content for role, token in special.items()})
    if sentences and sentences.settings.do_lower_case:
        steps = [tokenizer.normalizer] if tokenizer.normalizer else []
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *steps])

    max_length = (sentences and sentences.settings.max_seq_length) or config.model_max_length
    max_length = int(min(max_length, 2**31)) if max_length else None
    side = config.truncation_side or (tokenizer.truncation or {}).get("direction")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if side == "left":  # the spec's `max_length` replaces this one
        tokenizer.enable_truncation(max_length or 2**31, direction=side)
    names = config.model_input_names
    gives_segments = kind == "BertTokenizer" if names is None else "token_type_ids" in names
    return ConvertedTokenizer(tokenizer.to_str(), max(tokenizer.get_vocab().values()) + 1, max_length, gives_segments)


def _token(written: str | dict[str, Any]) -> AddedToken:
    """A token as these files write one: its text alone, which makes it special, or a mapping with its flags."""
    if isinstance(written, str):
        return AddedToken(written, special=True, normalized=False)
    return AddedToken(written["content"], **{"special": True} | {k: written[k] for k in _TOKEN_FLAGS if k in written})


def _stored_tokenizer(checkpoint: Checkpoint, kind: str, special: dict[str, AddedToken]) -> Tokenizer:
    try:
        if path := checkpoint.find(TOKENIZER_FILE):
            return Tokenizer.from_str(path.read_text("utf-8-sig"))
        if kind in _WORDPIECE_CLASSES:
            lines = checkpoint.require("vocab.txt").read_text("utf-8-sig").removesuffix("\n").split("\n")
            vocabulary = {piece: id for id, piece in enumerate(lines)}
            return Tokenizer(models.WordPiece(vocabulary, unk_token=special["unk"].content))
        if kind == "RobertaTokenizer":
            files = (str(checkpoint.require(name)) for name in ("vocab.json", "merges.txt"))
            return Tokenizer(models.BPE.from_file(*files))
    except ConversionError:
        raise
    except Exception as error:  # the library raises no narrower class
        raise ConversionError(f"cannot read the tokenizer of {checkpoint.source}: {error}") from None
    fix = "Load its tokenizer with transformers; `save_pretrained` then writes that file."
    raise ConversionError(f"{checkpoint.source} has no {TOKENIZER_FILE}", fix)


def _add_tokens(
    tokenizer: Tokenizer, checkpoint: Checkpoint, config: TokenizerConfig, special: list[AddedToken]
) -> None:
    """Add the tokens that only the other files name, in the order of their ids."""
    by_id = {id: _token(each) for id, each in (config.added_tokens_decoder or {}).items()}
    if config.added_tokens_decoder is None:
        known = {token.content: token for token in special}
        listed = checkpoint.json("added_tokens.json", {})
        by_id = {id: known.get(text) or AddedToken(text, normalized=True) for text, id in listed.items()}
        by_id |= tokenizer.get_added_tokens_decoder()
    tokenizer.add_tokens([token for _, token in sorted(by_id.items())])
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    tokenizer.add_tokens([token for token in special if token.content not in added])


def _set_steps_of_class(tokenizer: Tokenizer, kind: str, config: TokenizerConfig, special: dict[str, str]) -> None:
    """Set the normalizer, the pre-tokenizer and the special tokens around a text. A general class keeps the file's."""
    if not _CLASSES[kind]:
        return
    if kind in _WORDPIECE_CLASSES:
        tokenizer.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=config.tokenize_chinese_chars,
            strip_accents=config.strip_accents,
            lowercase=config.do_lower_case,
        )
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    elif kind == "RobertaTokenizer":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(config.add_prefix_space))
    else:
        normalizer = tokenizer.normalizer
        if isinstance(normalizer, normalizers.Sequence):
            kinds = [step["type"] for step in json.loads(normalizer.__getstate__())["normalizers"]]
            tokenizer.normalizer = normalizer[kinds.index("Precompiled")] if "Precompiled" in kinds else None
        marks = pre_tokenizers.Metaspace(prepend_scheme="never" if config.add_prefix_space is False else "always")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), marks])
    ids = {token.content: id for id, token in tokenizer.get_added_tokens_decoder().items()}
    sep, cls = ((special[role], ids[special[role]]) for role in ("sep", "cls"))
    is_bert = _CLASSES[kind] is _BERT_TOKENS
    tokenizer.post_processor = (processors.BertProcessing if is_bert else processors.RobertaProcessing)(sep, cls)
