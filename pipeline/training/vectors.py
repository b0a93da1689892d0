"""Pretrained word vectors in a text file, as GloVe, word2vec and fastText write them."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError, Source
from pipeline.syntax.urls import local_copy


def fill_with_vectors(table: np.ndarray, words: Sequence[str], path: Path, at: Location) -> int:
    """Set the row of each word that the file has, and count them. The file is never held in memory."""
    if not path.is_file():
        raise PipelineError(Diagnostic(f"there is no vectors file {path}", at))
    rows, width = {word: row for row, word in enumerate(words)}, table.shape[1]
    wanted, checked = len(rows), False
    for number, line in _lines(path):
        word, *rest = line.split(None, 1)
        if checked and word not in rows:
            continue
        fields, here = "".join(rest).split(), Location(Source(str(path)), number)
        if not checked and len(fields) == 1 and word.isdecimal() and fields[0].isdecimal():
            continue  # the count of words, and their width
        if checked and len(fields) > width:
            continue  # a phrase that begins with the word
        if len(fields) != width:
            message = f"`{word}` has {len(fields)} numbers, but the table's rows have {width}"
            fix = None if checked else f"Give the layer `size: {len(fields)}`."
            raise PipelineError(Diagnostic(message, here, fix=fix))
        checked = True
        if word in rows:
            table[rows.pop(word)] = _numbers(fields, here)
    if len(rows) == wanted:
        raise PipelineError(Diagnostic(f"{path} has none of the vocabulary's {wanted:,} words", at))
    return wanted - len(rows)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        opener = gzip.open if path.suffix == ".gz" else open
        with local_copy(path) as copy, opener(copy, "rt", encoding="utf-8-sig") as file:
            yield from ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
    except (UnicodeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise PipelineError(f"cannot read {path} as word vectors in UTF-8 text: {error}") from None


def _numbers(fields: list[str], at: Location) -> np.ndarray:
    try:
        return np.asarray_chkfinite(fields, np.float32)
    except ValueError as error:
        raise PipelineError(Diagnostic(f"a vector holds what is not a finite number: {error}", at)) from None
