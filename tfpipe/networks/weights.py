"""Named arrays into a model."""

from collections.abc import Mapping

from numpy.typing import NDArray

from tfpipe.errors import InputError
from tfpipe.frameworks import keras


def assign_weights(model: keras.Model, weights: Mapping[str, NDArray]) -> None:
    """Every array must fit the variable that its `layer/variable` name gives. Other variables stay as they are."""
    variables = {variable.path: variable for variable in model.weights}
    for name, array in weights.items():
        if name not in variables or tuple(variables[name].shape) != array.shape:
            raise InputError(f"the weights hold {name} with shape {array.shape}, which {model.name} has no place for.")
        variables[name].assign(array)
