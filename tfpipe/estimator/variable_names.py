"""Names for a model's variables that are the same in every process, and matching a checkpoint's arrays by them.

Keras's own paths will not do: it numbers unnamed layers anew for each model that a process makes.
"""

import collections
import re
from collections.abc import Iterable, Sequence

from tfpipe._common.files import natural_key
from tfpipe.estimator.backends import keras_internals
from tfpipe.estimator.checkpoints import Arrays, Checkpoint
from tfpipe.frameworks import keras


def names_in(model: keras.Model, variables: Iterable[keras.Variable]) -> list[str]:
    """Such as `encoder/dense#2/kernel`: the layers that lead from the model down to each variable."""
    paths: dict[int, str] = {}

    def visit(layer: keras.Layer, prefix: str) -> None:
        for name, part in sorted(_parts(layer).items()):
            if id(part) not in paths:
                paths[id(part)] = prefix + name
                if isinstance(part, keras.Layer):
                    visit(part, f"{prefix}{name}/")

    visit(model, "")
    return _numbered(paths.get(id(variable), "") for variable in variables)


def slot_names(model: keras.Model, optimizer: keras.Optimizer) -> list[str]:
    """Each of the optimizer's variables is named after the weight that it serves, if it serves one."""
    weights = dict(zip(map(id, model.weights), names_in(model, model.weights), strict=True))
    served = keras_internals.weights_by_slot(optimizer)
    return _numbered(weights.get(id(served.get(id(slot))), "optimizer") for slot in optimizer.variables)


def matched_arrays(checkpoint: Checkpoint, names: dict[str, list[str]]) -> Arrays:
    """The checkpoint's arrays, each moved to the position that its name has in `names`."""
    saved = checkpoint.names
    if not saved or _only_numbers_differ(saved["weights"], names["weights"]):
        return checkpoint.arrays
    positions = {group: {name: at for at, name in enumerate(listed)} for group, listed in names.items()}
    matched = {}
    for key, array in checkpoint.arrays.items():
        group, _, at = key.partition("/")
        named_as = "weights" if group == "average" else group
        if named_as in names:
            name = saved[named_as][int(at)]
            # One that has no place keeps its name, for the error that `assign_variables` then raises.
            matched[f"{group}/{positions[named_as].get(name, name)}"] = array
    return matched


def saved_weight_names(checkpoint: Checkpoint, names: list[str]) -> list[str]:
    """What the checkpoint's weights are called in a model with these `names`."""
    saved = checkpoint.names.get("weights")
    return names if saved is None or _only_numbers_differ(saved, names) else saved


def trains_other_weights(checkpoint: Checkpoint, names: dict[str, list[str]]) -> bool:
    """Whether layers were frozen or unfrozen since, as the optimizer's slots show. Without slots it does not matter."""
    saved = checkpoint.names
    if not saved:
        return False
    renamed = dict(zip(saved["weights"], saved_weight_names(checkpoint, names["weights"]), strict=True))
    before = {renamed[name] for name in saved["optimizer"] if name in renamed}
    now = set(names["optimizer"]) & set(names["weights"])
    return bool(before and now) and before != now


def _only_numbers_differ(saved: Sequence[str], names: Sequence[str]) -> bool:
    """As where a name is made from a counter, like `forward_lstm_3`. Only their order can match such layers."""
    before, now = ([re.sub(r"[_#]?\d+", "", name) for name in each] for each in (saved, names))
    return set(saved) != set(names) and before == now


def _parts(layer: keras.Layer) -> dict[str, keras.Layer | keras.Variable]:
    """A layer's own variables and sublayers. An unnamed one takes the name of its attribute, or else of its class."""
    attributes = {id(value): name for name, value in sorted(vars(layer).items())}

    def name_of(part: keras.Layer | keras.Variable) -> str:
        kind = keras_internals.default_name(part)
        return attributes.get(id(part), kind) if re.fullmatch(rf"{kind}(_\d+)?", part.name) else part.name

    sublayers = keras_internals.sublayers(layer)
    # A graph orders its layers by how they are connected. Elsewhere their numbers are all there is to go by.
    if not isinstance(layer, keras.Function | keras.Sequential):
        sublayers.sort(key=lambda sublayer: natural_key(sublayer.name))
    parts = [*keras_internals.own_variables(layer), *sublayers]
    return dict(zip(_numbered(map(name_of, parts)), parts, strict=True))


def _numbered(names: Iterable[str]) -> list[str]:
    seen: collections.Counter[str] = collections.Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return numbered
