"""Checks of the arguments that the public functions share."""

from collections.abc import Iterable, Sequence

from pipeline.syntax.diagnostics import PipelineError


def name_list(names: str | Iterable[str]) -> list[str]:
    """The distinct names, in order. A lone string is one name."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def require_keepable(keep: Sequence[str], answer_columns: Iterable[str]) -> None:
    """Refuse to copy a column that has the name of one of the answers."""
    if clash := set(keep).intersection(answer_columns):
        raise PipelineError(f"cannot keep the column `{clash.pop()}`, since an output has that name")


def require_choice(argument: str, given: str | None, *choices: str) -> None:
    if given and given not in choices:
        raise PipelineError(f"`{argument}` is {' or '.join(map(repr, choices))}, not {given!r}")


def require_positive(**counts: int | None) -> None:
    for argument, count in counts.items():
        if count is not None and count < 1:
            raise PipelineError(f"`{argument}` must be 1 or more, not {count}")
