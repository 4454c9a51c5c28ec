"""Serving signatures, as `tf.estimator.export` had them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from tfpipe.errors import InputError
from tfpipe.estimator.types import Nest, Tensor
from tfpipe.frameworks import keras


class ServingInputReceiver(NamedTuple):
    """`receiver_tensors` are the placeholders that a request fills, and `features` what is made of them."""

    features: Nest
    receiver_tensors: Tensor | Mapping[str, Tensor]


ServingInputReceiverFn = Callable[[], ServingInputReceiver]


def build_parsing_serving_input_receiver_fn(feature_spec: Mapping[str, object]) -> ServingInputReceiverFn:
    """For a signature whose input, `examples`, is serialized `tf.Example`s. The spec is `tf.io.parse_example`'s."""
    from tfpipe.frameworks import tf

    def receive() -> ServingInputReceiver:
        examples = tf.compat.v1.placeholder(tf.string, [None])
        return ServingInputReceiver(tf.io.parse_example(examples, feature_spec), {"examples": examples})

    return receive


def write_with_receiver(model: keras.Model, folder: Path, receiver_fn: ServingInputReceiverFn) -> None:
    if keras.config.backend() != "tensorflow":
        raise InputError("serving_input_receiver_fn needs the TensorFlow backend; set KERAS_BACKEND=tensorflow.")
    from tfpipe.frameworks import tf

    # Placeholders can only be made in a graph.
    receivers: list[ServingInputReceiver] = []
    graph = tf.compat.v1.wrap_function(lambda: receivers.append(receiver_fn()), [])
    if not isinstance(receivers[0], ServingInputReceiver):
        raise InputError(f"serving_input_receiver_fn returned {receivers[0]!r}; return a ServingInputReceiver.")
    features, received = receivers[0]
    placeholders = received if isinstance(received, Mapping) else {"input": received}
    prepare = graph.prune(list(placeholders.values()), _as_model_inputs(model, features))
    signature = [tf.TensorSpec(tensor.shape, tensor.dtype, name) for name, tensor in placeholders.items()]
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", lambda *tensors: model(prepare(*tensors)), signature)
    archive.write_out(str(folder), verbose=False)


def _as_model_inputs(model: keras.Model, features: Nest) -> Nest:
    """Features go to the inputs that have their names, and a lone feature to a lone input."""
    if not isinstance(features, Mapping):
        return features
    if not hasattr(model, "inputs"):
        return dict(features)
    names: Nest
    if isinstance(getattr(model, "input", None), dict):
        names = {key: key for key in model.input}
    elif len(model.inputs) == len(features) == 1:
        return next(iter(features.values()))
    else:
        names = [tensor.name for tensor in model.inputs]
    if missing := [name for name in keras.tree.flatten(names) if name not in features]:
        raise InputError(
            f"the serving features are {', '.join(features)}, and the model also needs {', '.join(missing)}. "
            "Name each feature after its input."
        )
    return keras.tree.map_structure(features.get, names)
