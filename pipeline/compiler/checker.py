"""The type checker: from a spec to a typed graph, or to all its independent mistakes at once."""

import copy
from collections import ChainMap
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pipeline.compiler.data import data_problems, data_warnings
from pipeline.compiler.initialisation import RULES
from pipeline.compiler.outputs import with_default_outputs
from pipeline.compiler.schema.inputs import Input, Vocabulary
from pipeline.compiler.spec import Spec
from pipeline.compiler.structure import declared_names, ordered, parse_layer, parse_layers, size_references
from pipeline.compiler.symbolic import infer, substituted
from pipeline.compiler.validation import distinct, in_line_order, true_as_number
from pipeline.compiler.weight_patterns import with_weight_settings
from pipeline.ir.graph import Graph, Pairing
from pipeline.ir.layer import Activated, Layer
from pipeline.ir.nested import Nested, ParsedLayer
from pipeline.ir.node import Node
from pipeline.ir.objectives import Metric
from pipeline.ir.parameters import Parameter, Weight
from pipeline.ir.scope import ONE_VOCABULARY, Context, Scope, locate_reference
from pipeline.ir.sizes import same_shape, symbolic
from pipeline.ir.types import IdSpace, Type
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError, suggest
from pipeline.syntax.tree import Tree, refuse

MAX_PROBLEMS = 50


def check(
    spec: Spec,
    sizes: Mapping[str, int] | None = None,
    unknown_ids: Mapping[str, Sequence[int]] | None = None,
    class_names: Mapping[str, tuple[str, ...]] | None = None,
) -> Graph:
    """The typed graph. The other arguments are those of the inputs, once their encoders have been fitted."""
    checker = Checker()
    for name, declared in spec.inputs.items():
        type = declared.static_type(name, (sizes or {}).get(name))
        unknown = tuple((unknown_ids or {}).get(name, ()))
        names = class_names[name] if class_names else _listed_names(declared)
        owner = declared.vocabulary_owner or name
        id_spaces = _id_spaces(owner, spec.inputs.get(owner, declared))
        checker.context.types[name] = replace(type, id_spaces=id_spaces, unknown_ids=unknown, class_names=names)
        checker.context.declared_at[name] = spec.locate("inputs", name)
    inputs = dict(checker.context.types)
    layers = parse_layers(spec.tree, inputs, checker.problems)
    layers |= {name: replace(layers[name], layer=None) for name in checker.check_unique_names(layers)}
    checker.add_layers(layers)
    listed_outputs = spec.tree.get("outputs")
    outputs = checker.outputs(listed_outputs.as_list(), layers) if listed_outputs else ()
    checker.problems += data_problems(spec)
    if sizes is None:  # a model that has been trained with this mistake still opens
        mixed_up = [each for each in checker.warnings if each.code == "two-vocabularies"]
        checker.problems += [replace(each, severity="error") for each in mixed_up]
    if checker.problems:
        raise PipelineError(*in_line_order(distinct(checker.problems))[:MAX_PROBLEMS])
    warnings = (*true_as_number(spec.document, spec.tree), *checker.warnings)
    parameters = checker.parameters
    if start := RULES.get(spec.document.init):
        parameters = {name: start(each) for name, each in parameters.items()}
    graph = Graph(inputs, _with_logits_marked(checker.context), outputs, parameters, tuple(checker.pairings), warnings)
    graph = with_weight_settings(spec, graph)
    if not listed_outputs:
        graph = with_default_outputs(graph)
    return replace(graph, warnings=(*distinct(graph.warnings), *data_warnings(spec, graph)))


def _with_logits_marked(context: Context) -> MutableMapping[str, Node]:
    """The nodes, with `Type.logits_of` set under each name of a value that a loss takes as raw scores."""
    logits = {context.original(name): act for name, act in context.logits.items()}
    for name, node in context.nodes.items():
        if act := logits.get(context.original(name)):
            context.nodes[name] = replace(node, type=replace(node.type, logits_of=act))
    return context.nodes


