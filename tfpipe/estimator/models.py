"""Making models from a `model_fn`, at a precision, running them, and moving their variables."""

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfpipe._common.validation import signature_of
from tfpipe.errors import InputError
from tfpipe.estimator.backends import hardware
from tfpipe.estimator.checkpoints import Arrays
from tfpipe.estimator.inputs import BatchStructure, UnpackedBatch, call_with_declared
from tfpipe.estimator.types import (
    Json,
    ModelFn,
    Nest,
    Params,
)
from tfpipe.frameworks import keras

# Below this, casting costs as much as the narrower arithmetic saves.
_KERNEL_WEIGHTS_WORTH_MIXING = 1_000_000


@dataclass(frozen=True)
class ModelMaker:
    model_fn: ModelFn
    params: Params
    seed: int | None

    def __call__(self, precision: str, inputs: Json) -> keras.Model:
        """`inputs`, from `describe_inputs`, builds a model that does not declare its own."""
        with _policy(precision), _seeded(self.seed):
            model = call_with_declared(self.model_fn, params=self.params)
            if not isinstance(model, keras.Model) or not model.compiled:
                raise InputError(f"model_fn returned {model!r}; it must return a Keras model after its compile().")
            if not model.built:
                model(symbolic_inputs(inputs))
        return model


def describe_inputs(structure: BatchStructure) -> Json:
    """A batch's `x` as JSON, with a text such as "float32 8 250" for each array."""
    x = structure.symbolic()[0]
    return keras.tree.map_structure(lambda leaf: " ".join(map(str, (leaf.dtype, *leaf.shape))), x, none_is_leaf=False)


def symbolic_inputs(inputs: Json) -> Nest:
    """The reverse of `describe_inputs`, for any number of rows."""

    def parse(description: str) -> keras.KerasTensor:
        dtype, _, *sizes = description.split()
        return keras.KerasTensor((None, *(int(size) if size.isdigit() else None for size in sizes)), dtype)

    return keras.tree.map_structure(parse, inputs, none_is_leaf=False)


def gains_from_mixed_precision(model: keras.Model) -> bool:
    return sum(np.prod(weight.shape) for weight in model.weights if weight.ndim >= 4) >= _KERNEL_WEIGHTS_WORTH_MIXING


def has_float32_outputs(model: keras.Model) -> bool:
    """Under a mixed policy this shows that the model's author has kept its last layers exact."""
    return {output.dtype for output in getattr(model, "outputs", ())} == {"float32"}


def forward(model: keras.Model, x: Nest, training: bool) -> Nest:
    """Where a batch of one is slow it is doubled, which changes neither outputs nor BatchNorm's statistics."""
    options = {"training": training} if "training" in signature_of(model.call).parameters else {}
    first = next(leaf for leaf in keras.tree.flatten(x) if leaf is not None)
    convolves = any(weight.ndim >= 3 for weight in model.weights)
    if first.shape[0] not in (1, None) or not convolves or not hardware.convolves_one_row_slowly():
        return model(x, **options)
    count = keras.ops.shape(first)[0]
    rows = keras.ops.arange(keras.ops.maximum(count, 2)) % count
    doubled = keras.tree.map_structure(lambda leaf: keras.ops.take(leaf, rows, axis=0), x, none_is_leaf=False)
    outputs = model(doubled, **options)
    return keras.tree.map_structure(lambda leaf: leaf[:count], outputs, none_is_leaf=False)


def without_extra_labels(model: keras.Model, batch: UnpackedBatch) -> UnpackedBatch:
    """Keras's own loss and metrics refuse a dict of labels with entries that no output is named for."""
    x, y, sample_weight = batch
    if isinstance(y, dict) and type(model).compute_loss is keras.Model.compute_loss and hasattr(model, "output_names"):
        outputs = model.output if isinstance(model.output, dict) else model.output_names
        y = {key: value for key, value in y.items() if key in outputs} or y
    return x, y, sample_weight


def by_position(prefix: str, variables: Sequence[keras.Variable]) -> dict[str, keras.Variable]:
    return {f"{prefix}/{position}": variable for position, variable in enumerate(variables)}


def read_variables(variables: Mapping[str, keras.Variable]) -> Arrays:
    arrays = {name: np.array(variable.numpy(), order="C") for name, variable in variables.items()}
    return {name: array.astype(np.float32) if array.dtype == "bfloat16" else array for name, array in arrays.items()}


def assign_variables(variables: Mapping[str, keras.Variable], arrays: Arrays, source: Path) -> None:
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
