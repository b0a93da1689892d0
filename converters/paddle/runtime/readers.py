"""`paddle.reader` and `paddle.batch`. Rows are read once and in order, so no thread is needed."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from converters.paddle import notes
from converters.paddle.python2 import files
from converters.paddle.python2.library import by_name
from converters.paddle.runtime.capture import captured

Reader = Callable[[], Iterable[Any]]


class ComposeNotAligned(ValueError):
    pass


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    def batches() -> Iterator[list[Any]]:
        rows = iter(reader())
        while taken := list(itertools.islice(rows, batch_size)):
            yield taken

    if drop_last:
        notes.warn("`drop_last` is not converted: the short last batch is trained on too")
    # A script may hide its reader in a lambda, and then the first size that it named is the best guess.
    captured.training.batch_size = captured.training.batch_size or batch_size
    vars(batches)["batch_size"] = batch_size
    return batches


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Note that the spec should shuffle each epoch. The rows are stored in their own order."""
    captured.shuffles = True
    return reader


def buffered(reader: Reader, size: int) -> Reader:
    return reader


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    return lambda: map(func, *(reader() for reader in readers))


def xmap_readers(
    mapper: Callable[[Any], Any], reader: Reader, process_num: int, buffer_size: int, order: bool = False
) -> Reader:
    return map_readers(mapper, reader)


def chain(*readers: Reader) -> Reader:
    return lambda: itertools.chain.from_iterable(reader() for reader in readers)


def firstn(reader: Reader, n: int) -> Reader:
    return lambda: itertools.islice(reader(), n)


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    def composed() -> Iterator[tuple[Any, ...]]:
        for parts in itertools.zip_longest(*(reader() for reader in readers)):
            if any(part is None for part in parts):
                if check_alignment:
                    raise ComposeNotAligned("the composed readers give different numbers of rows")
                return
            yield tuple(value for part in parts for value in (part if isinstance(part, tuple) else (part,)))

    return composed


def np_array(x: Any) -> Reader:
    return lambda: iter(x if x.ndim else [x])


def text_file(path: str) -> Reader:
    def lines() -> Iterator[str]:
        with files.open_file(path) as file:
            yield from (line.rstrip("\n") for line in file)

    return lines


DECORATORS = by_name(shuffle, buffered, map_readers, xmap_readers, chain, firstn, compose, ComposeNotAligned)
CREATORS = by_name(np_array, text_file)
