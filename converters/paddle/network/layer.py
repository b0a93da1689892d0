"""The layers that a running config has made so far."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from converters.core.notes import Origin
from converters.core.recording import SourceParameter, WeightView
from converters.paddle.input_types import InputType, Kind
from converters.paddle.network.attributes import BaseActivation, ExtraAttr
from converters.paddle.network.sites import Site, current_site
from converters.paddle.network.traversal import within
from converters.paddle.notes import at, concerning
from pipeline.ir.layer import UNCONVERTED

VECTOR_KINDS: tuple[Kind, ...] = ("dense", "sparse_binary", "sparse_float")


@dataclass(eq=False)
class GroupScope:
    """The inside of a recurrent group."""

    name: str
    outer: "GroupScope | None"

    @property
    def suffix(self) -> str:
        return f"@{self.name}{self.outer.suffix if self.outer else ''}"


@dataclass(frozen=True)
class Section:
    """An option's value that stands for the mapping of a group's layers whose `section` is `key`."""

    scope: GroupScope
    key: str


@dataclass(frozen=True)
class Repeated:
    """An option's value or key that stands for `NAME.2`, a later use of the same input."""

    layer: "Layer"
    use: int


@dataclass(frozen=True)
class Requirement:
    """What a layer requires of one of its inputs."""

    kinds: tuple[Kind, ...]
    levels: int
    size: int | None
    classes: bool  # the ids are classes, and `size` counts the scores that they are compared with


class LayerOutput:
    """One native layer, and the object that the config holds for it.

    Configs read `name`, `size`, `num_filters`, `height`, `width`, `depth`, `activation` and `parents`.
    """

    def __init__(self, op: str | None, name: str, size: int) -> None:
        self.network = current()
        self.op, self.name, self.size = op, name, size
        self.options: dict[str, Any] = {}
        self.scope = self.network.scope
        self.section = "layers"  # "inputs" for a data layer
        self.site = self.network.site or current_site()
        self.function = self.network.function
        self.part: str | None = None  # set on a layer that legacy did not have, and that serves the layer `name`
        self.hint = op or "layer"  # its name in the spec if there is no better one
        self.variable: str | None = None
        self.role: Literal["value", "loss", "metric"] = "value"
        self.predictions: list[Layer] = []  # of a loss: what the spec gives as outputs in its place
        self.decoded_label: Layer | None = None  # of decoded ids, which evaluators read as 1 where they are wrong
        self.alias_of: Layer | None = None  # it is not written, and has that layer's name in the spec

        self.activation: BaseActivation | None = None
        self.reverse: bool | None = None
        self.num_filters: int | None = None
        self.height, self.width, self.depth = 0, 0, 1
        self.shape: tuple[int, ...] | None = None  # of a row in the spec, where known; see functions/geometry.py
        self.data_type: InputType | None = None  # of a data layer

        self.needs: list[Requirement] = []
        self.levels = 0  # of sequence; known only in a `defer` function
        self.fixed_levels: int | None = None
        self.extra_levels = 0
        self.steps_are_optional = False  # it takes a step of what it reads, which need not be a sequence
        self.kind_source: Layer | Kind = "dense"
        self.deferred: list[Callable[[], object]] = []
        self._steps_of: list[Layer] | None = None
        self._parents: list[Layer] | None = None

    def __repr__(self) -> str:
        return f"<layer {self.name} of size {self.size}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def full_name(self) -> str:
        return self.name + (self.scope.suffix if self.scope else "")

    @property
    def is_named(self) -> bool:
        """Whether the config gave it its name."""
        return self.part is None and self.network.generated_in(self.name) is None

    @property
    def label(self) -> str:
        """How a message refers to it: by its name or variable in the config, in backquotes."""
        if self.network.generated_in(self.name) is None:
            return f"`{self.name}`"
        variable = self.variable or self.site.variable
        return f"`{variable}`" if variable else f"the unnamed {self.function or self.hint}"

    @property
    def origin(self) -> Origin | None:
        return self.site.origin

    @property
    def is_data(self) -> bool:
        return self.section == "inputs" and self.scope is None

    @property
    def kind(self) -> Kind:
        """Dense, sparse or ids. Like `levels`, it is known only in a `defer` function."""
        return self.kind_source.kind if isinstance(self.kind_source, Layer) else self.kind_source

    @property
    def is_open(self) -> bool:
        """Whether it is a mixed layer that still takes projections."""
        return False

    def complete(self) -> None:
        """Finish the layer, because the config uses it. Only a mixed layer has anything to do."""

    @property
    def has_attributes(self) -> bool:
        """Whether a `layer_attr` has had, or may yet have, an effect on it."""
        return bool(self.options.keys() & {"dropout", "clip_gradient"} or self.deferred or self.op == UNCONVERTED)

    @property
    def reads(self) -> list["Layer"]:
        return list(within(self.options, Layer))

    @property
    def weights(self) -> list[WeightView]:
        return list(within(self.options, WeightView))

    @property
    def parents(self) -> list["Layer"]:
        return self.reads if self._parents is None else self._parents

    @property
    def shares_steps_with(self) -> list["Layer"]:
        return self.reads if self._steps_of is None else self._steps_of

    def set(self, layer_attr: ExtraAttr | None = None, **options: Any) -> Self:
        """Add native options. None leaves one out, and a `layer_attr` becomes dropout and error clipping."""
        if layer_attr is not None:
            rate = layer_attr.drop_rate
            options["dropout"] = {"rate": rate, "scale": "inference"} if rate else None
            options["clip_gradient"] = layer_attr.error_clipping_threshold or None
        self.options.update({key: value for key, value in options.items() if value is not None})
        if isinstance(options.get("act"), BaseActivation):
            self.activation = options["act"]
        return self

    def image(self, channels: int | None, height: int, width: int, depth: int = 1) -> Self:
        self.num_filters, self.height, self.width, self.depth = channels, height, width, depth
        return self

    def image_like(self, other: "Layer") -> Self:
        return self.image(other.num_filters, other.height, other.width, other.depth)

    def steps_of(self, *layers: "Layer", extra: int = 0) -> Self:
        """Give it the sequence levels of these layers, plus `extra`. By default it has those of all its inputs."""
        self._steps_of, self.extra_levels = list(layers), extra
        return self

    def with_levels(self, levels: int) -> Self:
        """Give it a fixed number of sequence levels: 0 is one value per sample."""
        self._steps_of, self.fixed_levels = [], levels
        return self

    def with_kind(self, kind: "Kind | Layer") -> Self:
        """Give it a kind other than dense, or the kind of another layer whose values it passes on."""
        self.kind_source = kind
        return self

    def with_parents(self, *parents: "Layer") -> Self:
        """Set the layers that legacy's `outputs()` visited from here, if they are not its inputs in order."""
        self._parents = list(parents)
        return self

    def loss(self, *predictions: "Layer") -> Self:
        self.role, self.predictions = "loss", list(predictions)
        return self

    def metric(self) -> Self:
        self.role = "metric"
        return self

    def defer(self, decide: Callable[[], object]) -> Self:
        """Call `decide` once input types are known. It may change `op` and `options`, and record more layers."""
        self.deferred.append(decide)
        return self


