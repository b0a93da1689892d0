"""Default names of weights, and the options of a layer that has a matrix for each of its inputs."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from pipeline.ir.layer import Layer
from pipeline.ir.options import Ref, Refs
from pipeline.ir.parameters import DEFAULT, Weight
from pipeline.ir.scope import Scope
from pipeline.syntax.diagnostics import suggest


def named(given: Weight | bool | None, default: str) -> Weight:
    """A weight's settings, with this name unless they have one."""
    options = given if isinstance(given, Weight) else DEFAULT
    return options.model_copy(update={"name": options.name or default})


class MatrixForEachInput(Layer):
    """With several inputs, each matrix is named after its input, so their order never matters."""

    input: Refs
    weight: Weight | None = None
    """Settings of every matrix."""
    weights: Mapping[Ref, Weight] = {}
    """Settings of single matrices, by the name of the input; `NAME.2` for its second use."""

    @cached_property
    def matrices(self) -> list[tuple[str, str, Weight | None]]:
        """For each input: its key in `weights`, the role of its matrix, and its settings."""
        seen: Counter[str] = Counter()
        found = []
        for name in self.input:
            seen[name] += 1
            key = Ref(name if seen[name] == 1 else f"{name}.{seen[name]}")
            role = f"weight.{key}" if self.input[1:] else "weight"
            found.append((str(key), role, self.weights.get(key, self.weight)))
        return found

    def check_keys(self, scope: Scope) -> None:
        keys = [key for key, _, _ in self.matrices]
        for key in self.weights.keys() - keys:
            raise scope.problem(f"has no input `{key}`", option="weights", fix=suggest(key, keys))
        if len(self.weights) == len(keys):
            scope.unused("weight", "`weights` replaces it for every input")
