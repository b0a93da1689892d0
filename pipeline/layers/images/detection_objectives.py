"""The loss and the metric of a single-shot detector."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from pipeline.ir.boxes import encode, overlaps
from pipeline.ir.layer import Weights
from pipeline.ir.objectives import Loss, Metric, ratio
from pipeline.ir.ops import Ops
from pipeline.ir.ops.control import Iteration
from pipeline.ir.options import NonNegative, Ref
from pipeline.ir.scope import Scope
from pipeline.ir.segments import flat, longest, to_padded
from pipeline.ir.sizes import same_size
from pipeline.ir.traits import Traits
from pipeline.ir.types import Level, Type
from pipeline.ir.values import Tensor, Value
from pipeline.layers.images.detection import PRIOR_SIZE, DetectionHeads, Share
from pipeline.layers.losses import huber
from pipeline.layers.ranking_metrics import RowTally

LEAST_OVERLAP = 1e-6  # boxes that share less do not meet at all


def check_objects(scope: Scope, label: Type) -> None:
    scope.require_dense(label)
    if label.depth != 1 or not any(same_size(label.size, each) for each in (5, 6)):
        message = f"needs a sequence of objects, each (class, x1, y1, x2, y2), but `{label.name}` is {label}"
        fix = "Declare it as `{type: dense, size: 5, sequence: true}`."
        raise scope.problem(message, label, fix=fix, code="needs-objects")


class MultiboxLoss(DetectionHeads, Loss, op="multibox_loss", traits=Traits(mixes_rows=True)):
    """SSD's loss: Huber loss on the offsets of matched priors, and cross entropy on those and the hardest others.

    Its mean over a batch is the sum of these, divided by the batch's number of matches.
    """

    label: Ref
    """A sequence of objects: (class, x1, y1, x2, y2), from 0 to 1. A sixth value is ignored."""
    overlap: Share = 0.5
    """Each object takes its best prior. Any other prior matches an object that it overlaps this much."""
    negative_overlap: Share = 0.5
    """An unmatched prior that overlaps every object less than this may be trained as background."""
    negatives: NonNegative = 3.0
    """How many of those are, for each match in a picture."""
    batch_gradient: bool = False
    """Divide the gradient by the batch size, for training that sums over the batch."""

    def check(
        self, scope: Scope, offsets: list[Type], scores: list[Type], priors: Type, label: Type
    ) -> tuple[Level, ...]:
        self.check_heads(scope, offsets, scores, priors)
        check_objects(scope, label)
        if not self.negatives:
            scope.unused("negative_overlap", "`negatives` is 0")
        return ()

    def cost(
        self, ops: Ops, weights: Weights, offsets: list[Value], scores: list[Value], priors: Value, label: Value
    ) -> Value:
        shifts, raw, fixed = self.by_prior(ops, offsets, scores, priors)
        count, rows = priors.type.size // PRIOR_SIZE, ops.stop_gradient(flat(ops, label))
        objects, _ = to_padded(ops, rows, label.lengths[0])  # padding is a box of no area, which meets nothing
        iou = overlaps(ops, ops.unsqueeze(fixed, 2), ops.unsqueeze(ops.slice(objects, 1, 5, 2), 1))
        iou = ops.where(iou > LEAST_OVERLAP, iou, 0.0)  # [samples, priors, objects]
        owner = self._match(ops, iou, longest(ops, label.lengths[0]), count)
        matched = owner >= 0

        places = ops.broadcast(ops.unsqueeze(ops.maximum(owner, 0), 2), [ops.size(owner), count, label.type.size])
        targets, is_target = ops.gather_along(objects, places, 1), ops.unsqueeze(matched, 2)
        boxes = ops.where(is_target, ops.slice(targets, 1, 5, 2), ops.slice(fixed, 0, 4, 2))
        misplaced = ops.reduce("sum", huber(ops, shifts - encode(ops, boxes, fixed), 1.0), 2)
        logs = ops.log_softmax(raw)
        classes = ops.to_device(ops.cast(ops.clip(ops.slice(targets, 0, 1, 2), 0, self.classes - 1), "int"))
        positive = ops.where(matched, misplaced - ops.squeeze(ops.gather_along(logs, classes, 2), 2), 0.0)

        matches = ops.reduce("sum", ops.cast(matched, "float"), 1, keep=True)
        eligible = ~matched & (ops.reduce("max", iou, 2) < self.negative_overlap)
        total = ops.reduce("sum", positive + self._hard_negatives(ops, logs, eligible, matches, count), 1)
        samples = ops.cast(ops.size(total), "float")
        total = total * samples / ops.maximum(ops.reduce("sum", matches, 0), 1.0)
        if self.batch_gradient:
            total = ops.with_gradient_of(total, total / samples)
        return Value(priors.type, total)

    def _match(self, ops: Ops, iou: Tensor, most: Tensor, count: int) -> Tensor:
        """[samples, priors]: each prior's object, or -1. The closest pair that is still free is matched first."""
        samples, width = ops.size(iou), ops.size(iou, 2)
        each_prior, each_object = ops.to_device(ops.arange(count)), ops.to_device(ops.arange(width))

        def pair_closest(_: Tensor, state: Sequence[Tensor]) -> Iteration:
            free, owner = state
            cells = ops.reshape(free, [samples, count * width])
            best = ops.unsqueeze(ops.argmax(cells), 1)
            taken = ops.equal(best // width, each_prior) & (ops.reduce("max", cells, 1, keep=True) > 0)
            spent = ops.unsqueeze(taken, 2) | ops.unsqueeze(ops.equal(best % width, each_object), 1)
            return Iteration([ops.where(spent, 0.0, free), ops.where(taken, best % width, owner)])

        closest = ops.reduce("max", iou, 2)
        near = ops.where((closest >= self.overlap) & (closest > 0), ops.argmax(iou, 2), -1)
        return ops.while_loop(most, pair_closest, [iou, near])[0][1]

    def _hard_negatives(self, ops: Ops, logs: Tensor, eligible: Tensor, matches: Tensor, count: int) -> Tensor:
        """[samples, priors], hardest first: the loss of the priors most like an object, and 0 for the rest."""
        object_logs = ops.gather(ops.stop_gradient(logs), self.object_classes(ops), 2)
        objectness = ops.apply("exp", ops.reduce("max", object_logs, 2))
        ranked, order = ops.top_k(ops.where(eligible, objectness, -1.0), count)
        chosen = (ranked >= 0) & (ops.cast(ops.arange(count) + 1, "float") <= matches * self.negatives)
        return ops.where(chosen, -ops.gather_along(ops.gather(logs, self.background, 2), order, 1), 0.0)


class MeanAveragePrecision(Metric, op="mean_average_precision", goal="max"):
    """The area under each class's curve of precision against recall, averaged over the classes that have objects."""

    input: Ref
    """From `detections`."""
    label: Ref
    """A sequence of objects: (class, x1, y1, x2, y2), and optionally a sixth value that is 1 for a difficult one."""
    overlap: Share = 0.5
    """A detection is right if it is the best to overlap an object of its class by more than this."""
    area: Literal["11_points", "integral"] = "11_points"
    """The mean of the best precision at recalls of 0, 0.1 and so on, as in VOC 2007; or the plain sum over recall."""
    count_difficult: bool = False
    """Otherwise difficult objects, and detections of them, are left out."""
    skip_undetected: bool = False
    """Leave out a class that is never detected, in place of counting it as 0."""

    def check(self, scope: Scope, input: Type, label: Type) -> None:
        if input.kind != "dense" or input.depth != 1 or input.size not in (6, 7):
            message = f"needs the result of `detections`, but `{input.name}` is {input}"
            raise scope.problem(message, input, code="needs-detections")
        check_objects(scope, label)
        if label.size == 5:
            scope.unused("count_difficult", f"`{label.name}` has no sixth value to mark an object as difficult")

    def tally(self, input: Value, label: Value) -> RowTally:
        objects = label.data.reshape(-1, label.type.size)
        counted = (np.abs(objects[:, 5:]).sum(1) < 1e-6) | self.count_difficult
        pictures = zip(
            np.split(input.data[:, -6:], np.cumsum(input.lengths[0])[:-1]),
            *(np.split(each, np.cumsum(label.lengths[0])[:-1]) for each in (objects, counted)),
            strict=True,
        )
        found = [row for picture in pictures for row in self._match(*picture)]
        return RowTally(np.array(found, np.float32).reshape(-1, 3), objects[counted, 0].astype(np.int64))

    def _match(self, found: np.ndarray, objects: np.ndarray, counted: np.ndarray) -> list[tuple[float, float, bool]]:
        found = found[np.argsort(-found[:, 1], kind="stable")]
        a, b = found[:, None, 2:], objects[:, 1:5]
        common = (np.minimum(a[..., 2:], b[:, 2:]) - np.maximum(a[..., :2], b[:, :2])).clip(0).prod(-1)
        either = (a[..., 2:] - a[..., :2]).prod(-1) + (b[:, 2:] - b[:, :2]).prod(-1) - common
        iou = np.where(found[:, :1] == objects[:, 0], common / np.where(common > 0, either, 1), 0)
        matched, seen = [], set()
        for (kind, score, *_), row in zip(found, iou, strict=True):
            if row.max(initial=0) <= self.overlap:
                matched.append((kind, score, False))
            elif counted[best := row.argmax()]:
                matched.append((kind, score, best not in seen))
                seen.add(best)
        return matched

    def result(self, tally: RowTally) -> float:
        found, objects = tally.columns()  # rows of (class, score, 1 if right), and the class of each object
        found, areas = found[np.argsort(-found[:, 1], kind="stable")], []
        for kind, wanted in zip(*np.unique(objects, return_counts=True), strict=True):
            right = found[found[:, 0] == kind, 2] > 0
            if self.skip_undetected and not len(right):
                continue
            hits = right.cumsum()
            precision = hits / np.arange(1, len(hits) + 1)
            if self.area == "integral":
                areas.append(precision[right].sum() / wanted)
            else:
                areas.append(np.mean([precision[hits * 10 >= tenths * wanted].max(initial=0) for tenths in range(11)]))
        return ratio(sum(areas), len(areas))
