"""Add layer records to the network in their order, with the recurrent groups that they open and close."""

import contextlib
from dataclasses import dataclass, field

from converters.paddle import notes
from converters.paddle.functions import generation, groups
from converters.paddle.functions.declarations import Inputs, Outputs
from converters.paddle.network.attributes import ParamAttr
from converters.paddle.network.layer import Layer, current
from converters.paddle.records.layers import activation, add_evaluator, add_layer, plain_type
from converters.paddle.records.model_file import StoredModel
from converters.paddle.records.schema import Record
from pipeline.syntax.diagnostics import suggest


def parameter_attr(fields: Record) -> ParamAttr:
    """An attribute with exactly these of legacy's parameter settings."""
    attr = ParamAttr()
    attr.attr = fields
    return attr


@dataclass
class _OpenGroup:
    group: groups.RecurrentGroup
    closing: contextlib.ExitStack
    reverse: bool
    out_links: list[str] = field(default_factory=list)
    generator: Record | None = None
    word: Layer | None = None  # of a generator: the id that was chosen at the step before
    start: int = 0
    statics: dict[str, Layer] = field(default_factory=dict)  # layers outside, by their names inside


class RecordBuilder:
    """Adds records to the network, and tracks the open groups. It takes names without their `@GROUP`."""

    def __init__(self) -> None:
        self.open: list[_OpenGroup] = []

    @property
    def innermost(self) -> _OpenGroup:
        if not self.open:
            raise notes.ConfigError(f"{current().function} is called outside a recurrent layer group")
        return self.open[-1]

    def find(self, name: str) -> Layer:
        if self.open and name in self.innermost.statics:
            return self.innermost.statics[name]
        scope = current().scope
        while (layer := current().find(name, scope)) is None and scope:
            scope = scope.outer
        if layer is None:
            fix = suggest(name, [each.name for each in current().layers if each.is_named])
            raise notes.ConfigError(f"there is no layer called `{name}` before this one", *filter(None, [fix]))
        return layer

    def begin_group(self, name: str, in_links: list[str], reverse: bool) -> None:
        sequences, closing = [self.find(each) for each in in_links], contextlib.ExitStack()
        group = closing.enter_context(groups.open_group(name))
        for each in sequences:
            groups.step_of(each, group)
        self.open.append(_OpenGroup(group, closing, reverse))

    def add_memory(self, link: str, size: int, fields: Record) -> None:
        """Add a memory from the fields of a MemoryConfig, with `boot_bias` as a `ParamAttr`."""
        target, opened = fields.get("layer_name"), self.open[-1] if self.open else None
        boot = self.find(fields["boot_layer_name"]) if "boot_layer_name" in fields else None
        if opened and opened.generator and [target] == opened.out_links[:1]:
            opened.word = opened.statics[link] = generation.previous_word(size)
            opened.start = fields.get("boot_with_const_id", 0)
        elif opened and boot and target == link:  # it holds its own value, which is how a StaticInput is stored
            opened.statics[link] = boot
        else:
            start = fields.get("boot_bias"), activation(fields.get("boot_bias_active_type"))
            memory = groups.memory(None, size, link, False, boot, *start, fields.get("boot_with_const_id"))
            assert isinstance(memory, groups.MemoryLayer)
            memory.target = target

    def end_group(self) -> None:
        opened = self.innermost
        group, results = opened.group, [self.find(name) for name in opened.out_links]
        if opened.generator is None:
            results = groups.step_results(results, group)
            self.open.pop().closing.close()
            groups.finish_group(group, results, opened.reverse, [])
            return
        end_mark = self.find(opened.generator["eos_layer_name"])
        self.open.pop().closing.close()
        chosen, *others = results
        if chosen.op != "argmax" or end_mark.op != "equals" or opened.word is None:
            message = f"the generator of {group.label} needs a 'maxid' layer, a memory of it, and an 'eos_id' layer"
            raise notes.ConfigError(message, "Other ways to choose the next id are not converted.")
        for each in (chosen, end_mark):
            current().layers.remove(each)
        limits = [opened.generator.get(key, 1) for key in ("beam_size", "max_num_frames", "num_results_per_sample")]
        search = generation.SearchOptions(opened.start, end_mark.options["value"], *limits)
        search.finish(group, opened.word, [chosen.options["input"], *others], [*opened.statics.values()], chosen.name)


