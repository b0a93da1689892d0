"""Costs and evaluators on the order of scores."""

from collections.abc import Sequence
from dataclasses import dataclass

from converters.paddle import notes
from converters.paddle.functions.costs import cost
from converters.paddle.functions.evaluators import metric
from converters.paddle.functions.sequences import need_number
from converters.paddle.network.arguments import listed
from converters.paddle.network.attributes import ExtraAttr, Linear
from converters.paddle.network.layer import Layer, current, need, placeholder, record
from converters.paddle.network.registry import legacy, public
from converters.paddle.network.traversal import as_list


@legacy("scale, add, binary_cross_entropy")
def rank_cost(
    left: Layer,
    right: Layer,
    label: Layer,
    weight: Layer | None = None,
    name: str = "",
    coeff: float = 1.0,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    if wide := next((each for each in (left, right) if each.size != 1), None):
        notes.error(
            f"{current().function} compares one score with another, but {wide.label} has size {wide.size}",
            f"Give {wide.label} size=1.",
        )
        return placeholder(name, 1, left, right, label)
    if coeff != 1:
        notes.warn(f"legacy ignored the coeff of {current().function}, so the spec leaves it out")
    need(label, ("dense", "ids"), size=2)
    negated = record("scale", name, 1, part="against", input=right, by=-1)
    margin = record("add", name, 1, part="margin", input=[left, negated], act=Linear())
    return cost("binary_cross_entropy", name, margin, weight, label=label, logits=True).loss(left, right)


@legacy("lambda_rank")
def lambda_cost(
    input: Layer,
    score: Layer,
    name: str = "",
    NDCG_num: int = 5,
    max_sort_size: int = -1,
    layer_attr: ExtraAttr | None = None,
) -> Layer:
    need(input, "dense", levels=1)
    need_number(score, "dense", "ids", levels=1)
    notes.warn(
        f"{current().function} reports NDCG, so the loss rises as the ranking improves",
        "For a loss that falls, with the same gradient, leave out `report` in the spec.",
    )
    places = None if max_sort_size == -1 else max_sort_size
    return cost("lambda_rank", name, input, label=score, k=NDCG_num, places=places, order="label", report="ndcg")


@public
@dataclass(frozen=True)
class BeamInput:
    """One stage of the search that `cross_entropy_over_beam` scores."""

    candidate_scores: Layer
    selected_candidates: Layer
    gold: Layer


@legacy("beam_cross_entropy")
def cross_entropy_over_beam(input: BeamInput | Sequence[BeamInput], name: str = "") -> Layer:
    stages = as_list(input)
    if not stages or not all(isinstance(each, BeamInput) for each in stages):
        raise notes.ConfigError(f"{current().function} takes a list of BeamInput, but was given {input!r}")
    triples = [listed([each.candidate_scores, each.selected_candidates, each.gold]) for each in stages]
    for stage, (scores, _, gold) in enumerate(triples):
        need(scores, "dense", levels=2 if stage else 1)
        need_number(gold, "ids")
    all_scores, kept, labels = map(list, zip(*triples, strict=True))
    layer = record("beam_cross_entropy", name, 1, input=all_scores, kept=kept, labels=labels)
    return layer.loss(*all_scores).with_levels(0).with_parents(*(each for triple in triples for each in triple))


@legacy("pair_order", module="evaluators")
def pnpair_evaluator(
    input: Layer,
    label: Layer,
    query_id: Layer | None = None,
    weight: Layer | None = None,
    name: str = "",
    info: Layer | None = None,  # `query_id`, before release 0.11
) -> Layer:
    need_number(label, "ids", "dense")
    need_number(query_id or info, "ids")
    return metric("pair_order", name, weight, input=input, label=label, query=query_id or info)
