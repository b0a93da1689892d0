"""Checks the `train` and `tune` sections against the network, and resolves how each weight is updated."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.compiler.ensembles import ensemble_problems, trained_ensemble
from pipeline.compiler.schema.optimizer import RULE_DEFAULTS, Optimizer
from pipeline.compiler.schema.train import Train
from pipeline.compiler.schema.tune import Tune
from pipeline.compiler.sharding import sharding_problems
from pipeline.compiler.spec import Spec, UnusedKey
from pipeline.ir.graph import Graph
from pipeline.ir.parameters import DEFAULT, Parameter
from pipeline.ir.scope import OPTIMIZER_SETTINGS
from pipeline.ir.sizes import is_known, same_size
from pipeline.layers.calibration import FittedAfterTraining
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError, suggest
from pipeline.syntax.tree import refuse

# From this many values on, stepping a whole table takes longer than the rest of a usual step.
LARGE_TABLE = 2_000_000
SET_ROWS_ASIDE = "Add `validation: 0.1` under `data`, to set a tenth of the training rows aside."


@dataclass(frozen=True)
class UpdateSettings:
    """How one weight is updated: its own settings, with the optimiser's for the rest."""

    lr_factor: float
    momentum: float
    l1: float
    weight_decay: float
    clip: float | None
    lazy: bool
    early: bool


def update_settings(parameter: Parameter, optimizer: Optimizer) -> UpdateSettings:
    own = parameter.options

    def setting(key: str) -> float:
        return optimizer.setting(key) if getattr(own, key) is None else getattr(own, key)

    return UpdateSettings(
        lr_factor=own.learning_rate,
        momentum=setting("momentum") if "momentum" in RULE_DEFAULTS[optimizer.name] else 0.0,
        l1=setting("l1"),
        weight_decay=setting("l2"),
        clip=own.clip or optimizer.clip,
        lazy=own.update == "lazy" and parameter.by_row,
        early=own.update == "early",
    )


def updated_parameters(graph: Graph, train: Train) -> dict[str, Parameter]:
    """The weights that the optimiser updates. Only the classic formula decays those that no loss depends on."""
    reached = graph if train.optimizer.formula == "classic" else graph.select(graph.losses)
    used = (each for each in graph.parameters.values() if (each.adapts or each.name) in reached.parameters)
    return {each.name: each for each in used if each.trained}


def allows_sparse_updates(parameter: Parameter, train: Train) -> bool:
    """Whether a step changes nothing about a row that its batch does not use."""
    settings = update_settings(parameter, train.optimizer)
    moves_unused_rows = settings.momentum or settings.l1 or settings.weight_decay or train.average
    return parameter.by_row and train.optimizer.name in ("sgd", "adagrad") and not (moves_unused_rows or settings.early)


def can_compile(graph: Graph) -> bool:
    """An early update changes a weight between two backward passes, which a compiled pass would not see."""
    return not any(each.trained and each.options.update == "early" for each in graph.parameters.values())


def labelled_losses(graph: Graph, label: str) -> list[str]:
    """The losses that have one value for each row of this label."""
    levels = graph.type_of(label).depth
    nodes = [graph.nodes[name] for name in graph.losses]
    return [node.name for node in nodes if getattr(node.layer, "label", None) == label and node.type.depth == levels]


def check_training(spec: Spec, graph: Graph) -> list[Diagnostic]:
    """Check the `train` and `tune` sections. Errors are raised, and warnings are returned."""
    errors = [*_monitor_problems(spec, graph), *_tune_problems(spec), *_class_weight_problems(spec, graph)]
    if spec.train.accumulate > 1 and not can_compile(graph):
        message = "`train.accumulate` cannot be used with `update: early`, which changes a weight in each backward pass"
        errors.append(Diagnostic(message, spec.locate("train", "accumulate")))
    if errors := [*errors, *ensemble_problems(graph), *sharding_problems(spec, graph)]:
        raise PipelineError(*errors)
    if not graph.losses:
        return []
    unused = [*_unused_train_options(spec, graph), *_unused_optimizer_options(spec, graph), *_unused_variables(spec)]
    return [*spec.warn_unused(unused), *_weight_advice(spec, graph)]


