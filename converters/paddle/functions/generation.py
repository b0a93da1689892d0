"""Generating sequences with a beam search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from converters.paddle import notes
from converters.paddle.functions import groups
from converters.paddle.functions.dense import embedding_layer
from converters.paddle.functions.groups import GENERATED, BaseGeneratedInput, RecurrentGroup
from converters.paddle.network.attributes import ParamAttr
from converters.paddle.network.layer import Layer, current, record
from converters.paddle.network.registry import legacy, public
from converters.paddle.network.traversal import ancestors, as_list


class GeneratedInput(BaseGeneratedInput):
    def __init__(self, size: int, embedding_name: str, embedding_size: int) -> None:
        self.size, self.embedding_name, self.embedding_size = size, embedding_name, embedding_size


public(GeneratedInput, becomes="`word` of a `beam_search`, and an `embedding`")
public(GeneratedInput, "GeneratedInputV2", "v2_layer")  # release 0.10's name


@legacy("beam_search")
def beam_search(
    step: Callable[..., Any],
    input: Any,
    bos_id: int,
    eos_id: int,
    beam_size: int,
    max_length: int = 500,
    name: str = "",
    num_results_per_sample: int | None = None,
) -> Layer | list[Layer]:
    given = as_list(input)
    generated = _generated_input(given)
    if not beam_size or beam_size < 1:
        raise notes.ConfigError(f"beam_search needs a beam_size of 1 or more, but is given {beam_size}")
    if (num_results_per_sample or 0) > beam_size:
        notes.warn(f"a beam of {beam_size} gives at most {beam_size} results, not {num_results_per_sample}")
    with groups.open_group(name) as group:
        arguments = [each if each is generated else groups.as_argument(each) for each in given]
        groups.count_memory()
        word = previous_word(generated.size)
        vector = embedding_layer(word, generated.embedding_size, param_attr=ParamAttr(name=generated.embedding_name))
        results = groups.step_results(step(*(vector if each is generated else each for each in arguments)), group)
    search = SearchOptions(bos_id, eos_id, beam_size, max_length, num_results_per_sample or beam_size)
    outside = search.finish(group, word, results, [each for each in arguments if isinstance(each, Layer)])
    return outside if outside[1:] else outside[0]


def previous_word(size: int) -> Layer:
    """The id that a search chose at the step before."""
    word = record(None, GENERATED, size).with_kind("ids").with_levels(0)
    word.section = "each"
    groups.name_after_argument(word, "word")
    return word


@dataclass(frozen=True)
class SearchOptions:
    start: int
    end: int
    beam: int
    max_length: int
    results: int

    def finish(
        self, group: RecurrentGroup, word: Layer, results: list[Layer], statics: list[Layer], alias: str = GENERATED
    ) -> list[Layer]:
        """Record the search. The first of the step's `results` holds the probabilities of the next id."""
        probabilities, *others = results
        # Values from outside tell how many samples there are, even those that the step does not read.
        offered = [each for each in statics if each is not word]
        offered += [each.options["boot"] for each in group.layers if "boot" in each.options]
        reads_outside = not set(current().layers[: group.first]).isdisjoint(ancestors([probabilities]))
        size = None if probabilities.op == "fc" and probabilities.size == word.size else word.size
        options: dict[str, Any] = {"word": word, "size": size, "start": self.start, "end": self.end, "beam": self.beam}
        options["results"] = self.results if self.results < self.beam else None
        options |= {"max_length": self.max_length, "drop_finished": self.beam > 1}
        options["like"] = None if reads_outside else next(iter(offered), None)
        options["also"] = others or None
        search = groups.record_group("beam_search", group.scope.name, word.size, group, probabilities, **options)
        search.with_kind("ids").with_levels(2).with_parents(probabilities)
        groups.publish_search(search, alias)
        return [search, *(_extra_output(each, search) for each in others)]


def _generated_input(given: Sequence[Any]) -> GeneratedInput:
    if stepped := next((each for each in given if isinstance(each, Layer)), None):
        message = f"beam_search has no sequence to step through, but is given {stepped.label}"
        raise notes.ConfigError(message, "Wrap it in StaticInput.")
    generated = [each for each in given if isinstance(each, BaseGeneratedInput)]
    if len(generated) != 1:
        raise notes.ConfigError(f"beam_search takes one GeneratedInput, but is given {len(generated)}")
    if not isinstance(generated[0], GeneratedInput) or hasattr(generated[0], "before_real_step"):
        raise notes.ConfigError(f"{type(generated[0]).__name__} cannot be converted: only GeneratedInput itself can")
    return generated[0]


def _extra_output(inner: Layer, search: Layer) -> Layer:
    """A further output of the step as the config sees it outside: its value at each generated id."""

    def refuse_sequences() -> None:
        if inner.levels:
            message = f"{search.label} cannot also give {inner.label}, which is a sequence at each of its steps"
            notes.unsupported(message, "Pool it inside the step function, or do not return it.")
            search.options["also"].remove(inner)

    layer = record(None, inner.name, inner.size, of=[inner, search]).with_levels(2).with_kind(inner)
    layer.alias_of = inner
    return layer.with_parents(inner).defer(refuse_sequences)
