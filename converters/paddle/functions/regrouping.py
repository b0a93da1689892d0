"""Layers that change the number of rows. Several rows for one sample become a sequence."""

from collections.abc import Sequence
from dataclasses import replace

from converters.paddle import notes
from converters.paddle.functions.dense import declare_matrices, matrices
from converters.paddle.functions.geometry import shaped
from converters.paddle.network.arguments import listed
from converters.paddle.network.attributes import (
    BaseActivation,
    BiasAttr,
    ExtraAttr,
    ParamAttr,
    ParamAttrs,
    SequenceSoftmax,
    Softmax,
    Tanh,
)
from converters.paddle.network.layer import VECTOR_KINDS, Layer, current, need, placeholder, record
from converters.paddle.network.parameters import bias, weight
from converters.paddle.network.registry import legacy
from converters.paddle.network.traversal import ancestors


@legacy("to_sequence, from_sequence", prefix="resize")
def resize_layer(input: Layer, size: int, name: str = "") -> Layer:
    pieces = _pieces(input)
    total = input.size * pieces
    if size < 1 or total % size:
        notes.unsupported(
            f"{current().function} makes rows of {size} from the {total} values of {input.label}, "
            "which joins values of different samples"
        )
        return placeholder(name, size, input)
    if pieces > 1:
        part = None if total == size else "joined"
        input = shaped("from_sequence", name, [total], part=part, input=input).steps_of(input, extra=-1)
    if total > size:
        return shaped("to_sequence", name, [size], input=input, width=size).steps_of(input, extra=1)
    return input if pieces > 1 else shaped("reshape", name, [size], input=input, shape=size)


def _pieces(layer: Layer) -> int:
    """The number of a layer's rows that come from one row that `to_sequence` split."""
    alike = ancestors([layer], lambda each: [] if each.extra_levels else each.shares_steps_with)
    return next((each.reads[0].size // each.size for each in alike if each.op == "to_sequence"), 1)


@legacy("transpose_batch")
def trans_layer(input: Layer, name: str = "", layer_attr: ExtraAttr | None = None) -> Layer:
    notes.warn(
        f"{current().function} swaps the rows of a batch with its columns, so it needs batches of {input.size} rows",
        "To transpose each sample by itself, use the ops `reshape` and `transpose` in the spec.",
    )
    return shaped("transpose_batch", name, [input.size], input=input, layer_attr=layer_attr)


@legacy("fc, take_columns")
def selective_fc_layer(
    input: Layer | Sequence[Layer],
    size: int,
    select: Layer | None = None,
    act: BaseActivation | None = None,
    name: str = "",
    pass_generation: bool = False,
    has_selected_colums: bool = True,
    mul_ratio: float = 0.02,
    param_attr: ParamAttrs = None,
    bias_attr: BiasAttr = None,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    inputs, act = listed(input), act or Tanh()
    stored = declare_matrices(name, inputs, param_attr, size, by_row=True)
    if select and not has_selected_colums:
        notes.warn(f"without has_selected_colums, legacy took {select.label} as one more input, and so does the spec")
        stored.append(weight(name, ParamAttr(initial_mean=0.0), size, select.size, index=len(inputs)))
        inputs, select = [*inputs, select], None
    for each in inputs:
        need(each, VECTOR_KINDS)
    stored = [replace(each, transposed=True) for each in stored]
    options = {"input": inputs, "size": size, **matrices(inputs, stored), "bias": bias(name, bias_attr, size)}
    if select is None:
        return record("fc", name, size, **options, act=act, layer_attr=layer_attr)
    need(select, ("sparse_binary", "sparse_float"))
    notes.inform(
        f"the columns that {select.label} selects become a sequence, since only the data says how many they are"
    )
    if pass_generation and isinstance(act, Softmax):
        notes.warn("with pass_generation, legacy's softmax ran over the whole batch; the spec's runs over each sample")
    every = record("fc", name, size, part="all", **options)
    picked = record("take_columns", name, size, input=every, columns=select, layer_attr=layer_attr)
    return picked.set(act=SequenceSoftmax() if isinstance(act, Softmax) else act).defer(lambda: _score_as_rows(picked))


def _score_as_rows(picked: Layer) -> None:
    """Give each cost or evaluator of the selected columns one row to compare with its label, not a sequence."""
    rows: dict[int, Layer] = {}
    for reader in list(picked.network.layers):
        if reader.options.get("input") is picked and (label := reader.options.get("label")):
            length = picked.size if label.kind == "ids" else label.size
            if length not in rows:
                rows[length] = record("from_sequence", picked.name, length, part="row", input=picked, length=length)
            reader.set(input=rows[length])