def require_trainable(spec: Spec, graph: Graph) -> None:
    """Refuse a valid spec that cannot be trained, such as one without a loss."""
    if not graph.losses:
        fix = "Add one, such as `cross_entropy`. A model that is trained already needs only `pipeline export`."
        refuse("there is nothing to train: no layer is a loss", spec.locate("layers"), fix)
    if keys := _missing_validation(spec, graph):
        refuse(f"`train.{keys[0]}` needs validation data", spec.locate("train", keys[0]), SET_ROWS_ASIDE)
    if problems := list(_calibration_problems(spec, graph)):
        raise PipelineError(*problems)
    check_training(spec, graph)


def _calibration_problems(spec: Spec, graph: Graph) -> Iterator[Diagnostic]:
    trained = graph.ancestors(graph.losses)
    for name, node in graph.nodes.items():
        if not isinstance(node.layer, FittedAfterTraining):
            continue
        if name in trained:
            fix = f"Give the loss `{node.layer.input}`, and judge `{name}` with a metric such as `brier`."
            yield Diagnostic(f"`{name}` is fitted after training, so no loss may depend on it", node.at, fix=fix)
        elif unread := {node.layer.label, *graph.select([name]).inputs} - graph.ancestors([*trained, *graph.metrics]):
            yield Diagnostic(f"`{name}` needs the input `{min(unread)}`, which no loss or metric reads", node.at)
        elif not spec.data.validation and not trained_ensemble(graph):
            yield Diagnostic(f"`{name}` is fitted on validation rows, and there are none", node.at, fix=SET_ROWS_ASIDE)


def require_tunable(spec: Spec) -> Tune:
    if spec.document.tune is None:
        example = "tune: {vars: {hidden: [32, 64], rate: {min: 1e-4, max: 0.1, log: true}}}"
        fix = f"Name variables to search, as in:  {example}"
        refuse("the spec has no `tune` section", Location(spec.tree.at.source), fix)
    if not spec.data.validation:
        refuse("trials are compared on validation data, and the spec has none", spec.locate("data"), SET_ROWS_ASIDE)
    return spec.document.tune


def _missing_validation(spec: Spec, graph: Graph) -> list[str]:
    """The keys of `train` that need validation data, if there is none. An ensemble has its folds."""
    train = spec.train
    needs = {
        "early_stopping": train.early_stopping,
        "keep": train.keep == "best",
        "validate_every": train.validate_every,
    }
    return [] if spec.data.validation or trained_ensemble(graph) else [key for key, given in needs.items() if given]


def _tune_problems(spec: Spec) -> Iterator[Diagnostic]:
    known = spec.written.entries_of("vars")
    for name in spec.document.tune.vars if spec.document.tune else ():
        if name not in known:
            fix = suggest(name, known) or f"Give it a value under `vars`, and use it as `${name}`."
            at = spec.locate("tune", "vars", name)
            yield Diagnostic(f"`tune` searches `{name}`, which is not a variable", at, fix=fix)


def _monitor_problems(spec: Spec, graph: Graph) -> Iterator[Diagnostic]:
    monitor = spec.train.monitor
    if monitor == "loss":
        return
    known = ["loss", *graph.metrics, *graph.losses]
    if monitor not in known and monitor.rpartition(".")[0] not in graph.metrics:
        at = spec.locate("train", "monitor")
        yield Diagnostic(f"`train.monitor` is `{monitor}`, which is no loss or metric", at, fix=suggest(monitor, known))


def _class_weight_problems(spec: Spec, graph: Graph) -> Iterator[Diagnostic]:
    for name, weights in spec.train.class_weights.items():
        at = spec.locate("train", "class_weights", name)
        labels = [each for each, type in graph.inputs.items() if type.kind == "ids" and labelled_losses(graph, each)]
        if name not in labels:
            message = f"class weights are for an `ids` input that is the `label` of a loss, and `{name}` is not one"
            yield Diagnostic(message, at, fix=suggest(name, labels))
        elif isinstance(weights, list) and not same_size(len(weights), graph.inputs[name].size):
            yield Diagnostic(f"`{name}` has {graph.inputs[name].size} classes, but {len(weights)} class weights", at)


