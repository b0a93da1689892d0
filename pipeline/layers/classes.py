"""The option `positive`, which picks one class of a label by its name or its id."""

from typing import Annotated, Any

from pydantic import BeforeValidator, NonNegativeInt

from pipeline.ir.scope import Scope
from pipeline.ir.sizes import at_least
from pipeline.ir.types import Type
from pipeline.syntax.diagnostics import suggest


def flag_as_word(value: Any) -> Any:
    """YAML's `true` and `false` as text, where they name a class or a category."""
    return str(value).lower() if isinstance(value, bool) else value


ClassChoice = Annotated[NonNegativeInt | str, BeforeValidator(flag_as_word)]


def _find(label: Type, choice: int | str) -> int | None:
    if isinstance(choice, int):
        return choice
    if label.class_names and choice in label.class_names:
        return label.class_names.index(choice)
    return int(choice) if choice.isdecimal() else {"false": 0, "true": 1}.get(choice)


def class_id(label: Type, choice: int | str) -> int:
    """The id of a class that has passed `require_class`."""
    found = _find(label, choice)
    assert found is not None
    return found


def require_class(scope: Scope, label: Type, choice: int | str) -> None:
    """Check `positive` against a label. A name passes while the label's classes wait on the data."""
    names, found = label.class_names, _find(label, choice)
    if names is None and isinstance(choice, str):
        return
    if found is None:
        fix = suggest(str(choice), names) if names else f"Give an id, or give `{label.name}` its `classes`."
        raise scope.problem(f"has no class `{choice}`", label, option="positive", fix=fix)
    is_also_a_name = isinstance(choice, int) and names and str(choice) in names
    fix = f'For the class that is called {choice}, write `positive: "{choice}"`.' if is_also_a_name else None
    if not at_least(label.size, found + 1):
        raise scope.problem(f"has no class {choice}", label, option="positive", fix=fix)
    if names and is_also_a_name and names[found] != str(choice):
        scope.warn(f"takes {choice} as an id, which is the class `{names[found]}`", option="positive", fix=fix)
