"""BERT's tokenizer in standard ONNX operators, from UTF-8 bytes to ids.

Its tables are made by asking the `tokenizers` library about each character, so both have the same Unicode version.
"""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pipeline.data.encoders.characters import ADDED, PUNCTUATION, SPACE, character_kinds, replacements
from pipeline.data.encoders.ops import EncoderOps
from pipeline.data.encoders.text import Tokens, bincount, decoded, masked_select
from pipeline.ir.ops.control import Iteration
from pipeline.ir.segments import interleave, positions, previous, repeat_rows
from pipeline.ir.values import Tensor, Value

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_BY_CHARACTER = {"BertNormalizer", "Lowercase", "NFD", "StripAccents"}  # normalizers that need no context
_CODES = 2**32  # more than any character code, those of added tokens included
_MOST_DOUBLINGS = 40


class Trie:
    """Lists of words, for finding the longest match at each position of a text. List `i` has the root `i + 1`."""

    def __init__(self, *vocabularies: Mapping[str, int]) -> None:
        self.edges: dict[int, int] = {}  # from `node * _CODES + character` to a node; node 0 is the dead end
        self.ids = [-1] * (1 + len(vocabularies))  # for each node, of the word that ends there
        self.depth = max((len(word) for each in vocabularies for word in each), default=1)
        for root, vocabulary in enumerate(vocabularies, 1):
            for word, id in sorted(vocabulary.items()):
                node = root
                for character in word:
                    node = self.edges.setdefault(node * _CODES + ord(character), len(self.ids))
                    if node == len(self.ids):
                        self.ids.append(-1)
                self.ids[node] = id

    def greedy_matches(self, ops: EncoderOps, text: Tokens, roots: Tensor) -> tuple[Tensor, Tensor]:
        """Read each run of `text` from the left, taking the longest word, or else one character.

        `roots` has the list to search at each position. Gives the positions at which a step starts, and the id of
        the word that it takes, or -1.
        """
        count, place = ops.size(text.codes), positions(ops, text.lengths)
        here, room = ops.arange(count), repeat_rows(ops, text.lengths, text.lengths) - place
        codes, ids = ops.pad(text.codes, 0, self.depth), ops.constant(self.ids, "int")

        def extend(offset: Tensor, state: Sequence[Tensor]) -> Iteration:
            node, best, length = state
            node = ops.translate(node * _CODES + ops.gather(codes, here + offset), self.edges, 0)
            node = ops.where(room > offset, node, 0)
            word = ops.gather(ids, node)
            state = node, ops.where(word >= 0, word, best), ops.where(word >= 0, offset + 1, length)
            return Iteration(state, again=ops.reduce("sum", node, 0) > 0)

        start = roots, ops.full([count], -1, "int"), ops.full([count], 1, "int")
        (_, best, length), _ = ops.while_loop(self.depth, extend, start)
        firsts = ops.nonzero(_reachable(ops, ops.equal(place, 0), ops.minimum(here + length, count - 1), room > length))
        return firsts, ops.gather(best, firsts)


def _reachable(ops: EncoderOps, starts: Tensor, targets: Tensor, jumps: Tensor) -> Tensor:
    """Which positions are reached from `starts`, where each that `jumps` leads to its target. By pointer doubling."""
    count = ops.size(targets)

    def double(_: Tensor, state: Sequence[Tensor]) -> Iteration:
        reached, target = state
        more = ops.minimum(reached + ops.scatter_add(reached, target, count), 1)
        return Iteration([more, ops.gather(target, target)], again=ops.reduce("sum", more - reached, 0) > 0)

    first = ops.cast(starts, "int"), ops.where(jumps, targets, ops.arange(count))
    (reached, _), _ = ops.while_loop(_MOST_DOUBLINGS, double, first)
    return reached > 0


