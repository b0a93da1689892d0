"""The `train` section."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from pipeline.compiler.schema.optimizer import Average, Optimizer, Schedule
from pipeline.ir.options import Abbreviated, NonNegative, OneOrMore, Options, Size
from pipeline.ir.parameters import Weight


class EarlyStopping(Abbreviated):
    """A number alone is the `patience`."""

    main_key = "patience"

    patience: Size
    """Stop after this many validations in a row without a better `monitor`."""
    min_change: NonNegative = 0.0
    """A smaller gain does not count."""


class Start(Abbreviated):
    """Starting values for some of the weights. A text alone is `weights`."""

    main_key = "weights"

    weights: str | None = None
    """A run folder or a safetensors file. Weights are matched by name."""
    vectors: str | None = None
    """A text file with a word and its numbers on each line, as GloVe, word2vec and fastText write."""
    only: OneOrMore[str] | None = None
    """The layers or weights to set. `*` stands for any text."""
    skip: OneOrMore[str] | None = None
    """The layers or weights to leave at their usual starting values."""
    extend_vocabulary: bool = False
    """Add the new words and classes of the training rows to the run's own, which keep their weights."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.weights is None) == (self.vectors is None):
            raise ValueError("needs either `weights` or `vectors`")
        if self.vectors is not None and not self.only:
            raise ValueError("needs `only`, to name the embedding that takes the vectors")
        if self.vectors is not None and self.extend_vocabulary:
            raise ValueError("can extend only the vocabularies of a run, under `weights`")
        return self


class Train(Options):
    epochs: NonNegativeInt = 10
    """Passes over the training data."""
    steps: Size | None = None
    """Train for this many steps, or for `epochs` if that is also given and is shorter."""
    batch_size: Size = 128
    """Samples in a step, over all processes together."""
    accumulate: Size = 1
    """Compute a step's batch in this many parts, and sum their gradients. That takes less memory."""
    shuffle: bool = True
    """Take the samples in a new order in each epoch."""
    seed: NonNegativeInt = 0
    """Decides the starting weights, the order of the samples and dropout."""
    reduction: Literal["mean", "sum"] = "mean"
    """Whether a step follows the loss per sample, or its sum over the batch."""
    optimizer: Optimizer = Field(default_factory=Optimizer.model_construct)
    """The update rule and its settings."""
    schedule: Schedule = Field(default_factory=Schedule.model_construct)
    """How the learning rate changes over the run."""
    average: Average | None = None
    """Validate and save the mean of the recent weights."""
    precision: Literal["float32", "tf32", "bf16"] = "float32"
    """`tf32` lets a GPU use TF32 for matrix products, in training and serving; under `float32` nothing does.
    `bf16` runs a training step's matrix products in bfloat16. Weights are float32 under all three."""
    compile: bool = False
    """Compile the training step with `torch.compile`. The first steps then take longer."""
    shard: Literal["none", "tables", "all"] = "none"
    """What several processes split among them, with its optimiser state: large tables, by rows; or with `all`, the
    other large weights too, by FSDP."""
    class_weights: dict[str, Literal["balanced"] | list[NonNegative] | dict[str, NonNegative]] = {}
    """For a label input: `balanced`, a weight for each id, or weights by class name (1 for the rest)."""
    start_from: OneOrMore[Start] | None = None
    """Fine-tune from some of another run's weights, or from pretrained vectors."""
    weights: dict[str, Weight] = {}
    """Settings for the weights or layers that each pattern names; `*` stands for any text. Later patterns win."""
    monitor: str = "loss"
    """The validation figure that decides which weights are best: `loss`, or a metric."""
    goal: Literal["min", "max"] | None = None
    """Which way `monitor` is better. The default is `min` for losses and errors, and otherwise `max`."""
    early_stopping: EarlyStopping | None = None
    """Stop when `monitor` no longer improves."""
    keep: Literal["best", "last"] | None = None
    """The weights to save. The default is `best` with early stopping, and otherwise `last`."""
    validate_every: Size | None = None
    """Validate after this many steps, as well as after each epoch.

    With `steps` there is no validation after each epoch, and the default gives 20 validations.
    """
    checkpoint_every: Size | None = None
    """Save a checkpoint after this many steps, as well as after each epoch. The default is by time."""

    @property
    def keeps_best(self) -> bool:
        return self.keep == "best" if self.keep else self.early_stopping is not None
