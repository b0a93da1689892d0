"""What a tokenizer's normalizer and pre-tokenizer do with each character, as tables for a graph."""

import json
from dataclasses import dataclass
from functools import cache

import numpy as np

from pipeline.data.batch import offsets_of
from pipeline.data.encoders.ops import EncoderOps
from pipeline.data.encoders.text import Tokens
from pipeline.ir.segments import repeat_rows, spans
from pipeline.ir.values import Tensor

ADDED = 2**21  # above all that four bytes of UTF-8 can spell: from here on, a code stands for an added token
SPACE, PUNCTUATION = 1, 2
_PAGE = 128
_UNICODE_END = 0x110000
_ITSELF = -1  # in a replacement: the character that is replaced
_BETWEEN = "|"  # no normalizer changes it
_CASED_OR_PUNCTUATION = range(0xD800), range(0xE000, 0x20000)  # planes 0 and 1, without the surrogates
# The rest is unassigned, or ideographs that are newer than any that BERT's normalizer sets apart.
_NORMALIZED = (*_CASED_OR_PUNCTUATION, range(0x20000, 0x30000), range(0xE0000, 0xE1000), range(0xF0000, _UNICODE_END))


@dataclass(frozen=True)
class Replacements:
    """The text that replaces each character. Unicode is cut into pages, and equal pages are stored once."""

    page_of: np.ndarray  # [pages]: a row of `pages`
    pages: np.ndarray  # [distinct pages, _PAGE]: the number of each character's replacement
    lengths: np.ndarray  # [replacements]
    codes: np.ndarray  # those of all replacements, one after another

    def apply(self, ops: EncoderOps, text: Tokens) -> Tokens:
        def look_up(table: np.ndarray, indices: Tensor) -> Tensor:
            return ops.gather(ops.constant(table.ravel(), "int"), indices)

        codes = ops.minimum(text.codes, _UNICODE_END)
        chosen = look_up(self.pages, look_up(self.page_of, codes // _PAGE) * _PAGE + codes % _PAGE)
        lengths = look_up(self.lengths, chosen)
        new = look_up(self.codes, spans(ops, look_up(offsets_of(self.lengths), chosen), lengths))
        new = ops.where(ops.equal(new, _ITSELF), repeat_rows(ops, text.codes, lengths), new)
        return Tokens(new, ops.scatter_add(lengths, ops.segment_ids(text.lengths), ops.size(text.lengths)))


@cache
def replacements(normalizer: str) -> Replacements:
    """`normalizer` is the JSON of one that treats each character by itself."""
    from tokenizers import Tokenizer, models

    settings = json.loads(Tokenizer(models.WordPiece()).to_str()) | {"normalizer": json.loads(normalizer)}
    normalize = Tokenizer.from_str(json.dumps(settings)).normalizer.normalize_str
    characters = [chr(code) for span in _NORMALIZED for code in span if code != ord(_BETWEEN)]
    results = normalize(_BETWEEN.join(characters)).split(_BETWEEN)
    numbers: dict[tuple[int, ...], int] = {(_ITSELF,): 0}
    table = np.zeros(_UNICODE_END + _PAGE, np.int64)
    for character, result in zip(characters, results, strict=True):
        if result != character:
            codes = tuple(_ITSELF if each == character else ord(each) for each in result)
            table[ord(character)] = numbers.setdefault(codes, len(numbers))
    distinct: dict[bytes, int] = {}
    page_of = [distinct.setdefault(page.tobytes(), len(distinct)) for page in table.reshape(-1, _PAGE)]
    pages = np.frombuffer(b"".join(distinct), np.int64)
    all_codes = [code for each in numbers for code in each]
    return Replacements(np.array(page_of), pages, np.array([len(each) for each in numbers]), np.array(all_codes))


@cache
def character_kinds() -> dict[int, int]:
    """The characters that BERT's pre-tokenizer takes as `SPACE` or as `PUNCTUATION`."""
    from tokenizers.pre_tokenizers import BertPreTokenizer

    characters = [chr(code) for span in _CASED_OR_PUNCTUATION for code in span]
    words = [word for word, _ in BertPreTokenizer().pre_tokenize_str("a".join(["", *characters, ""]))]
    dropped = set(characters).difference(*words)
    alone = {word for word in words if len(word) == 1} - {"a"}
    return {ord(each): SPACE if each in dropped else PUNCTUATION for each in sorted(dropped | alone)}
