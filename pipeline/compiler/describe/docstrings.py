"""The texts under options. They are read from source on demand: pydantic's own way would slow every command's start."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise

from pipeline.ir.options import Options


@cache
def _own_texts(kind: type) -> dict[str, str]:
    definition = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]
    found = {}
    for pair in pairwise(getattr(definition, "body", ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = " ".join(text.split())
    return found


def option_texts(kind: type[Options]) -> dict[str, str]:
    """The documentation of each option, by the key that a spec uses."""
    bases = [base for base in reversed(kind.__mro__) if issubclass(base, Options)]
    texts = {name: text for base in bases for name, text in _own_texts(base).items()}
    return {field.alias or name: texts.get(name, field.description or "") for name, field in kind.model_fields.items()}