def _unused_train_options(spec: Spec, graph: Graph) -> Iterator[UnusedKey]:
    train, schedule = spec.train, spec.train.schedule
    for key in _missing_validation(spec, graph):
        yield ("train", key), "there is no validation data"
    if trained_ensemble(graph):
        unread = {"keep"} if spec.document.tune else {"keep", "monitor", "goal"}
        for key in sorted(unread & train.model_dump(exclude_defaults=True).keys()):
            yield ("train", key), "each member of an ensemble keeps the weights with the least loss on its fold"
    elif not (train.early_stopping or train.keeps_best or spec.document.tune):
        for key in sorted({"monitor", "goal"} & train.model_dump(exclude_defaults=True).keys()):
            yield ("train", key), "only `early_stopping`, `keep: best` and `tune` choose by it"
    if train.compile and not can_compile(graph):
        yield ("train", "compile"), "a weight has `update: early`"
    elif train.compile and train.shard == "all":
        yield ("train", "compile"), "with `shard: all`, several processes run the layers one by one"
    if schedule.spans_the_run and "unit" in schedule.model_fields_set:
        yield ("train", "schedule", "unit"), "without `over`, the schedule spans the whole run"
    if schedule.floor >= 1 and (schedule.factor or 0) <= 1 and schedule.power >= 0:
        yield ("train", "schedule", "name"), "`floor` is a factor on the rate, and this one holds it constant"


def _unused_optimizer_options(spec: Spec, graph: Graph) -> Iterator[UnusedKey]:
    optimizer, updated = spec.train.optimizer, updated_parameters(graph, spec.train).values()
    if optimizer.nesterov and not any(update_settings(each, optimizer).momentum for each in updated):
        yield ("train", "optimizer", "nesterov"), "there is no `momentum`"
    for key in ("momentum", "l1", "l2", "clip"):
        # A weight's own value replaces the optimiser's.
        own_values = {getattr(each.options, key) for each in updated}
        if getattr(optimizer, key) and updated and own_values.isdisjoint({None, getattr(optimizer, key)}):
            yield ("train", "optimizer", key), f"every weight has its own `{key}`"


def _unused_variables(spec: Spec) -> Iterator[UnusedKey]:
    if spec.document.tune:
        sections = {key: each for key, each in spec.written.plain().items() if key != "tune"}
        text = json.dumps(sections, ensure_ascii=False)
        for name in spec.document.tune.vars:
            if not re.search(rf'\$[^"]*\b{re.escape(name)}\b', text.replace('\\"', "")):
                yield ("tune", "vars", name), f"the spec never uses `${name}`"


def _weight_advice(spec: Spec, graph: Graph) -> Iterator[Diagnostic]:
    rule, updated = spec.train.optimizer.name, updated_parameters(graph, spec.train)
    users = {name: node for node in reversed(list(graph.nodes.values())) for name in node.parameters.values()}
    for name, node in reversed(users.items()):
        parameter, at = graph.parameters[name], node.at
        own = parameter.options
        if not parameter.trained:
            continue
        if name not in updated:
            for key in OPTIMIZER_SETTINGS:
                if getattr(own, key) and getattr(own, key) != getattr(DEFAULT, key):
                    message = f"`{key}` has no effect on `{name}`: no loss depends on it"
                    yield Diagnostic(message, at, severity="warning")
            continue
        if own.momentum and "momentum" not in RULE_DEFAULTS[rule]:
            yield Diagnostic(f"`{name}` has a `momentum`, which {rule} does not use", at, severity="warning")
        if own.lora:
            if own.update != "exact":
                yield Diagnostic(f"`update` has no effect on `{name}`, which has `lora`", at, severity="warning")
            continue
        if own.update == "lazy" and not parameter.by_row:
            message = f"`update: lazy` does nothing for `{name}`: every step uses all of its rows"
            yield Diagnostic(message, at, severity="warning")
        large = parameter.by_row and is_known(parameter.size) and parameter.size >= LARGE_TABLE
        if large and "update" not in own.model_fields_set and not allows_sparse_updates(parameter, spec.train):
            message = f"every step will update all {parameter.shape[0]:,} rows of `{name}`"
            fix = "To update only the rows that a batch uses, give it `weight: {update: lazy}`."
            yield Diagnostic(message, at, fix=fix, severity="note")
