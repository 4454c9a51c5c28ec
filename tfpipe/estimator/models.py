"""Making models from a `model_fn`, at a precision, and naming and moving their variables."""

import collections
import contextlib
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfpipe._common.files import natural_key
from tfpipe.errors import InputError
from tfpipe.estimator.backends import hardware, keras_internals
from tfpipe.estimator.checkpoints import Arrays, Checkpoint
from tfpipe.estimator.inputs import BatchStructure, UnpackedBatch, call_with_declared
from tfpipe.frameworks import keras

# Below this, casting costs as much as the narrower arithmetic saves.
_KERNEL_WEIGHTS_WORTH_MIXING = 1_000_000


@dataclass(frozen=True)
class ModelMaker:
    model_fn: Callable[..., Any]
    params: Any
    seed: int | None

    def __call__(self, precision: str, inputs: Any) -> Any:
        """`inputs`, from `describe_inputs`, builds a model that does not declare its own."""
        with _policy(precision), _seeded(self.seed):
            model = call_with_declared(self.model_fn, params=self.params)
            if not isinstance(model, keras.Model) or not model.compiled:
                raise InputError(f"model_fn returned {model!r}; it must return a Keras model after its compile().")
            if not model.built:
                model(symbolic_inputs(inputs))
        return model


def describe_inputs(structure: BatchStructure) -> Any:
    """A batch's `x` as JSON, with a text such as "float32 8 250" for each array."""
    x = structure.symbolic()[0]
    return keras.tree.map_structure(lambda leaf: " ".join(map(str, (leaf.dtype, *leaf.shape))), x, none_is_leaf=False)


def symbolic_inputs(inputs: Any) -> Any:
    """The reverse of `describe_inputs`, for any number of rows."""

    def parse(description: str) -> Any:
        dtype, _, *sizes = description.split()
        return keras.KerasTensor((None, *(int(size) if size.isdigit() else None for size in sizes)), dtype)

    return keras.tree.map_structure(parse, inputs, none_is_leaf=False)


def gains_from_mixed_precision(model: Any) -> bool:
    return sum(np.prod(weight.shape) for weight in model.weights if weight.ndim >= 4) >= _KERNEL_WEIGHTS_WORTH_MIXING


def has_float32_outputs(model: Any) -> bool:
    """Under a mixed policy this shows that the model's author has kept its last layers exact."""
    return {output.dtype for output in getattr(model, "outputs", ())} == {"float32"}


def forward(model: Any, x: Any, training: bool) -> Any:
    """Where a batch of one is slow it is doubled, which changes neither outputs nor BatchNorm's statistics."""
    first = next(leaf for leaf in keras.tree.flatten(x) if leaf is not None)
    convolves = any(weight.ndim >= 3 for weight in model.weights)
    if first.shape[0] not in (1, None) or not convolves or not hardware.convolves_one_row_slowly():
        return keras_internals.call(model, x, training)
    count = keras.ops.shape(first)[0]
    rows = keras.ops.arange(keras.ops.maximum(count, 2)) % count
    doubled = keras.tree.map_structure(lambda leaf: keras.ops.take(leaf, rows, axis=0), x, none_is_leaf=False)
    outputs = keras_internals.call(model, doubled, training)
    return keras.tree.map_structure(lambda leaf: leaf[:count], outputs, none_is_leaf=False)


def without_extra_labels(model: Any, batch: UnpackedBatch) -> UnpackedBatch:
    """Keras's own loss and metrics refuse a dict of labels with entries that no output is named for."""
    x, y, sample_weight = batch
    if isinstance(y, dict) and type(model).compute_loss is keras.Model.compute_loss and hasattr(model, "output_names"):
        outputs = model.output if isinstance(model.output, dict) else model.output_names
        y = {key: value for key, value in y.items() if key in outputs} or y
    return x, y, sample_weight


def by_position(prefix: str, variables: Sequence[Any]) -> dict[str, Any]:
    return {f"{prefix}/{position}": variable for position, variable in enumerate(variables)}


def read_variables(variables: Mapping[str, Any]) -> Arrays:
    arrays = {name: np.array(variable.numpy(), order="C") for name, variable in variables.items()}
    return {name: array.astype(np.float32) if array.dtype == "bfloat16" else array for name, array in arrays.items()}


def assign_variables(variables: Mapping[str, Any], arrays: Arrays, source: object) -> None:
    """All of them or none. `arrays` must hold exactly the same names in each group that `variables` has."""
    groups = {name.partition("/")[0] for name in variables}
    for name in [*variables, *(name for name in arrays if name.partition("/")[0] in groups)]:
        saved = arrays[name].shape if name in arrays else "missing"
        needed = tuple(variables[name].shape) if name in variables else "missing"
        if saved != needed:
            place = f"{name} ({variables[name].path})" if name in variables else name
            raise InputError(
                f"{source} is from another model or optimizer: {place} is {saved} there and {needed} here. "
                "Use the model_fn that wrote it, or another model_dir."
            )
    for name, variable in variables.items():
        variable.assign(arrays[name].astype(variable.dtype, copy=False))


def averaged_weights(arrays: Arrays) -> Arrays:
    """A checkpoint's weights, with the moving average in place of each that has one."""
    weights = (name for name in arrays if name.startswith("weights/"))
    return {name: arrays.get(name.replace("weights/", "average/"), arrays[name]) for name in weights}


@contextlib.contextmanager
def _policy(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


@contextlib.contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
    """Keras takes the seeds of initialisers and dropout from Python's generator."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


# Names for a model's variables that are the same in every process, and matching a checkpoint's arrays by them. Keras's
# own paths will not do: it numbers unnamed layers anew for each model that a process makes.


def names_in(model: Any, variables: Iterable[Any]) -> list[str]:
    """Such as `encoder/dense#2/kernel`: the layers that lead from the model down to each variable."""
    paths: dict[int, str] = {}

    def visit(layer: Any, prefix: str) -> None:
        for name, part in sorted(_parts(layer).items()):
            if id(part) not in paths:
                paths[id(part)] = prefix + name
                if isinstance(part, keras.Layer):
                    visit(part, f"{prefix}{name}/")

    visit(model, "")
    return _numbered(paths.get(id(variable), "") for variable in variables)


def slot_names(model: Any, optimizer: Any) -> list[str]:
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
            matched[f"{group}/{positions[named_as].get(name, name)}"] = array
    return matched


def _only_numbers_differ(saved: Sequence[str], names: Sequence[str]) -> bool:
    """As where a name is made from a counter, like `forward_lstm_3`. Only their order can match such layers."""
    before, now = ([re.sub(r"[_#]?\d+", "", name) for name in each] for each in (saved, names))
    return set(saved) != set(names) and before == now


def _parts(layer: Any) -> dict[str, Any]:
    """A layer's own variables and sublayers. An unnamed one takes the name of its attribute, or else of its class."""
    attributes = {id(value): name for name, value in sorted(vars(layer).items())}

    def name_of(part: Any) -> str:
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
