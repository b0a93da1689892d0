"""The v2 trainer, optimisers, parameters and inference. A script runs until it would start computing."""

import inspect
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NoReturn

from converters.paddle import notes, selection
from converters.paddle.network.layer import Layer, current
from converters.paddle.network.traversal import as_list
from converters.paddle.notes import ConfigError
from converters.paddle.python2.missing import Missing, MissingModule
from converters.paddle.records import model_file
from converters.paddle.records.builder import add_model
from converters.paddle.runtime import v1
from converters.paddle.runtime.capture import NetworkComplete, ReaderUse, captured
from converters.paddle.runtime.parameters import Parameters
from converters.paddle.training import settings as legacy

ENGINE = MissingModule(
    "py_paddle", "it is legacy's engine, which does not run here", "Convert the network alone with --entry."
)


def init(**flags: Any) -> None:
    """Do nothing: devices and thread counts are chosen when the spec is run."""


class V2Optimizer:
    """A v2 optimiser. It takes the arguments of its v1 method, then those of `settings()`."""

    method: type[legacy.BaseSGDOptimizer] = legacy.MomentumOptimizer

    def __init__(self, *arguments: Any, **options: Any) -> None:
        own = {name: options.pop(name) for name in inspect.signature(self.method).parameters if name in options}
        options = {"learning_method": self.method(*arguments, **own), **options, "batch_size": None}
        self.settings = legacy.Settings()
        self.settings.update(**legacy.keys_of(**options))
        captured.training.settings = self.settings  # until a trainer says which one it uses
        captured.training.is_v2 = True

    def enable_types(self) -> list[Any]:
        return []

    def create_local_updater(self) -> Any:
        return Missing("create_local_updater()", ENGINE)


class Topology:
    def __init__(self, layers: Any, extra_layers: Any = None) -> None:
        self.layers, self.extra_layers = as_list(layers), as_list(extra_layers or [])
        self.selected = selection.select(self.layers, self.extra_layers)
        if captured.outputs is None:
            self.choose()

    def choose(self, parameters: Any = None) -> None:
        """Make this the network that is converted, with these values."""
        captured.outputs, captured.extra_layers = self.layers, self.extra_layers
        if isinstance(parameters, Parameters):
            captured.parameters = parameters

    def proto(self) -> "Topology":
        return self

    def data_type(self) -> list[tuple[str, Any]]:
        return [(slot.name, slot.type) for slot in self.selected.slots]

    def serialize_for_inference(self, stream: Any) -> None:
        stream.close()
        if Path(stream.name).stat().st_size == 0:
            Path(stream.name).unlink()  # made by the script's `open` a moment ago, and of no use empty


def parse_network(output_layers: Any, *others: Any, extra_layers: Any = None) -> Topology:
    return Topology([layer for layers in (output_layers, *others) for layer in as_list(layers)], extra_layers)


def create(layers: Any) -> Parameters:
    topology = Topology(layers)
    topology.choose(Parameters(topology.selected.parameters))
    return captured.parameters


def parse_optimizer_config(optimizer_conf: Any, config_arg_str: str = "") -> Any:
    optimizer_conf()
    return Missing("parse_optimizer_config()", ENGINE)


def dump_v2_config(topology: Any, *_: Any, **__: Any) -> NoReturn:
    Topology(topology).choose()
    raise NetworkComplete


def merge_v2_model(net: Any, param_file: str, output_file: str) -> NoReturn:
    """Convert the network and the parameters, which legacy's function merged into one file."""
    with open(param_file, "rb") as file:  # noqa: PTH123  (this `open` also looks in the script's folder)
        infer(net, Parameters.from_tar(file))


class SGD:
    def __init__(
        self,
        cost: Any,
        parameters: Any,
        update_equation: Any,
        extra_layers: Any = None,
        is_local: bool = True,
        pserver_spec: Any = None,
        use_etcd: bool = True,
    ) -> None:
        if not isinstance(update_equation, V2Optimizer):
            fix = "Write, for example, update_equation=paddle.optimizer.Adam()."
            raise ConfigError(f"`update_equation` cannot be {update_equation!r}", fix)
        self.topology, self.parameters, self.optimizer = Topology(cost, extra_layers), parameters, update_equation
        self.choose()

    def choose(self) -> None:
        self.topology.choose(self.parameters)
        captured.training.settings = self.optimizer.settings

    def get_topology_proto(self) -> Topology:
        return self.topology

    def train(self, reader: Any, num_passes: int = 1, event_handler: Any = None, feeding: Any = None) -> NoReturn:
        if not callable(reader):
            raise ConfigError("`reader` must be a function that gives batches", "Write paddle.batch(rows, 32).")
        self.choose()
        training = captured.training
        training.passes, training.shuffle = int(num_passes), captured.shuffles
        training.batch_size = getattr(reader, "batch_size", training.batch_size)
        captured.data["train"] = ReaderUse(reader, feeding, notes.here())
        captured.event_handler = event_handler
        raise NetworkComplete

    def test(self, reader: Any, feeding: Any = None) -> SimpleNamespace:
        captured.data["test"] = ReaderUse(reader, feeding, notes.here())
        return SimpleNamespace(cost=0.0, metrics={})

    def save_parameter_to_tar(self, f: Any) -> None:
        self.parameters.to_tar(f)


def load_model(file: IO[bytes]) -> list[Layer]:
    """Record the network of a merged model or a serialised topology, and give its outputs."""
    model = model_file.read(file)
    if model.optimization:
        v1.Settings(**model.optimization)
    add_model(model)
    return [layer for name in current().output_names if (layer := current().find(name))]


class Inference:
    def __init__(self, *arguments: Any, output_layer: Any = None, parameters: Any = None, fileobj: Any = None) -> None:
        # Releases differ on whether the layers or the parameters come first.
        layers = [argument for argument in arguments if not isinstance(argument, Parameters)]
        if fileobj is not None:
            output_layer = load_model(fileobj)
        self.topology = Topology(layers[0] if layers else output_layer)
        self.parameters = next((each for each in arguments if isinstance(each, Parameters)), parameters)
        self.topology.choose(self.parameters)

    def infer(self, *_: Any, **__: Any) -> NoReturn:
        self.topology.choose(self.parameters)
        raise NetworkComplete

    iter_infer = iter_infer_field = infer


def infer(output_layer: Any, parameters: Any = None, *_: Any, **__: Any) -> NoReturn:
    Inference(output_layer=output_layer, parameters=parameters).infer()


OPTIMIZERS: dict[str, Any] = {
    name: type(name, (V2Optimizer,), {"method": getattr(legacy, f"{name}Optimizer")})
    for name in ("Momentum", "Adam", "Adamax", "AdaGrad", "DecayedAdaGrad", "AdaDelta", "RMSProp")
} | {"Optimizer": V2Optimizer, "ModelAverage": legacy.ModelAverage, "L2Regularization": legacy.L2Regularization}
_EVENTS = "BeginPass EndPass BeginIteration EndIteration EndForwardBackward TestResult WithMetric"
EVENTS = {name: type(name, (), {}) for name in _EVENTS.split()}