def _listed_names(declared: Input) -> tuple[str, ...] | None:
    """The names of an input's ids, or None if only a file or the data can tell them."""
    if isinstance(declared.classes, list):
        return tuple(declared.classes)
    return None if declared.classes or declared.vocabulary or declared.encoder else ()


def _id_spaces(name: str, declared: Input) -> tuple[IdSpace, ...]:
    """How an input's categories get their ids, where the spec says so."""
    words = declared.vocabulary or declared.classes
    if declared.hash or not words or declared.buckets:
        return (IdSpace(name, declared.hash),) if declared.hash else ()
    if isinstance(words, Vocabulary) and words.file and words.unknown is None:
        words = words.file
    if words != "auto" and not (isinstance(words, Vocabulary) and not words.file):
        return (IdSpace(name, str(words)),)
    cells = declared.column_names(name), declared.offsets, declared.tokenize, declared.split, declared.max_length
    return (IdSpace(name, str((words, cells)), by_frequency=bool(declared.vocabulary)),)


class Checker:
    """Infers the layers' types in topological order. One that fails gets no type, and its readers are skipped."""

    def __init__(self) -> None:
        self.context = Context()
        self.parameters: dict[str, Parameter] = {}
        self.first_user: dict[str, str] = {}
        self.pairings: list[Pairing] = []
        self.problems: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []
        self.names: Collection[str] = ()  # all in the spec
        self.unknown_at: set[Location] = set()

    def check_unique_names(self, layers: Mapping[str, ParsedLayer]) -> set[str]:
        """Report each name that is given twice, inside step networks too. Gives the layers that do so."""
        first = {name: ("input", at) for name, at in self.context.declared_at.items()}
        claims = [(name, each.tree.head, name) for name, each in layers.items()]
        claims += [(inner, at, name) for name, each in layers.items() for inner, at in declared_names(each.tree)]
        refused = set()
        for name, at, layer in claims:
            if name in first:
                what, other = first[name]
                fix = None if name == layer else "A name means one thing in the whole spec. Choose another here."
                message = f"`{name}` is already the name of the {what} at line {other.line}"
                self.problems.append(Diagnostic(message, at, fix=fix, layer=layer, code="duplicate-name"))
                refused.add(layer)
            first.setdefault(name, ("layer" if name == layer else "value", at))
        self.names = first.keys()
        return refused

    def add_layers(self, written: Mapping[str, ParsedLayer]) -> None:
        layers = {name: each.layer for name, each in written.items() if each.layer}
        types = self.context.types
        producer = {inner: name for name, each in written.items() for inner, _ in declared_names(each.tree)}
        producer = {name: each for name, each in producer.items() if name not in types}
        producer |= {name: name for name in written}
        reads = {name: layer.names_read() for name, layer in layers.items()}
        sized = {name: _size_sources(written[name]) for name in layers}

        def on_cycle(names: list[str]) -> None:
            circle = " reads ".join(f"`{name}`" for name in [*names, names[0]])
            fix = "To use a value from the step before, use a recurrent layer or a memory."
            message = f"layers read each other in a circle: {circle}"
            at = written[names[0]].tree.head
            self.problems.append(Diagnostic(message, at, fix=fix, code="cycle", layer=names[0]))

        needs = {name: [producer.get(ref, ref) for ref in (*reads[name], *sized[name])] for name in layers}
        for name in ordered(needs, lambda name: (each for each in needs[name] if each in needs), on_cycle):
            tree = written[name].tree
            for key, ref in layers[name].references():
                if ref not in types and (ref not in producer or producer[ref] in types):
                    self.report_unknown(name, ref, locate_reference(tree, key, ref), producer.get(ref))
            if all(ref in types for ref in reads[name]):
                try:
                    self.add(name, self.with_sizes(name, layers[name], tree, sized[name]), tree)
                except PipelineError as error:
                    self.problems += error.diagnostics

    def report_unknown(self, name: str, ref: str, at: Location, inside: str | None) -> None:
        if inside:
            message = f"`{name}` reads `{ref}`, which cannot be read outside `{inside}`"
            fix = "A value has at most two sequence levels, and a search gives only its beams."
            self.problems.append(Diagnostic(message, at, fix=fix, layer=name, code="inner-name"))
            return
        # Finding a close match is slow, so it is not done for those that will not be shown.
        shown = at not in self.unknown_at and len(self.unknown_at) < MAX_PROBLEMS
        self.unknown_at.add(at)
        message = f"`{name}` reads `{ref}`, but no input or layer has that name"
        close = suggest(ref, (each for each in self.names if each != name)) if shown else None
        self.problems.append(Diagnostic(message, at, fix=close, code="unknown-name", layer=name))

    def check_inner(self, layers: Mapping[str, ParsedLayer], given: Mapping[str, Type]) -> Graph:
        """See `Scope.check_inner`. Parameters are shared with the rest of the spec."""
        outer, inner = self.context, copy.copy(self)
        own = {*layers, *(name for each in layers.values() for name, _ in declared_names(each.tree))}
        # What is given under an outer name is that value; anything else hides the outer one.
        own.update(name for name in given if name in outer.types and given[name].levels != outer.types[name].levels)
        nodes: dict[str, Node] = {}  # a ChainMap writes to its first mapping, so this gets the inner ones
        types = ChainMap(dict(given), _without(outer.types, own))
        inner.context = replace(outer, types=types, nodes=ChainMap(nodes, _without(outer.nodes, own)))
        inner.pairings = []
        inner.add_layers(layers)
        if not layers.keys() <= nodes.keys():
            raise PipelineError  # its causes have been reported
        parameters = {name: self.parameters[name] for node in nodes.values() for name in node.parameters.values()}
        return Graph(given, nodes, tuple(nodes), parameters, tuple(inner.pairings))

    def with_sizes(self, name: str, layer: Layer, tree: Tree, sources: Mapping[str, Location]) -> Layer:
        """The layer, with the size of each other layer that its options name with `{of: NAME}`."""
        types = self.context.types
        for source, at in sources.items():
            if source not in self.names:
                message = f"`of` names `{source}`, but no input or layer has that name"
                refuse(message, at, suggest(source, self.names), code="unknown-name")
            if source not in types and self.problems:
                raise PipelineError  # most likely it has failed, which has been reported
            if source not in types:
                refuse(f"`of` names `{source}`, which `{name}` cannot read", at, code="inner-name")
        if not sources:
            return layer
        parse_layer(name, tree, types)  # refuses a size that the option cannot have
        return substituted(layer, lambda each: types[each].size if each in types else symbolic(each))

    def add(self, own_name: str, layer: Layer, tree: Tree) -> None:
        inner = layer.inner if isinstance(layer, Nested) else {}
        scope = Scope(own_name, layer, tree, self.context, partial(self.check_inner, inner))
        types, reads = self.context.types, layer.names_read()
        for name in reads:
            if types[name].kind == "metric":
                message = f"reads `{name}`, but a metric has no value for a row"
                raise scope.problem(message, types[name], code="reads-metric")
        given = {name: types[name] for name in reads}
        if not layer.takes_dense_parts:
            given = {name: replace(type, dense_parts=()) for name, type in given.items()}
        type = replace(infer(layer, scope, given), name=scope.name)
        _check_shared_options(scope, type)
        for parameter in scope.parameters.values():
            self.declare(scope, parameter)
        roles = {role: parameter.name for role, parameter in scope.parameters.items()}
        node = Node(
            scope.name, scope.layer, type, roles, scope.layer.names_read(), scope.tree.head, tuple(scope.paired)
        )
        for each in [scope.layer.narrowed(node, {each.name for each in scope.followers}), *scope.followers]:
            types[each.name], self.context.nodes[each.name] = each.type, each
        self.pairings += scope.pairings
        self.warnings += [*true_as_number(layer, tree), *scope.warnings]

    def declare(self, scope: Scope, new: Parameter) -> None:
        """Add a parameter, or join it with the one of the same name. A setting given in one place holds for all."""
        old = self.parameters.setdefault(new.name, new)
        user = self.first_user.setdefault(new.name, scope.name)
        if old is new:
            return
        if not same_shape(old.shape, new.shape):
            other = "it also" if user == scope.name else f"`{user}`"
            message = f"needs the weight `{new.name}` to be {list(new.shape)}, but {other} needs {list(old.shape)}"
            fix = "A shared weight has one shape. Make the sizes equal, or give the weights different names."
            if new.name in self.context.tables:
                fix = f"{ONE_VOCABULARY} Or give the weights different names."
            raise scope.problem(message, option="weight", fix=fix, code="shared-shape")
        settings = {key: getattr(new.options, key) for key in new.options.model_fields_set & set(Weight.model_fields)}
        for key in settings.keys() & old.options.model_fields_set:
            if getattr(old.options, key) != settings[key]:
                message = f"gives the shared weight `{new.name}` another `{key}` than `{user}` does"
                raise scope.problem(message, option="weight", fix="Give it in one place only.", code="shared-setting")
        options = old.options.model_copy(update=settings)
        by_row = old.by_row and new.by_row
        self.parameters[new.name] = replace(old, options=options, init=options.init or old.init, by_row=by_row)

    def outputs(self, items: list[Tree], layers: Mapping[str, ParsedLayer]) -> tuple[str, ...]:
        nodes = self.context.nodes
        for item in items:
            name = str(item.value)
            unchecked = name in self.names and name not in self.context.declared_at and self.problems
            if name not in layers and name not in nodes and not unchecked:
                what = "an input, not a layer" if name in self.context.declared_at else "not a layer"
                fix = suggest(name, layers)
            elif name in nodes and isinstance(nodes[name].layer, Metric):
                what, fix = "a metric", "Leave it out: `run` and `evaluate` report every metric."
            else:
                continue
            self.problems.append(Diagnostic(f"the output `{name}` is {what}", item.at, fix=fix, code="bad-output"))
        return tuple(dict.fromkeys(str(item.value) for item in items))


