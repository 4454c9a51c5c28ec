import cv2
import numpy as np
import pytest

import tfpipe
from tfpipe.frameworks import tf
from tfpipe.networks.losses import distillation_loss, east_loss


def maps_of(*boxes, geometry="RBOX", ignore=None, size=128):
    quads = [cv2.boxPoints(box) for box in boxes]
    return {
        name: array[None] for name, array in tfpipe.make_maps(quads, ignore, (size, size), geometry)._asdict().items()
    }


def perfect(truth):
    return {"score": truth["score"][..., None].copy(), "geometry": truth["geometry"].copy()}


def loss(truth, predicted):
    return east_loss(truth, predicted).numpy()


@pytest.mark.parametrize("geometry", ["RBOX", "QUAD"])
def test_the_truth_costs_nothing_and_each_kind_of_error_costs_something(geometry):
    truth = maps_of(((64, 64), (80, 20), 10), geometry=geometry)
    assert loss(truth, perfect(truth)) == pytest.approx(0, abs=1e-3)
    false_alarm, missed, too_large = perfect(truth), perfect(truth), perfect(truth)
    false_alarm["score"][0, :3, :3] = 0.9
    missed["score"] *= 0.3
    too_large["geometry"] *= 1.5
    assert min(loss(truth, wrong) for wrong in (false_alarm, missed, too_large)) > 0.3


@pytest.mark.parametrize("geometry", ["RBOX", "QUAD"])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_loss_does_not_jump_at_the_quarter_turn(geometry, sign):
    def two_degrees_off(degrees):
        truth, other = (
            maps_of(((64, 64), (80, 20), sign * turn), geometry=geometry) for turn in (degrees, degrees + 2)
        )
        truth["mask"] = truth["score"] * other["score"]
        return loss(truth, perfect(other))

    assert two_degrees_off(44) == pytest.approx(two_degrees_off(40), rel=0.2)


def test_masked_cells_have_no_gradient():
    truth = maps_of(((30, 30), (40, 16), 0), ((90, 90), (40, 16), 0), ignore=[True, False])
    predicted = {"score": tf.Variable(tf.fill((1, 32, 32, 1), 0.6)), "geometry": tf.Variable(tf.ones((1, 32, 32, 5)))}
    with tf.GradientTape() as tape:
        value = east_loss(truth, predicted)
    for gradient in tape.gradient(value, predicted).values():
        assert not gradient.numpy()[truth["mask"] == 0].any()
        assert gradient.numpy()[truth["score"] == 1].any()


def test_a_small_box_has_about_the_say_of_a_large_one():
    truth = maps_of(((64, 40), (110, 60), 0), ((64, 110), (40, 15), 0))
    large_wrong, small_wrong = perfect(truth), perfect(truth)
    large_wrong["geometry"][:, :22] *= 2
    small_wrong["geometry"][:, 22:] *= 2
    assert loss(truth, small_wrong) == pytest.approx(loss(truth, large_wrong), rel=0.5)


def test_an_images_loss_does_not_depend_on_its_batch():
    images = [maps_of(((64, 64), (80, 20), 10)), maps_of()]
    truth = {name: np.concatenate([image[name] for image in images]) for name in images[0]}
    rng = np.random.default_rng(0)
    predicted = {"score": rng.random((2, 32, 32, 1)), "geometry": rng.random((2, 32, 32, 5))}
    apart = [loss(image, {name: array[[row]] for name, array in predicted.items()}) for row, image in enumerate(images)]
    np.testing.assert_allclose(loss(truth, predicted), np.concatenate(apart), rtol=1e-5)


@pytest.mark.parametrize("case", ["background", "all masked", "huge box"])
@pytest.mark.parametrize("score", [0, 1])
def test_the_loss_is_finite_in_half_precision(case, score):
    truth = maps_of(*[((160, 160), (300, 300), 0)] * (case == "huge box"), size=320)
    truth["mask"] *= case != "all masked"
    predicted = {
        "score": np.full((1, 80, 80, 1), score, np.float16),
        "geometry": np.full((1, 80, 80, 5), 200, np.float16),
    }
    assert np.isfinite(loss(truth, predicted)).all()


@pytest.mark.parametrize("geometry", ["RBOX", "QUAD"])
def test_a_pupil_pays_for_scores_and_boxes_that_differ_from_its_teachers(geometry):
    teacher = perfect(maps_of(((64, 64), (80, 20), 10), geometry=geometry))
    teacher["score"] = 0.01 + 0.8 * teacher["score"]
    assert distillation_loss(teacher, teacher).numpy() == pytest.approx(0, abs=1e-3)
    for name, factor in (("score", 0.5), ("score", 1.2), ("geometry", 1.2)):
        assert distillation_loss(teacher, teacher | {name: teacher[name] * factor}).numpy() > 0.05
