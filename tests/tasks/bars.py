"""Pictures of dark bars, and a backbone and a recipe with which EAST learns to find them in seconds."""

import numpy as np
from PIL import Image

STEPS = 40
RECIPE = {
    "max_steps": STEPS,
    "init": "none",
    "batch_size": 8,
    "evaluations": 2,
    "frozen": ["conv1"],
    "augmentation": {"sizes": [64], "scales": [1.0], "max_degrees": 0, "background_ratio": 0},
    "optimizer": {"learning_rate": 0.01},
    "sizing": {"min_scale": 1, "max_scale": 1},
}


def draw_bars(folder):
    _draw(folder / "train", 16, seed=0)
    _draw(folder / "val", 24, seed=1, unlabelled=8)


def _draw(folder, count, seed, unlabelled=0):
    """The last pictures have a pale bar with no label, so that the threshold matters to the score."""
    folder.mkdir()
    rng = np.random.default_rng(seed)
    for number in range(count + unlabelled):
        left, top = rng.integers(4, 16), rng.integers(4, 36)
        right, bottom = left + rng.integers(32, 44), top + rng.integers(16, 24)
        pixels = rng.integers(200, 256, (64, 64, 3), np.uint8)
        pixels[top:bottom, left:right] = 20 if number < count else 60 + 15 * (number - count)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        label = f"{left},{top},{right},{top},{right},{bottom},{left},{bottom},bar"
        (folder / f"{number}.txt").write_text(label if number < count else "")


def small_backbone(images, name):
    from tfpipe.frameworks import keras
    from tfpipe.networks.layers import activate, batch_norm, conv2d

    features, stages = keras.layers.Rescaling(1 / 64, -2, name="standardise")(images), []
    for number in range(1, 6):
        features = conv2d(features, 8 if name.endswith("half") else 16, 3, f"conv{number}", stride=2)
        features = activate(batch_norm(features, f"bn{number}"), f"relu{number}")
        stages.append(features)
    return stages[1:]
