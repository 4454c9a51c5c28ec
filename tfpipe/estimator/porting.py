"""What code that was written for `tf.estimator` passes to its functions, and what to write where it cannot be kept."""

import enum
import functools
import inspect
from collections.abc import Callable

from tfpipe._common.validation import signature_of
from tfpipe.errors import InputError

MODEL_FN_FORM = """model_fn takes no features, labels or mode, and returns a compiled Keras model:

    def model_fn(params):
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(params["classes"])])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, metrics=["accuracy"])
        return model
"""
HOOK_FORM = """A hook is a Keras callback, or a subclass of Hook:

    class PrintLoss(tfpipe.estimator.Hook):
        def after_step(self, run):
            print(run.step, run.loss)
"""
_CANNED = [
    kind + use for kind in ("DNN", "Linear", "DNNLinearCombined") for use in ("Classifier", "Regressor", "Estimator")
]
REPLACED = {
    **dict.fromkeys(["EstimatorSpec", *_CANNED], MODEL_FN_FORM),
    **dict.fromkeys(["SessionRunHook", "SessionRunArgs", "LoggingTensorHook", "SummarySaverHook"], HOOK_FORM),
    "CheckpointSaverHook": "Give RunConfig(save_checkpoints_steps=...), or call run.request_checkpoint() in a Hook.",
    "StopAtStepHook": "Give steps or max_steps to train.",
}
"""Names of `tf.estimator` that have no counterpart, and what takes their place."""


class ModeKeys(enum.StrEnum):
    """What an `input_fn` that declares `mode` is asked for."""

    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "infer"


def with_context[Result](function: Callable[..., Result], **offered: object) -> Callable[..., Result]:
    """Binds `mode` or `config` where the function declares it, unless it has a value of its own by that name."""
    declared = signature_of(function).parameters
    bound = function.keywords if isinstance(function, functools.partial) else {}

    def is_open(name: str) -> bool:
        default = declared[name].default
        return default is inspect.Parameter.empty or default is None or isinstance(default, ModeKeys)

    values = {name: offered[name] for name in offered if name in declared and name not in bound and is_open(name)}
    return functools.partial(function, **values) if values else function


def check_model_fn(model_fn: Callable[..., object]) -> None:
    parameters = signature_of(model_fn).parameters.values()
    unknown = [
        each.name
        for each in parameters
        if each.default is each.empty
        and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        and each.name not in ("params", "config")
    ]
    if unknown:
        raise InputError(
            f"model_fn asks for {', '.join(unknown)}, but is given only params and config. {MODEL_FN_FORM}"
        )