def _base(name: str) -> str:
    return name.partition("@")[0]


def _linked(group: Record, key: str) -> list[str]:
    return [_base(link["layer_name"]) for link in group.get(key, [])]


class _ModelReader:
    """Reads a stored ModelConfig, in which the names of a group's layers end in `@GROUP`."""

    def __init__(self, config: Record) -> None:
        self.config, self.builder = config, RecordBuilder()
        self.parameters = {each["name"]: each for each in config.get("parameters", [])}
        self.groups = {each["name"]: each for each in config.get("sub_models", [])}
        memories = [each for group in self.groups.values() for each in group.get("memories", [])]
        self.memories = {each["link_name"]: each for each in memories}

    def attr(self, name: str | None) -> ParamAttr | None:
        return parameter_attr(self.parameters.get(name, {}) | {"parameter_name": name}) if name else None

    def read_scope(self, scope: str) -> None:
        def own(key: str) -> list[Record]:
            return [each for each in self.config.get(key, []) if each["name"].partition("@")[2] == scope]

        for record in own("layers"):
            name = record["name"]
            if record["type"] == "recurrent_layer_group":
                self.read_group(self.groups[name])
            elif name in self.memories:
                fields = {key: _base(each) if "layer" in key else each for key, each in self.memories[name].items()}
                fields["boot_bias"] = self.attr(fields.get("boot_bias_parameter_name"))
                self.builder.add_memory(_base(name), record["size"], fields)
            elif "agent" not in record["type"] and not current().find(_base(name), current().scope):
                with notes.concerning(_base(name)):  # the others stand for a group's inputs and results
                    add_layer(self.resolved(record))
        for record in own("evaluators"):
            layers = [self.builder.find(_base(name)) for name in record.get("input_layers", [])]
            add_evaluator(record | {"name": _base(record["name"])}, layers)

    def read_group(self, group: Record) -> None:
        self.builder.begin_group(_base(group["name"]), _linked(group, "in_links"), group.get("reversed", False))
        self.builder.innermost.out_links = _linked(group, "out_links")
        if generator := group.get("generator"):
            self.builder.innermost.generator = generator | {"eos_layer_name": _base(generator["eos_layer_name"])}
        self.read_scope(group["name"])
        self.builder.end_group()

    def resolved(self, record: Record) -> Record:
        inputs = record.get("inputs", [])
        for each in inputs:
            each["layer"] = self.builder.find(_base(each["input_layer_name"]))
            each["attr"] = self.attr(each.get("input_parameter_name"))
            if plain_type(record["type"]) == record["type"] and "scale" in (norm := each.get("norm_conf", {})):
                norm["scale"] *= norm["size"]  # it is stored divided, except for MKL-DNN
        for operator in record.get("operator_confs", []):
            operands = [inputs[index] for index in operator["input_indices"]]
            operands[0] |= {"operator_conf": operator, "operands": [each["layer"] for each in operands]}
        if "operator_confs" in record:
            inputs = [each for each in inputs if each.keys() & {"proj_conf", "operator_conf"}]
        bias = self.attr(record.get("bias_parameter_name")) or False
        return record | {"name": _base(record["name"]), "inputs": inputs, "bias": bias}


def add_model(model: StoredModel) -> None:
    """Record a stored model's layers, inputs and outputs."""
    _ModelReader(model.config).read_scope("")
    for name, type in model.types.items():
        if layer := current().find(name):
            layer.data_type = type
    Inputs(*model.config.get("input_layer_names", []))
    Outputs(*map(_base, model.config.get("output_layer_names", [])))