@dataclass(frozen=True)
class WordPiece:
    """A WordPiece tokenizer that can be emitted as ONNX nodes."""

    tokenizer: "Tokenizer"
    settings: Mapping[str, Any]  # its JSON

    @classmethod
    def of(cls, tokenizer: "Tokenizer") -> "WordPiece | None":
        """None unless the graph would give the library's ids for every text."""
        if type(tokenizer.model).__name__ != "WordPiece":
            return None
        settings = json.loads(tokenizer.to_str())
        normalizer = settings["normalizer"] or {"normalizers": []}
        is_standard = (
            all(step["type"] in _BY_CHARACTER for step in normalizer.get("normalizers", [normalizer]))
            and settings["pre_tokenizer"] == {"type": "BertPreTokenizer"}
            and not any(map(_depends_on_neighbours, settings["added_tokens"]))
        )
        found = cls(tokenizer, settings)
        return found if is_standard and not found._reorders_marks() else None

    def _normalized(self, text: str) -> str:
        return self.tokenizer.normalizer.normalize_str(text) if self.tokenizer.normalizer else text

    def _reorders_marks(self) -> bool:
        """NFD sorts neighbouring combining marks. That shows only if the vocabulary has marks that survive it."""
        marks = [each for each in set("".join(self.settings["model"]["vocab"])) if unicodedata.combining(each)]
        marks.sort(key=unicodedata.combining, reverse=True)
        return self._normalized("".join(marks)) != "".join(map(self._normalized, marks))

    def encode(self, ops: EncoderOps, texts: Sequence[Value], segments: bool) -> tuple[Tensor, Tensor]:
        """The ids, or the segment ids, of one text or of a pair, with special tokens; and their count in each row."""
        cut = self._truncated(ops, [self._pieces(ops, text) for text in texts])
        ones = ops.full([ops.size(cut[0].lengths)], 1, "int")
        example = self.tokenizer.encode("a", "a" if texts[1:] else None)  # shows where the special tokens go
        parts, placed = [], set[int]()
        for id, segment, source in zip(example.ids, example.type_ids, example.sequence_ids, strict=True):
            if source is None:
                parts.append(Tokens(ones * (segment if segments else id), ones))
            elif source not in placed:
                placed.add(source)
                ids, lengths = cut[source].codes, cut[source].lengths
                parts.append(Tokens(ops.full([ops.size(ids)], segment, "int") if segments else ids, lengths))
        order, lengths = interleave(ops, [part.lengths for part in parts])
        return ops.gather(ops.concat([part.codes for part in parts]), order), lengths

    def _pieces(self, ops: EncoderOps, column: Value) -> Tokens:
        """The ids of each row's text."""
        added = self.settings["added_tokens"]
        as_written = {each["content"]: each["id"] for each in added if not each["normalized"]}
        normalized = {self._normalized(each["content"]): each["id"] for each in added if each["normalized"]}
        text = _with_added_tokens(ops, decoded(ops, column), as_written)
        if self.settings["normalizer"]:
            text = replacements(json.dumps(self.settings["normalizer"])).apply(ops, text)
        words, rows = _words(ops, _with_added_tokens(ops, text, normalized))
        ids, word = self._cut_words(ops, words)
        return Tokens(ids, bincount(ops, ops.gather(rows, word), ops.size(text.lengths)))

    @cached_property
    def _vocabulary(self) -> Trie:
        """The pieces that start a word, and those that continue one."""
        pieces, prefix = self.settings["model"]["vocab"], self.settings["model"]["continuing_subword_prefix"]
        return Trie(pieces, {piece[len(prefix) :]: id for piece, id in pieces.items() if piece.startswith(prefix)})

    def _cut_words(self, ops: EncoderOps, words: Tokens) -> tuple[Tensor, Tensor]:
        """The ids of the pieces, and the word of each. A word that is too long, or has a gap, is one unknown token."""
        model, continues = self.settings["model"], positions(ops, words.lengths) > 0
        firsts, ids = self._vocabulary.greedy_matches(ops, words, ops.cast(continues, "int") + 1)
        codes, word = ops.gather(words.codes, firsts), ops.gather(ops.segment_ids(words.lengths), firsts)
        ids = ops.where(codes >= ADDED, codes - ADDED, ids)
        gaps = ops.scatter_add(ops.cast(ids < 0, "int"), word, ops.size(words.lengths))
        is_unknown = ops.gather((gaps > 0) | (words.lengths > model["max_input_chars_per_word"]), word)
        kept = ops.nonzero(~(is_unknown & ops.gather(continues, firsts)))
        ids = ops.where(is_unknown, model["vocab"][model["unk_token"]], ids)
        return ops.gather(ids, kept), ops.gather(word, kept)

    def _truncated(self, ops: EncoderOps, texts: list[Tokens]) -> list[Tokens]:
        """Truncate to `max_length`. Of a pair, the longer text is cut first, and it gets the odd token."""
        if not (truncation := self.tokenizer.truncation):
            return texts
        room = truncation["max_length"] - self.tokenizer.num_special_tokens_to_add(len(texts) == 2)
        first, second = texts[0].lengths, texts[-1].lengths
        if len(texts) == 1:
            lengths = [ops.minimum(first, room)]
        else:
            half = ops.cast(first > second, "int") * (room % 2) + room // 2
            first = ops.minimum(first, ops.maximum(room - second, half))
            lengths = [first, ops.minimum(second, room - first)]
        cut = []
        for text, length in zip(texts, lengths, strict=True):
            place = positions(ops, text.lengths)
            if truncation["direction"] == "left":
                place = repeat_rows(ops, text.lengths, text.lengths) - 1 - place
            kept = place < repeat_rows(ops, length, text.lengths)
            cut.append(Tokens(masked_select(ops, text.codes, kept), length))
        return cut


def _depends_on_neighbours(added_token: Mapping[str, Any]) -> bool:
    """Stripping spaces beside a token changes nothing, unless some token begins or ends with one."""
    return added_token["single_word"] or added_token["content"] != added_token["content"].strip()


def _with_added_tokens(ops: EncoderOps, text: Tokens, added: Mapping[str, int]) -> Tokens:
    """The text with each of these tokens, such as `[SEP]`, as the one character `ADDED + id`."""
    if not added:
        return text
    firsts, ids = Trie(added).greedy_matches(ops, text, ops.full([ops.size(text.codes)], 1, "int"))
    codes = ops.where(ids >= 0, ids + ADDED, ops.gather(text.codes, firsts))
    return Tokens(codes, bincount(ops, ops.gather(ops.segment_ids(text.lengths), firsts), ops.size(text.lengths)))


def _words(ops: EncoderOps, text: Tokens) -> tuple[Tokens, Tensor]:
    """The words, and the row of each. Spaces part them, and punctuation and added tokens stand alone."""
    kinds = ops.where(text.codes >= ADDED, PUNCTUATION, ops.translate(text.codes, character_kinds(), 0))
    begins = (kinds + previous(ops, kinds) > 0) | ops.equal(positions(ops, text.lengths), 0)
    kept = ops.nonzero(~ops.equal(kinds, SPACE))
    begins, rows = ops.gather(begins, kept), ops.gather(ops.segment_ids(text.lengths), kept)
    firsts = ops.nonzero(begins)
    lengths = bincount(ops, ops.cumsum(ops.cast(begins, "int")) - 1, ops.size(firsts))
    return Tokens(ops.gather(text.codes, kept), lengths), ops.gather(rows, firsts)
