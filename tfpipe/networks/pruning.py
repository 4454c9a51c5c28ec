"""Structured pruning: a narrower network takes the filters that matter most in a wider one of the same layers."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from tfpipe.frameworks import keras

_Channels = dict[str, str]
"""By a layer's name, the group of channels that it gives or takes."""


def pruned_weights(wide: keras.Model, narrow: keras.Model) -> dict[str, NDArray]:
    """`wide`'s weights, cut to the shapes of `narrow`'s, by `layer/variable`."""
    given, taken = _channel_groups(wide)
    importance = _importance(wide, given, taken)
    widths = {group: narrow.get_layer(name).output.shape[-1] for name, group in given.items()}
    kept = {
        group: np.sort(np.argsort(-importance[group], kind="stable")[:width]) if group in importance else slice(None)
        for group, width in widths.items()
    }
    weights = {}
    for layer in wide.layers:
        for weight in layer.weights:
            array = weight.numpy()[..., kept[given[layer.name]]]
            weights[weight.path] = array[:, :, kept[taken[layer.name]]] if array.ndim == 4 else array
    return weights


def _channel_groups(model: keras.Model) -> tuple[_Channels, _Channels]:
    """A convolution starts a group, and an addition joins groups, since its terms must keep the same channels."""
    makers = {id(layer.output): layer.name for layer in model.layers}
    given = {model.layers[0].name: model.layers[0].name}
    sources = {}
    for layer in model.layers[1:]:
        inputs = [makers[id(tensor)] for tensor in keras.tree.flatten(layer.input)]
        sources[layer.name] = inputs[0]
        starts_a_group = isinstance(layer, keras.layers.Conv2D | keras.layers.Concatenate)
        given[layer.name] = layer.name if starts_a_group else given[inputs[0]]
        if isinstance(layer, keras.layers.Add):
            joined = {given[name] for name in inputs}
            given = {name: given[layer.name] if group in joined else group for name, group in given.items()}
    return given, {name: given[source] for name, source in sources.items()}


def _importance(model: keras.Model, given: _Channels, taken: _Channels) -> dict[str, NDArray]:
    """How much each channel varies, by its BatchNorm scales, times the weight that later filters give it."""
    variances: dict[str, NDArray] = defaultdict(lambda: np.zeros(1))
    uses: dict[str, NDArray] = defaultdict(lambda: np.zeros(1))
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            variances[given[layer.name]] = variances[given[layer.name]] + layer.gamma.numpy() ** 2
        elif isinstance(layer, keras.layers.Conv2D):
            # As shares, since the BatchNorm that follows takes away a kernel's own size.
            energy = np.square(layer.kernel.numpy()).sum(axis=(0, 1, 3))
            uses[taken[layer.name]] = uses[taken[layer.name]] + energy / max(energy.sum(), 1e-30)
    return {group: variance * uses[group] for group, variance in variances.items()}
