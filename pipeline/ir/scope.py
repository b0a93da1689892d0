"""`Scope`, through which a layer's `infer` checks its inputs, reports errors and declares parameters."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pipeline.ir.graph import Graph, Pairing
from pipeline.ir.node import Computation, Node
from pipeline.ir.options import Ref
from pipeline.ir.parameters import DEFAULT, ZEROS, Bias, Init, Parameter, Weight
from pipeline.ir.parts import LossPart, Part
from pipeline.ir.sizes import as_option, is_known, same_shape, same_size
from pipeline.ir.types import Kind, Level, Type
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError
from pipeline.syntax.tree import Tree

KIND_WORDS = {"dense": "dense values", "ids": "ids", "sparse": "sparse rows", "metric": "a metric"}
ONE_VOCABULARY = "For a word to have one id in both, give one `vocabulary: {of: THE_OTHER}`, or both the same `hash`."
OPTIMIZER_SETTINGS = ("learning_rate", "momentum", "l1", "l2", "clip", "update")


@dataclass
class Context:
    """The part of a graph that has been checked so far."""

    types: MutableMapping[str, Type] = field(default_factory=dict)
    nodes: MutableMapping[str, Node] = field(default_factory=dict)
    declared_at: dict[str, Location] = field(default_factory=dict)  # of inputs
    tables: dict[str, Type] = field(default_factory=dict)  # by parameter: the first ids that pick its rows
    logits: dict[str, str] = field(default_factory=dict)  # each `Type.logits_of`, by the name of the value
    aliases: dict[str, str] = field(default_factory=dict)  # for a second name of a value, its first
    _roots: dict[str, str] = field(default_factory=dict, init=False)  # the answers of `root` so far

    def original(self, name: str) -> str:
        """The first name of a value, to which a step network may have given others."""
        return self.aliases.get(name, name)

    def root(self, name: str) -> str:
        """The input that a value is computed from, or else the layer at which its sequence depth last changed."""
        path = [name]
        while path[-1] not in self._roots and (node := self.nodes.get(path[-1])):
            same = [each for each in node.reads if each in self.types and self.types[each].depth == node.type.depth]
            if not same:
                break
            path.append(same[0])
        self._roots |= dict.fromkeys(path, self._roots.get(path[-1], path[-1]))
        return self._roots[name]


@dataclass
class Scope:
    """What `infer` is given: checks on its inputs, errors at the spec's line, and a place to declare parameters."""

    name: str
    layer: Computation  # `infer` may replace it with a copy that holds what `forward` needs
    tree: Tree
    context: Context
    # Checks the layers inside it, given the types of all else that they can read. It raises if one of them is wrong.
    check_inner: Callable[[Mapping[str, Type]], Graph]
    parameters: dict[str, Parameter] = field(default_factory=dict)  # by role
    pairings: list[Pairing] = field(default_factory=list)
    paired: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    followers: list[Node] = field(default_factory=list)  # the nodes of its extra outputs

    def parameter(
        self,
        role: str,
        shape: Sequence[int],
        options: Weight | None,
        init: Init,
        *,
        by_row: bool = False,
        statistic: bool = False,
        rows_for: Type | None = None,
    ) -> None:
        """Declare a stored tensor, which `forward` finds as `weights[role]`. See `Parameter` for the flags.

        `rows_for` is the value that it has a row for each column or id of. Ids or sparse rows imply `by_row`.
        """
        options = options or DEFAULT
        name = options.name or f"{self.name}.{role}"
        if rows_for and rows_for.kind != "dense":
            by_row = True
            self.share_table(name, rows_for)
        self.parameters[role] = Parameter(name, tuple(shape), options.init or init, options, by_row, statistic)
        if options.lora and len(shape) < 2:
            raise self.problem(f"gives `{name}` a `lora`, which needs a matrix", option=role.partition(".")[0])
        if statistic or options.frozen:
            for key in (*OPTIMIZER_SETTINGS, "frozen" if statistic else "lora"):
                if getattr(options, key) != getattr(DEFAULT, key):
                    message = f"gives `{name}` a `{key}`, which has no effect: the optimiser does not update it"
                    self.warn(message, option=role.partition(".")[0], code="no-effect")

    def share_table(self, parameter: str, ids: Type) -> None:
        """Declare that these ids pick a parameter's rows. All that do must come from one vocabulary."""
        if ids.id_spaces:
            self.same_vocabulary(self.context.tables.setdefault(parameter, ids), ids, f"the rows of `{parameter}`")

    def same_vocabulary(self, a: Type, b: Type, shared: str) -> None:
        """Report two values in which one id may stand for different words. `shared` is what the ids meet in."""
        for left, right in zip(a.id_spaces, b.id_spaces, strict=False):
            if left != right:
                is_sure = left.by_frequency or right.by_frequency  # two files or sorted lists may hold the same words
                message = (
                    f"uses {shared} for the ids of both `{left.input}` and `{right.input}`, "
                    f"which {'have' if is_sure else 'may have'} different vocabularies"
                )
                code = "two-vocabularies" if is_sure else "vocabularies-may-differ"
                self.warn(message, b, fix=ONE_VOCABULARY, code=code)

    def unused(self, option: str, reason: str) -> None:
        """Warn that an option has no effect here, unless it has its default value."""
        if getattr(self.layer, option) != type(self.layer).model_fields[option].default:
            message = f"has `{option}`, which has no effect: {reason}"
            self.warn(message, option=option, fix="Leave it out.", code="no-effect")

    def bias(self, shape: Sequence[int], given: Bias, role: str = "bias", init: Init = ZEROS) -> None:
        """Declare a parameter that the spec can switch off; `forward` uses `weights.get(role)`."""
        if given:
            self.parameter(role, shape, given if isinstance(given, Weight) else None, init)

    def part(self, name: str, type: Type, inner: Node | None = None) -> None:
        """Declare an extra output, which `forward` gives in `Value.parts`. `inner` is the node that computes it."""
        kind = LossPart if inner and inner.layer.is_loss else Part
        layer = kind.model_construct(input=Ref(self.name), key=name)
        at, origin = (inner.at, inner.written) if inner else (self.tree.head, None)
        self.followers.append(Node(name, layer, replace(type, name=name), {}, (self.name,), at, origin=origin))

    def new_level(self, axis: int = 0, length: int | None = None) -> Level:
        """A sequence level whose lengths this layer decides."""
        return Level(self.name, axis, length)

    def producer(self, type: Type) -> Computation | None:
        """The layer that computes a value; None for an input."""
        node = self.context.nodes.get(type.name)
        return node.written if node else None

    def problem(
        self,
        message: str,
        *about: Type,
        option: str | Sequence[str] | None = None,
        fix: str | None = None,
        code: str | None = None,
        **fields: Any,
    ) -> PipelineError:
        """An error to raise. The message follows "`NAME` (OP) ". It points at `option`, or else at the first value.

        An option within another is given as their keys. The diagnostic's fields are those given, and:
        `op`, `option`, `predicate` (the message as given here), `types` (`about`) and `roots` (see `Context.root`).
        """
        names = [each.name for each in about if each.name in self.context.types]
        roots = [self.context.types[self.context.root(name)] for name in names]
        common = {"op": self.layer.op, "option": option, "predicate": message, "types": about, "roots": tuple(roots)}
        diagnostic = Diagnostic(
            f"`{self.name}` ({self.layer.op}) {message}",
            self._locate(option, names),
            notes=tuple(map(self.describe, dict.fromkeys(names))),
            fix=fix,
            code=code or ("bad-option" if option else "bad-input"),
            layer=self.name,
            subjects=(*names, roots[0].name) if names else (),
            fields=common | fields,
        )
        return PipelineError(diagnostic)

    def warn(
        self, message: str, *about: Type, option: str | None = None, fix: str | None = None, code: str | None = None
    ) -> None:
        """Record a warning. The arguments are those of `problem`."""
        (diagnostic,) = self.problem(message, *about, option=option, fix=fix, code=code).diagnostics
        self.warnings.append(replace(diagnostic, severity="warning"))

    def _locate(self, option: str | Sequence[str] | None, names: Sequence[str]) -> Location:
        path = [option] if isinstance(option, str) else option or []
        if (written := self.tree.nearest(path)) is not self.tree:
            return written.head if isinstance(written.value, dict | list) else written.at
        for key, ref in self.layer.references():
            if names and ref == names[0]:
                return locate_reference(self.tree, key, ref)
        return self.tree.head

    def describe(self, name: str) -> str:
        """A value's type, and where it comes from."""
        context = self.context
        root = context.root(name)
        if root not in context.declared_at:
            if root == name:
                return f"`{name}` is {context.types[name]}."
            return f"`{name}` is {context.types[name]}, computed from `{root}`, which is {context.types[root]}."
        declared = f"declared {context.types[root]} at line {context.declared_at[root].line}"
        if root == name:
            return f"`{name}` is an input, {declared}."
        return f"`{name}` is {context.types[name]}, computed from the input `{root}`, {declared}."

    def require_kind(self, type: Type, *kinds: Kind) -> None:
        if type.kind in kinds:
            return
        fix = None
        if "dense" in kinds:
            fix = f"To give it a learned vector, add:  vector: {{op: embedding, input: {type.name}, size: 16}}"
        elif "ids" in kinds and type.name in self.context.declared_at:
            fix = f"Declare `{type.name}` with `type: ids`, and the number of classes as its `size`."
        elif "ids" in kinds and type.kind == "dense":
            fix = f"To take the best class, add:  best: {{op: argmax, input: {type.name}}}"
        wanted = " or ".join(KIND_WORDS[kind] for kind in kinds)
        message = f"needs {wanted}, but `{type.name}` holds {KIND_WORDS[type.kind]}"
        raise self.problem(message, type, fix=fix, code=f"needs-{kinds[0]}")

    def require_dense(self, *types: Type) -> None:
        for type in types:
            self.require_kind(type, "dense")

    def require_size(self, type: Type, size: int, fix: str | None = None) -> None:
        if not same_size(type.size, size):
            message = f"needs `{type.name}` to have size {size}, but it has size {type.size}"
            raise self.problem(message, type, fix=fix, code="size", wanted=size)

    def require_sequence(self, type: Type) -> None:
        """Refuse a value that has no steps, and say how to give it some."""
        if type.levels:
            return
        root = self.context.types[self.context.root(type.name)]
        message = f"needs a sequence, but `{type.name}` is {type.extent}"
        if root.name not in self.context.declared_at and root.name not in self.context.nodes:
            fix = (
                f"`{root.name}` is the value of one step. Move this layer out of the step, or use a cell and a memory."
            )
            raise self.problem(message, type, fix=fix, code="one-step")
        if root.name not in self.context.declared_at:
            fix = f"`{root.name}` leaves one row for each sample. Read the sequence that it was made from instead."
        elif root.kind == "dense" and is_known(root.size) and root.size > 1:
            fix = (
                f"To read the {root.size} values as {root.size} steps, add:  "
                f"steps: {{op: to_sequence, input: {root.name}, width: 1}}  and use `steps` in place of `{root.name}`."
            )
        else:
            fix = f"If each sample has a list of these, declare `{root.name}` with `sequence: true`."
        raise self.problem(message, type, fix=fix, code="needs-sequence")

    def require_depth(self, type: Type, *depths: int) -> None:
        if 0 not in depths:
            self.require_sequence(type)
        if type.depth not in depths:
            wanted = " or ".join(("one row per sample", "a plain sequence", "a nested sequence")[n] for n in depths)
            fix = None
            if type.depth > max(depths):
                level = ", level: inner" if max(depths) else ""
                fix = f"To pool it, add:  pooled: {{op: pool, input: {type.name}, how: mean{level}}}"
            message = f"needs {wanted}, but `{type.name}` is {type.extent}"
            raise self.problem(message, type, fix=fix, code="depth", most=max(depths))

    def same_steps(self, *types: Type) -> tuple[Level, ...]:
        """Require values to meet row by row, and give their common levels."""
        deep = max(types, key=lambda each: each.depth)
        for other in types:
            if other.depth != deep.depth:
                level = ", level: inner" if other.depth else ""
                fix = (
                    f"Either pool the sequence:  pooled: {{op: pool, input: {deep.name}, how: last{level}}}\n  "
                    f"or repeat `{other.name}` at each step:  "
                    f"repeated: {{op: expand, input: {other.name}, like: {deep.name}}}"
                )
                message = f"pairs rows, but `{deep.name}` is {deep.extent} and `{other.name}` is {other.extent}"
                raise self.problem(message, deep, other, fix=fix, code="mixed-depths")
            self.pair(other, deep)
        return deep.levels

    def pair(self, type: Type, like: Type) -> None:
        """Require a value's levels to have the lengths of the outer levels of `like`."""
        if self.pair_levels(type, like.levels):
            self.paired.append((type.name, like.name))

    def pair_levels(self, type: Type, levels: Sequence[Level]) -> bool:
        """As `pair`, for bare levels. Says whether only the data can settle it."""
        if type.depth > len(levels):
            self.require_depth(type, *range(len(levels) + 1))
        unequal = [(a, b) for a, b in zip(type.levels, levels, strict=False) if a != b]
        for a, b in unequal:
            if a.length and b.length and not same_size(a.length, b.length):
                message = f"pairs steps, but `{a.origin}` has {a.length} and `{b.origin}` has {b.length}"
                raise self.problem(message, type, code="lengths")
            self.pairings.append(Pairing(a, b, self.name))
        return bool(unequal)

    def same_shape(self, *types: Type) -> tuple[int, ...]:
        """Require dense values of one size, and give their shape. A flat vector takes the shape of an image."""
        self.require_dense(*types)
        first = max(types, key=lambda each: len(each.shape))
        for other in types:
            if not same_shape(other.shape, first.shape if len(other.shape) > 1 else [first.size]):
                message = (
                    f"needs values of one shape, but `{first.name}` is {list(first.shape)} "
                    f"and `{other.name}` is {list(other.shape)}"
                )
                size = as_option(first.size)
                fix = f"To make them equal, add:  resized: {{op: fc, input: {other.name}, size: {size}}}"
                raise self.problem(message, other, first, fix=fix, code="shape")
        return first.shape


def locate_reference(tree: Tree, key: str, name: str) -> Location:
    """Where a layer's option `key` names a value."""
    pending = [tree.get(key) or tree]
    while pending:
        found = pending.pop(0)
        if isinstance(found.value, Mapping):
            pending += found.value.values()
        elif isinstance(found.value, list):
            pending += found.value
        elif str(found.value) == name:
            return found.at
    return tree.head
