"""Inputs of subword ids, from a pretrained model's `tokenizer.json`."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.compiler.schema.inputs import Subwords
from pipeline.data.batch import offsets_of
from pipeline.data.columns import Column
from pipeline.data.encoders.base import Encoder
from pipeline.data.encoders.ops import NUMPY, EncoderOps
from pipeline.data.encoders.wordpiece import WordPiece
from pipeline.data.errors import file_error
from pipeline.ir.values import Value

if TYPE_CHECKING:
    from tokenizers import Tokenizer


def read_tokenizer(path: Path) -> str:
    """The text of a `tokenizer.json`, as the library writes it."""
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_str(path.read_text("utf-8-sig")).to_str()
    except Exception as error:  # the library raises no narrower class
        fix = "`pipeline convert` writes one beside the spec of a pretrained model."
        raise file_error(path, f"the file is not a `tokenizer.json`: {error}", fix) from None


class SubwordIds(Encoder):
    """Tokenizes a text or a pair: with the `tokenizers` library, or with `WordPiece` in an exported graph."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.columns_as("text", optional=True)

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from tokenizers import Tokenizer

        assert self.fitted.tokenizer
        tokenizer = Tokenizer.from_str(self.fitted.tokenizer)
        tokenizer.no_padding()
        stored = tokenizer.truncation or {}
        if max_length := self.declared.max_length or stored.get("max_length"):
            tokenizer.enable_truncation(max_length, direction=stored.get("direction", "right"))
        return tokenizer

    @cached_property
    def wordpiece(self) -> WordPiece | None:
        return WordPiece.of(self.tokenizer)

    @property
    def in_graph(self) -> bool:
        return self.wordpiece is not None

    @property
    def _gives_segments(self) -> bool:
        return isinstance(self.declared.tokenizer, Subwords) and self.declared.tokenizer.gives == "segments"

    @property
    def special_count(self) -> int:
        """How many special tokens it adds to each row."""
        return self.tokenizer.num_special_tokens_to_add(len(self.columns) == 2)

    @cached_property
    def size(self) -> int:
        """The number of ids, or the declared size: an embedding may have more rows than its tokenizer has ids."""
        if self._gives_segments:
            largest = max(self.tokenizer.encode("a", "a" if self.columns[1:] else None).type_ids, default=0)
        else:
            largest = max(self.tokenizer.get_vocab().values(), default=0)
        return max(largest + 1, self.declared.width)

    def count_unknown(self, value: Value) -> list[tuple[int, int]]:
        unknown = getattr(self.tokenizer.model, "unk_token", None)
        if unknown is None or self._gives_segments:
            return []
        count = np.count_nonzero(value.data == self.tokenizer.token_to_id(unknown))
        return [(int(count), len(value.data))]

    def encode(self, ops: EncoderOps, raw: Sequence[Value]) -> Value:
        if ops is NUMPY:
            ids, lengths = self._by_library(raw)
        else:
            assert self.wordpiece
            ids, lengths = self.wordpiece.encode(ops, raw, self._gives_segments)
        return Value(self.type, ids, (*raw[0].lengths, lengths))

    def _by_library(self, raw: Sequence[Value]) -> tuple[np.ndarray, np.ndarray]:
        texts = [_texts(column) for column in raw]
        encodings = self.tokenizer.encode_batch_fast(list(zip(*texts, strict=True)) if texts[1:] else texts[0])
        rows = [each.type_ids if self._gives_segments else each.ids for each in encodings]
        return np.fromiter(itertools.chain.from_iterable(rows), np.int64), np.fromiter(map(len, rows), np.int64)


def _texts(column: Value) -> list[str]:
    octets, bounds = column.data.tobytes(), offsets_of(np.asarray(column.counts)).tolist()
    return [octets[start:stop].decode(errors="replace") for start, stop in itertools.pairwise(bounds)]
