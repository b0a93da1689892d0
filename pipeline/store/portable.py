"""A spec as text that means the same in any folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.compiler.spec import Spec
from pipeline.store.files import files_matching
from pipeline.syntax.templates import escaped
from pipeline.syntax.tree import Tree
from pipeline.syntax.urls import ObjectPath
from pipeline.syntax.writer import dump

Keys = tuple[str | int, ...]
ENTRY, ITEM = "*", "[]"  # each one of a mapping, and of a list
# Where a spec has paths.
READ_BY_EACH_RUN: list[Keys] = [
    ("weights",),
    ("data", "cache"),
    *(("data", split, *items) for split in ("train", "validation", "test") for items in ((), (ITEM,))),
    *(("train", "start_from", *items, *key) for items in ((), (ITEM,)) for key in ((), ("weights",), ("vectors",))),
]
HELD_BY_ENCODERS: list[Keys] = [
    ("inputs", ENTRY, "classes"),
    ("inputs", ENTRY, "vocabulary"),
    ("inputs", ENTRY, "vocabulary", "file"),
    ("inputs", ENTRY, "tokenizer"),
    ("inputs", ENTRY, "tokenizer", "file"),
    ("data", "classes", ENTRY),
]


def resolved_text(spec: Spec, home: Path | None = None) -> str:
    """The spec with variables, loops and blocks written out. Paths are relative to `home`, or else absolute."""
    plain = _rebased(spec, READ_BY_EACH_RUN, home)
    plain.pop("tune", None)
    return dump(plain)


def absolute_paths(spec: Spec, home: Path) -> dict[str, str]:
    """For each relative path of `resolved_text`, where it leads."""
    paths = {_path_text(path, home): _path_text(path, None) for path in _named(spec, READ_BY_EACH_RUN)}
    return {relative: absolute for relative, absolute in paths.items() if relative != absolute}


def left_behind(folder: Path, paths: dict[str, str]) -> dict[str, Path]:
    """Those of `absolute_paths` that lead nowhere from the folder now, but still exist where they were."""
    found = {relative: Path(absolute) for relative, absolute in paths.items() if _has_match(Path(absolute))}
    if isinstance(folder, ObjectPath):
        return found
    return {relative: path for relative, path in found.items() if not _has_match(folder / relative)}


def _has_match(pattern: Path) -> bool:
    with suppress(OSError):  # such as a folder that this user may not read
        return pattern.exists() or any(files_matching(pattern))
    return False


def _path_text(path: Path, home: Path | None) -> str:
    path = path.absolute()
    if isinstance(path, ObjectPath):
        return str(path)
    if ".." in path.parts:  # after a link, it leads to the parent of the link's target
        after = len(path.parts) - path.parts[::-1].index("..")
        path = Path(*path.parts[:after]).resolve().joinpath(*path.parts[after:])
    if home is None or home.resolve().drive != path.drive:
        return str(path)
    return Path(os.path.relpath(path, home.resolve())).as_posix()


def written_text(spec: Spec, header: str) -> str:
    """The spec with absolute paths. Variables and loops are kept, except where they make a path."""
    plain, resolved = spec.written.plain(), spec.resolved()
    rebased = _rebased(spec, [*READ_BY_EACH_RUN, *HELD_BY_ENCODERS])
    if spec.imported:
        plain["imports"] = [escaped(str(path.absolute())) for path in spec.imported]
    return dump(_with_changes(plain, resolved, rebased), header)


def named_paths(spec: Spec) -> list[Path]:
    """The files, folders and patterns that a spec names."""
    return [*_named(spec, [*READ_BY_EACH_RUN, *HELD_BY_ENCODERS]), *spec.imported]


def _named(spec: Spec, patterns: list[Keys]) -> list[Path]:
    return [path for _, path in _keyed_paths(spec, patterns)]


def _keyed_paths(spec: Spec, patterns: list[Keys]) -> Iterator[tuple[Keys, Path]]:
    for pattern in patterns:
        yield from ((keys, spec.path(text, *keys)) for keys, text in _paths(spec.tree, pattern, ()))


def _with_changes(written: Any, before: Any, after: Any) -> Any:
    if before == after:
        return written
    if isinstance(written, dict) and isinstance(before, dict):
        changed = [key for key in before if before[key] != after[key]]
        if all(key in written for key in changed):
            return written | {key: _with_changes(written[key], before[key], after[key]) for key in changed}
    return after


def _rebased(spec: Spec, patterns: list[Keys], home: Path | None = None) -> dict[str, Any]:
    """The resolved spec, with the paths at `patterns` relative to `home`, or else absolute."""
    plain = spec.resolved()
    for keys, path in _keyed_paths(spec, patterns):
        holder: Any = plain
        for key in keys[:-1]:
            holder = holder[key]
        holder[keys[-1]] = escaped(_path_text(path, home))
    return plain


def _paths(tree: Tree, pattern: Keys, keys: Keys) -> Iterator[tuple[Keys, str]]:
    if not pattern:
        if isinstance(tree.value, str) and tree.value != "auto":
            yield keys, tree.value
    elif isinstance(tree.value, list) and pattern[0] == ITEM:
        for index, item in enumerate(tree.value):
            yield from _paths(item, pattern[1:], (*keys, index))
    elif isinstance(tree.value, dict):
        for key, item in tree.value.items():
            if pattern[0] in (key, ENTRY):
                yield from _paths(item, pattern[1:], (*keys, key))
