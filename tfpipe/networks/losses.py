"""The EAST loss, for each image apart, so that neither accumulation nor the number of workers changes it."""

import math
from collections.abc import Mapping

from tfpipe.east.maps import SHRINK
from tfpipe.east.types import STRIDE
from tfpipe.frameworks import keras
from tfpipe.networks.layers import Tensor

ops = keras.ops
_CELLS = (1, 2)
_NEGATIVES_PER_POSITIVE = 3
_LEAST_NEGATIVE_SHARE = 0.02
_ANGLE_WEIGHT = 2.0
_RING_WEIGHT = 0.7
_MINING_WEIGHT = 2.0
_DIVERGENCE_WEIGHT = 4.0
_TEACHER_SURE = 0.3
_LEAST_CELLS_IN_PLAY = 30
_TINY = 1e-6


def east_loss(truth: Mapping[str, Tensor], predicted: Mapping[str, Tensor]) -> Tensor:
    """`score`, `geometry` and `mask` maps, and the network's outputs -> [batch] float32."""
    mask = ops.cast(truth["mask"], "float32")
    text = ops.cast(truth["score"], "float32") * mask
    score = ops.cast(predicted["score"], "float32")[..., 0]
    box_losses, width, height = _box_loss(truth["geometry"], predicted["geometry"])

    weights = text / _core_cells(width, height)
    boxes = ops.maximum(ops.sum(weights, _CELLS), 0.5)
    on_text = ops.sum(weights * (box_losses - ops.log(score + _TINY)), _CELLS) / boxes

    # The cells that touch a core keep words apart. They get a term of their own, weighted by box: hard negative
    # mining would otherwise pick nothing else.
    as_background = -ops.log(1 - score + _TINY) * (mask - text)
    ring_weights = ops.max_pool(weights[..., None], 3, 1, "same")[..., 0]
    on_rings = _RING_WEIGHT * ops.sum(ring_weights * as_background, _CELLS) / boxes
    elsewhere = _hardest(ops.where(ring_weights > 0, 0.0, as_background), text, mask)
    return on_text + on_rings + _MINING_WEIGHT * elsewhere + _dice(text, score * mask)


def distillation_loss(teacher: Mapping[str, Tensor], predicted: Mapping[str, Tensor]) -> Tensor:
    """Two networks' outputs -> [batch] float32. There is no mask: a teacher knows text that labels leave out."""
    wanted, score = (ops.cast(maps["score"], "float32")[..., 0] for maps in (teacher, predicted))
    divergence = sum(
        theirs * ops.log((theirs + _TINY) / (ours + _TINY))
        for theirs, ours in ((wanted, score), (1 - wanted, 1 - score))
    )
    # Over the cells that either takes for text, or the background's many easy cells would drown them.
    in_play = ops.stop_gradient(ops.sum(ops.maximum(wanted, score), _CELLS))
    box_losses, width, height = _box_loss(teacher["geometry"], predicted["geometry"])
    weights = ops.where(wanted > _TEACHER_SURE, wanted / _core_cells(width, height), 0.0)
    on_boxes = ops.sum(weights * box_losses, _CELLS) / ops.maximum(ops.sum(weights, _CELLS), 0.5)
    return _DIVERGENCE_WEIGHT * ops.sum(divergence, _CELLS) / (in_play + _LEAST_CELLS_IN_PLAY) + on_boxes


def _box_loss(truth: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    loss = rotated_box_loss if truth.shape[-1] == 5 else corner_loss
    return loss(ops.cast(truth, "float32"), ops.cast(predicted, "float32"))


def rotated_box_loss(truth: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """[..., 5] each -> the loss, and the true box's width and height.

    A box is also its quarter turn with the sides renamed, so the nearer of the two descriptions counts.
    """
    top, right, bottom, left, angle = ops.unstack(truth, axis=-1)
    *sides, predicted_angle = ops.unstack(predicted, axis=-1)
    error = predicted_angle - angle
    turned = [
        ops.where(error > 0, counter_clockwise, clockwise)
        for counter_clockwise, clockwise in zip((left, top, right, bottom), (right, bottom, left, top), strict=True)
    ]
    as_given = _overlap_loss([top, right, bottom, left], sides) + _ANGLE_WEIGHT * ops.abs(error)
    as_turned = _overlap_loss(turned, sides) + _ANGLE_WEIGHT * ops.abs(math.pi / 2 - ops.abs(error))
    return ops.minimum(as_given, as_turned), left + right, top + bottom


def corner_loss(truth: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """[..., 8] each -> the loss, whichever corner comes first, and the true box's width and height."""
    width = ops.norm(truth[..., 2:4] - truth[..., 0:2], axis=-1)
    height = ops.norm(truth[..., 4:6] - truth[..., 2:4], axis=-1)
    unit = ops.maximum(ops.minimum(width, height), STRIDE)[..., None]
    # The logarithm keeps a long line's far end, which a cell cannot see, from drowning the near one.
    errors = [ops.log1p(ops.abs(ops.roll(truth, 2 * first, axis=-1) - predicted) / unit) for first in range(4)]
    return 3 * ops.min(ops.stack([ops.mean(error, axis=-1) for error in errors]), axis=0), width, height


def _overlap_loss(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Minus the logarithm of the IoU of two boxes, each given by its distances from one cell."""
    common = _area([ops.minimum(one, other) for one, other in zip(first, second, strict=True)])
    return ops.log((_area(first) + _area(second) - common + 1) / (common + 1))


def _area(sides: list[Tensor]) -> Tensor:
    top, right, bottom, left = sides
    return (top + bottom) * (left + right)


def _core_cells(width: Tensor, height: Tensor) -> Tensor:
    """About how many cells a box owns. Dividing by it gives small and large boxes the same weight."""
    trimmed = 2 * SHRINK * ops.minimum(width, height)
    return ops.maximum((width - trimmed) / STRIDE, 1) * ops.maximum((height - trimmed) / STRIDE, 1)


def _dice(text: Tensor, score: Tensor) -> Tensor:
    return 1 - (2 * ops.sum(text * score, _CELLS) + 4) / (ops.sum(text + score, _CELLS) + 4)


def _hardest(losses: Tensor, text: Tensor, mask: Tensor) -> Tensor:
    """The mean over the background cells that look most like text."""
    wanted = ops.maximum(_NEGATIVES_PER_POSITIVE * ops.sum(text, _CELLS), _LEAST_NEGATIVE_SHARE * ops.sum(mask, _CELLS))
    ranked = -ops.sort(-ops.reshape(losses, (ops.shape(losses)[0], -1)), axis=1)
    hardest = ops.cast(ops.cumsum(ops.ones_like(ranked), axis=1) <= wanted[:, None], "float32")
    return ops.sum(ranked * hardest, axis=1) / ops.maximum(wanted, 1)
