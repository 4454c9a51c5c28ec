"""Taking the first weights from another model, layer by layer."""

import collections
import logging
import re
import warnings
from pathlib import Path

import numpy as np

from tfpipe._common.files import as_path, local_copy
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import Arrays, load_checkpoint, load_latest
from tfpipe.estimator.config import WarmStartSettings
from tfpipe.estimator.models import averaged_weights
from tfpipe.estimator.variable_names import names_in, saved_weight_names
from tfpipe.frameworks import keras

_logger = logging.getLogger(__name__)

_MOST_LISTED = 12


def warm_start(model: keras.Model, settings: WarmStartSettings) -> None:
    """A layer is taken whole or not at all: a bias that happens to fit is of no use without its kernel."""
    source = as_path(settings.ckpt_to_initialize_from)
    weights = dict(zip(names_in(model, model.weights), model.weights, strict=True))
    if source.suffix in (".h5", ".keras"):
        saved = _read_keras_file(source, model, weights)
    else:
        saved = _read_checkpoint(source, list(weights))
    sources = _pair_up(weights, saved)
    layers: dict[str, list[str]] = collections.defaultdict(list)
    for name in weights:
        if any(re.match(pattern, name) for pattern in settings.patterns):
            layers[_layer_of(name)].append(name)

    taken: list[str] = []
    reasons = {_layer_of(name): "not asked for" for name in weights if _layer_of(name) not in layers}
    for layer, names in layers.items():
        if misfits := [name for name in names if name not in sources]:
            reasons[layer] = "no match there"
        elif misfits := [name for name in names if saved[sources[name]].shape != weights[name].shape]:
            reasons[layer] = f"{saved[sources[misfits[0]]].shape} there and {weights[misfits[0]].shape} here"
        else:
            taken += names
    left_out = _listed([f"{layer} ({reason})" for layer, reason in reasons.items()])
    if not taken:
        raise InputError(
            f"{source}: none of its weights fit the model. Left out: {left_out}. Give the layers the names and shapes "
            "that they had there."
        )
    for name in taken:
        weights[name].assign(saved[sources[name]].astype(weights[name].dtype, copy=False))
    _logger.info("starting from the weights in %s", source)
    if reasons:
        _logger.warning("the warm start leaves these layers as model_fn made them: %s", left_out)
    if unused := sorted({_layer_of(name) for name in saved.keys() - sources.values()}):
        _logger.warning("the model has no place for these layers of %s: %s", source, _listed(unused))


def _read_checkpoint(source: Path, names: list[str]) -> Arrays:
    checkpoint = load_latest(source) if source.is_dir() else load_checkpoint(source)
    if checkpoint is None:
        raise InputError(
            f"{source} holds no checkpoint; warm-start from a model folder, a checkpoint or Keras weights."
        )
    arrays = averaged_weights(checkpoint.arrays)
    saved_names = saved_weight_names(checkpoint, names)[: len(arrays)]
    return {name: arrays[f"weights/{at}"] for at, name in enumerate(saved_names)}


def _read_keras_file(source: Path, model: keras.Model, weights: dict[str, keras.Variable]) -> Arrays:
    """Keras pairs the layers up, but does not return which it passed over. Those keep a mark of NaN."""
    initial = model.get_weights()
    floats = {name for name, weight in weights.items() if keras.backend.is_float_dtype(weight.dtype)}
    for name in floats:
        weights[name].assign(keras.ops.full(weights[name].shape, np.nan, weights[name].dtype))
    # The file may hold an optimizer's state too, its learning rate included.
    optimizer, model.optimizer = model.optimizer, None
    try:
        with local_copy(source) as file, warnings.catch_warnings(action="ignore", category=UserWarning):
            model.load_weights(file, skip_mismatch=True)
    except (ValueError, OSError) as error:
        raise InputError(f"{source}: these weights do not load into the model. {error}") from error
    model.optimizer = optimizer
    loaded = dict(zip(weights, model.get_weights(), strict=True))
    model.set_weights(initial)
    return {name: array for name, array in loaded.items() if not (name in floats and np.isnan(array).any())}


def _pair_up(weights: dict[str, keras.Variable], saved: Arrays) -> dict[str, str]:
    """Each weight's name -> its name in `saved`. One of the two models may be a part of the other, as a backbone is."""

    def pairs(prefix: str, saved_prefix: str) -> dict[str, str]:
        moved = {name: saved_prefix + name.removeprefix(prefix) for name in weights if name.startswith(prefix)}
        return {name: other for name, other in moved.items() if other in saved}

    def fitting(paired: dict[str, str]) -> int:
        return sum(saved[other].shape == weights[name].shape for name, other in paired.items())

    parts, saved_parts = ({name.partition("/")[0] + "/": None for name in names} for names in (weights, saved))
    choices = [pairs("", ""), *(pairs(part, "") for part in parts), *(pairs("", part) for part in saved_parts)]
    return max(choices, key=fitting)


def _layer_of(name: str) -> str:
    return name.rpartition("/")[0] or name


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