Layer = LayerOutput  # its name in paddle.v2


@dataclass
class LegacyNetwork:
    layers: list[Layer] = field(default_factory=list)
    parameters: dict[str, SourceParameter] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)  # for parameters, under the keys of `ParamAttr.attr`
    input_names: list[str] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    listed_at: dict[str, Origin | None] = field(default_factory=dict)  # each of those names
    v2: bool = False

    counts: Counter[str] = field(default_factory=Counter)  # of the names generated, by function
    generated: dict[str, Layer | None] = field(default_factory=dict)  # each such name, and what its function returned

    # Where recording stands.
    scope: GroupScope | None = None
    site: Site | None = None
    function: str = ""

    def find(self, name: str, scope: GroupScope | None = None) -> Layer | None:
        """The latest layer that legacy knew by this name in this scope."""
        known = (layer for layer in reversed(self.layers) if layer.part is None and layer.scope is scope)
        return next((layer for layer in known if layer.name == name and layer.role != "metric"), None)

    @contextmanager
    def resumed(self, layer: Layer) -> Iterator[None]:
        """Record, and report, as if the call that made this layer were still running."""
        before = current(), self.scope, self.site, self.function
        _networks[0], self.scope, self.site, self.function = self, layer.scope, layer.site, layer.function
        try:
            with at(layer.origin), concerning(layer.name if layer.is_named else None):
                yield
        finally:
            _networks[0], self.scope, self.site, self.function = before

    def generated_in(self, name: str) -> str | None:
        """The generated name that this one is, or was made from."""
        spans = itertools.combinations([found.start() for found in re.finditer("(?=__)", name)], 2)
        return next((each for start, stop in spans if (each := name[start : stop + 2]) in self.generated), None)


_networks = [LegacyNetwork()]


def current() -> LegacyNetwork:
    return _networks[0]


def reset_parser() -> None:
    _networks[0] = LegacyNetwork()


def record(op: str | None, name: str, size: int, /, part: str | None = None, **options: Any) -> Layer:
    """Add a native layer, which legacy knew as `name`, `size` wide.

    Options may hold layers, activations, weights and sections, at any depth. Where one legacy layer takes several
    native ones, all but the last are given the same `name` and a `part`, which ends their names in the spec.
    """
    layer = Layer(op, name, size).set(**options)
    layer.part = part
    current().layers.append(layer)
    return layer


def placeholder(name: str, size: int, *reads: Layer) -> Layer:
    """Record a stand-in for a layer that has been reported as wrong or unsupported, so that the config can run on."""
    return record(UNCONVERTED, name, size, was=current().function, input=list(reads))


@contextmanager
def scope(name: str) -> Iterator[GroupScope]:
    """Layers recorded in the block belong to the group `name`, and their parameters' names end in `@name`."""
    network = current()
    inner = network.scope = GroupScope(name, network.scope)
    try:
        yield inner
    finally:
        network.scope = inner.outer


def need(
    layer: Layer | None,
    kind: Kind | tuple[Kind, ...] = (),
    levels: int = 0,
    size: int | None = None,
    classes: bool = False,
) -> None:
    """Note what an argument must be, for inferring input types. It refuses nothing; the checker does.

    `kind` lists the kinds that will do, the likeliest first; `levels` is the least number of sequence levels;
    `size` is the range of ids. With `classes`, a declared range above that is a mistake.
    """
    if layer is not None:
        layer.needs.append(Requirement((kind,) if isinstance(kind, str) else kind, levels, size, classes))
