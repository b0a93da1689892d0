"""From the source framework's parameters to the spec's tensors."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from converters.core.checking import CheckedSpec
from converters.core.notes import Notes
from converters.core.recording import SourceParameter
from pipeline.syntax.diagnostics import closest

Values = dict[str, np.ndarray | None]  # by the source's names; None is a damaged parameter that has been reported


def spec_tensors(
    spec: CheckedSpec, checkpoint: Values | None, notes: Notes, if_missing: Sequence[str] = ()
) -> dict[str, np.ndarray] | None:
    """The content of the weights file, or None if there are no values or some are wrong.

    `if_missing` is the advice for a checkpoint that lacks parameters.
    """
    parameters = {each.name: each for each in spec.draft.recording.parameters}
    values = _values(list(parameters.values()), checkpoint, notes, if_missing)
    if spec.graph is None:
        return None
    stored: Counter[str] = Counter()
    for weight, tensor in spec.tensors.items():
        stored[weight.parameter] += tensor.size
    for each in parameters.values():
        if stored[each.name] > each.size:
            notes.warn(
                f"`{each.name}` is shared by layers that store it in different layouts, so each gets a copy",
                "They compute the same numbers, but further training moves the copies apart.",
                origin=each.origin,
            )
    if unmatched := spec.graph.parameters.keys() - {tensor.name for tensor in spec.tensors.values()}:
        notes.unsupported(f"no parameter of the source corresponds to these weights: {', '.join(sorted(unmatched))}")
    if values is None:
        return None
    tensors = {}
    for weight, tensor in spec.tensors.items():
        array = values[weight.parameter].reshape(parameters[weight.parameter].dims)
        for function, arguments in weight.steps:
            array = function(array, *arguments)
        tensors[tensor.name] = array.reshape(tensor.shape).astype(np.float32, copy=False)
    return tensors


def with_random_init(parameters: Sequence[SourceParameter], checkpoint: Values, notes: Notes) -> Values:
    """The checkpoint, with initial values for the parameters that it lacks."""
    lacking = [each for each in parameters if each.name not in checkpoint]
    if drawn := [f"`{each.name}`" for each in lacking if each.values is None]:
        report = notes.warn if checkpoint else notes.inform
        report(f"these parameters are untrained, and get their usual random start: {', '.join(drawn)}")
    random = np.random.default_rng(0)
    return checkpoint | {each.name: _initial(each, random) for each in lacking}


def _values(
    parameters: list[SourceParameter], checkpoint: Values | None, notes: Notes, if_missing: Sequence[str]
) -> Mapping[str, np.ndarray] | None:
    if checkpoint is None:
        if all(each.values is None for each in parameters):
            return None
        checkpoint = with_random_init(parameters, {}, notes)
    extra = sorted(checkpoint.keys() - {each.name for each in parameters})
    found = {}
    for each in parameters:
        array = checkpoint.get(each.name, each.values)
        if array is not None and array.size == each.size:
            found[each.name] = array
        elif array is not None:
            shape = " x ".join(map(str, each.dims))
            message = f"the parameter `{each.name}` holds {array.size} values, but the layer needs {each.size}"
            notes.error(f"{message} ({shape})", origin=each.origin)
    if missing := [each for each in parameters if each.name not in checkpoint and each.values is None]:
        message = f"the weights lack {len(missing)} of the network's {len(parameters)} parameters"
        notes.error(message, *(_missing(each, extra) for each in missing), *if_missing)
    if extra:
        notes.warn(f"the weights also hold what the network does not use: {', '.join(extra)}")
    return found if len(found) == len(parameters) else None


def _missing(parameter: SourceParameter, extra: list[str]) -> str:
    place = f", of the layer at line {parameter.origin.line}" if parameter.origin else ""
    similar = closest(parameter.name, extra)
    return f"`{parameter.name}`{place}" + (f"; they do hold `{similar}`" if similar else "")


def _initial(parameter: SourceParameter, random: np.random.Generator) -> np.ndarray:
    if parameter.values is not None:
        return parameter.values
    start = parameter.start
    unit = random.uniform(-1, 1, parameter.size) if start.uniform else random.standard_normal(parameter.size)
    return (start.mean + start.spread * unit).astype(np.float32)
