"""What a layer declares about its behaviour, so that passes know how they may rearrange it."""

from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class Traits:
    random_in_training: bool = False
    random_at_inference: bool = False
    mixes_rows: bool = False  # at inference, a sample's result depends on the rest of its batch
    has_state: bool = False  # training updates it from each batch that it sees, as in batch norm
    clips_gradient: bool = False  # its backward pass is not linear, so gradients cannot be summed before it
    stackable: bool = False  # several such layers can run as one, on their rows laid end to end
    stacks_weights: bool = False  # also if they have weights, which `forward` then gets stacked on a new first axis

    def __or__(self, other: "Traits") -> "Traits":
        return Traits(**{each.name: getattr(self, each.name) or getattr(other, each.name) for each in fields(self)})

    @property
    def is_pure(self) -> bool:
        """Whether one run can stand for several runs on the same values, forward and backward."""
        return not (self.random_in_training or self.random_at_inference or self.has_state or self.clips_gradient)


PURE = Traits()
STACKABLE = Traits(stackable=True)
STACKABLE_WITH_WEIGHTS = Traits(stackable=True, stacks_weights=True)
UNDECLARED = Traits(random_in_training=True, has_state=True, clips_gradient=True)  # no pass moves or merges it
