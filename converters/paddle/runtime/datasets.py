"""`paddle.dataset`: dictionaries and sizes from legacy's local copy. Nothing is downloaded, and no rows are read."""

import functools
import itertools
import re
import string
import tarfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from converters.paddle import notes
from converters.paddle.python2 import ordering, strings
from converters.paddle.python2.missing import Missing, MissingModule
from converters.paddle.runtime.capture import captured

DATASETS = (
    "cifar", "common", "conll05", "flowers", "imdb", "imikolov", "mnist", "movielens", "mq2007", "sentiment",
    "uci_housing", "voc2012", "wmt14", "wmt16",
)  # fmt: skip
_HOME = "~/.cache/paddle/dataset"
_READER = re.compile(r"(train|test)(10|100)?|val|valid|validation|gen")
_BY_HAND = "put the value in the script, or pass it to the function that builds the network: --entry 'network(5147)'"

Words = dict[str, int]


class _NoLocalCopy(Exception):
    """A file is not in legacy's cache. The argument is the path at which it was looked for."""


def _local(dataset: str, name: str) -> Path:
    path = Path(_HOME, dataset, name).expanduser()
    if not path.is_file():
        raise _NoLocalCopy(path)
    return path


def _members(archive: Path, pattern: Any) -> Iterator[bytes]:
    with tarfile.open(archive) as opened:
        for member in opened:
            if re.match(pattern, member.name) and (file := opened.extractfile(member)):
                yield file.read()


def _numbered(name: str, words: Iterable[bytes]) -> Words:
    """Ids for words in order. The dictionary is kept, to be saved as a vocabulary."""
    captured.dictionaries[name] = {strings.from_bytes(word.strip()): id for id, word in enumerate(words)}
    return captured.dictionaries[name]


def _by_frequency(counts: Counter[bytes], more_than: int) -> Words:
    common = sorted((word for word in counts if counts[word] > more_than), key=lambda word: (-counts[word], word))
    return _numbered("words", [*common, b"<unk>"])


def _imdb_words(pattern: Any = r"aclImdb/(train|test)/(pos|neg)/.*\.txt$", cutoff: int = 150) -> Words:
    reviews = _members(_local("imdb", "aclImdb_v1.tar.gz"), pattern)
    plain = (review.translate(None, string.punctuation.encode()).lower() for review in reviews)
    return _by_frequency(Counter(word for review in plain for word in review.split()), cutoff)


def _imikolov_words(min_word_freq: int = 50) -> Words:
    texts = _members(_local("imikolov", "simple-examples.tgz"), r".*/data/ptb\.(train|valid)\.txt$")
    lines = (line for text in texts for line in text.splitlines())
    counts = Counter(word for line in lines for word in (*line.split(), b"<s>", b"<e>") if word != b"<unk>")
    return _by_frequency(counts, min_word_freq)


def _conll05_words() -> tuple[Words, ...]:
    files = {"words": "wordDict.txt", "verbs": "verbDict.txt", "labels": "targetDict.txt"}
    return tuple(_numbered(name, _local("conll05st", file).read_bytes().splitlines()) for name, file in files.items())


def _wmt14_words(dict_size: int, reverse: bool = True) -> list[dict[Any, Any]]:
    found: list[dict[Any, Any]] = []
    for side in ("src", "trg"):
        text = b"".join(_members(_local("wmt14", "wmt14.tgz"), rf".*{side}\.dict$"))
        words = _numbered(side, text.splitlines()[:dict_size])
        found.append({id: word for word, id in words.items()} if reverse else words)
    return found


def _movielens_column(table: str, index: int) -> list[bytes]:
    with zipfile.ZipFile(_local("movielens", "ml-1m.zip")) as archive:
        return [line.strip().split(b"::")[index] for line in archive.read(f"ml-1m/{table}.dat").splitlines()]


def _movielens_largest(table: str, index: int) -> Callable[[], int]:
    return lambda: max(map(int, _movielens_column(table, index)))


def _in_set_order(name: str, words: Iterable[bytes]) -> Words:
    """Number words as legacy did, in the iteration order of a Python 2 set, which is that of a dict."""
    return _numbered(name, ordering.walk(dict.fromkeys(words)))


def _movie_categories() -> Words:
    return _in_set_order("categories", itertools.chain(*(each.split(b"|") for each in _movielens_column("movies", 2))))


def _movie_title_words() -> Words:
    titles = (re.sub(rb"\(\d+\)$", b"", each) for each in _movielens_column("movies", 1))
    return _in_set_order("title_words", b" ".join(titles).lower().split())


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "common.download": lambda url, module_name, md5sum=None: str(_local(module_name, url.split("/")[-1])),
    "conll05.get_dict": _conll05_words,
    "conll05.get_embedding": lambda: str(_local("conll05st", "emb")),
    "imdb.build_dict": _imdb_words,
    "imdb.word_dict": _imdb_words,
    "imikolov.build_dict": _imikolov_words,
    "movielens.get_movie_title_dict": _movie_title_words,
    "movielens.max_job_id": _movielens_largest("users", 3),
    "movielens.max_movie_id": _movielens_largest("movies", 0),
    "movielens.max_user_id": _movielens_largest("users", 0),
    "movielens.movie_categories": _movie_categories,
    "wmt14.get_dict": _wmt14_words,
}
_CONSTANTS = {
    "imikolov.DataType": SimpleNamespace(NGRAM=1, SEQ=2),
    "movielens.age_table": [1, 18, 25, 35, 45, 50, 56],
    "wmt14.START": "<s>",
    "wmt14.END": "<e>",
    "wmt14.UNK": "<unk>",
    "wmt14.UNK_IDX": 2,
}


class _NoRows:
    """A reader of `paddle.dataset`, and the rows that it gives: none."""

    def __call__(self, *_: Any, **__: Any) -> "_NoRows":
        return self

    def __iter__(self) -> "_NoRows":
        return self

    def __next__(self) -> Any:
        raise StopIteration


def attribute(dataset: str, name: str) -> Any:
    """`paddle.dataset.DATASET.NAME`. A value that is not there fails only where it is needed."""
    module, key = f"paddle.dataset.{dataset}", f"{dataset}.{name}"
    if name.startswith("__"):
        raise AttributeError(name)
    if _READER.fullmatch(name):
        captured.downloads.setdefault(module, notes.here())
        return _NoRows()
    if key in _FUNCTIONS:
        return functools.partial(_from_local_copy, f"{module}.{name}", _FUNCTIONS[key])
    if key == "common.DATA_HOME":
        return str(Path(_HOME).expanduser())
    absence = MissingModule(module, "only the dictionaries and sizes of a data set are read", f"Instead, {_BY_HAND}")
    return _CONSTANTS.get(key, Missing(f"{module}.{name}", absence))


def _from_local_copy(name: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    try:
        return function(*arguments, **options)
    except _NoLocalCopy as path:
        cause = f"there is no local copy at {path}, and nothing is downloaded"
        return Missing(f"{name}()", MissingModule(name, cause, f"Copy the file there. Or {_BY_HAND}"))