def _without(known: MutableMapping[str, Any], hidden: set[str]) -> MutableMapping[str, Any]:
    """The mapping less some keys. It is copied only if it has one, since it may hold the whole network."""
    if not any(name in known for name in hidden):
        return known
    return {name: each for name, each in known.items() if name not in hidden}


def _size_sources(written: ParsedLayer) -> dict[str, Location]:
    """The values outside a layer whose sizes it takes, or the layers inside it do, and where each is named."""
    names = (each.value["of"] for each in size_references(written.tree))
    found = {str(name.plain()): name.at for name in names}
    for inner in written.layer.inner.values() if isinstance(written.layer, Nested) else ():
        found |= _size_sources(inner)
    own = {name for name, _ in declared_names(written.tree)} if found else ()
    return {name: at for name, at in found.items() if name not in own}


def _check_shared_options(scope: Scope, result: Type) -> None:
    layer, kind = scope.layer, result.kind
    act = layer.act if isinstance(layer, Activated) and layer.act != "identity" else None
    used = {"act": act, **{key: getattr(layer, key, None) for key in ("dropout", "clip_gradient")}}
    for option, given in used.items():
        if given and kind != "dense":
            fix = "Move it to the layer that reads this one."
            message = f"gives {kind} rows, to which `{option}` does not apply"
            raise scope.problem(message, option=option, fix=fix, code=f"gives-{kind}")
    if act in ("softmax", "log_softmax") and result.size == 1:
        fix = "Use `act: sigmoid` or, to weigh steps, `act: sequence_softmax`."
        scope.warn(f"has a {act} over one value, which is the same for every row", option="act", fix=fix)
    if act == "sequence_softmax" and not result.depth:
        fix = "For a softmax over the values of one row, use `act: softmax`."
        raise scope.problem("has no steps for a `sequence_softmax` to run over", option="act", fix=fix, code="no-steps")
