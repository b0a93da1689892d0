"""The top level of a spec."""

from typing import Any, Literal

from pydantic import Field

from pipeline.compiler.schema.data import Data
from pipeline.compiler.schema.inputs import Input
from pipeline.compiler.schema.report import Report
from pipeline.compiler.schema.train import Train
from pipeline.compiler.schema.tune import Tune
from pipeline.ir.options import OneOrMore, Options

VERSION = 1


class Block(Options):
    """Layers that can be used many times, as `op: NAME`."""

    description: str | None = None
    """What it computes."""
    args: dict[str, Any] = {}
    """Its variables, each with its default; `null` for one that must be given."""
    layers: dict[str, Any] = Field(min_length=1)
    """Its layers. The last is its result."""


class Document(Options):
    version: int = Field(1, ge=1, le=VERSION)
    """The version of the spec format."""
    description: str | None = None
    """What the model is for."""
    vars: dict[str, Any] = {}
    """Values to use as `$name`, and to change with `--set name=value`."""
    imports: OneOrMore[str] | None = None
    """YAML files whose `blocks` this spec can use, relative to the spec."""
    blocks: dict[str, Block] = {}
    """Groups of layers that can be used as ops."""
    inputs: dict[str, Input] = Field(min_length=1)
    """The data that the network reads, labels included."""
    layers: dict[str, Any] = Field(min_length=1)
    """The layers, losses and metrics, in any order."""
    outputs: OneOrMore[str] | None = None
    """The layers that `predict` and `export` give. By default, the predictions that the losses read."""
    init: Literal["torch", "normal", "small_embeddings"] = "torch"
    """How weights start unless they say.

    `normal` gives matrices the std 1/sqrt(rows), and biases zero. `small_embeddings` is as in torch, but gives
    embeddings the std 0.02 in place of 1.
    """
    weights: str | None = None
    """A safetensors file or a run folder with trained weights, relative to the spec."""
    data: Data = Field(default_factory=Data)
    """The files to train and test on."""
    train: Train = Field(default_factory=Train)
    """How to train."""
    report: Report = Field(default_factory=Report)
    """What the report of a run shows."""
    tune: Tune | None = None
    """What `pipeline tune` searches."""
