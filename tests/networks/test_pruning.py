import numpy as np

from tfpipe.networks.east import assign_weights, build_east
from tfpipe.networks.pruning import pruned_weights


def test_pruning_takes_away_exactly_the_filters_that_do_nothing():
    wide, narrow, rng = build_east("resnet18"), build_east("resnet18-half"), np.random.default_rng(0)
    # What is added along a stage has to be idle in the same channels.
    along_stage = {width: rng.permutation(width) % 2 for width in (64, 128, 256, 512)}
    for layer in wide.layers:
        if hasattr(layer, "gamma") and not layer.name.startswith("merge"):
            width = layer.gamma.shape[0]
            is_busy = rng.permutation(width) % 2 if layer.name.endswith("_bn1") else along_stage[width]
            layer.gamma.assign(is_busy * rng.uniform(0.3, 1, width))
            layer.moving_mean.assign(rng.normal(0, 0.2, width))
    assign_weights(narrow, pruned_weights(wide, narrow))

    images = rng.integers(0, 256, (2, 32, 64, 3), np.uint8)
    before, after = wide(images), narrow(images)
    assert narrow.count_params() < 0.3 * wide.count_params()
    assert np.ptp(before["geometry"][..., 0]) > 0.5
    for name in ("score", "geometry"):
        np.testing.assert_allclose(after[name], before[name], rtol=1e-3, atol=1e-4)
