"""Keras callbacks as hooks. An epoch is the steps up to an evaluation, or the whole call where there is none."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from tfpipe.errors import InputError
from tfpipe.estimator.backends import keras_internals
from tfpipe.estimator.checkpoints import Arrays
from tfpipe.estimator.hooks import Hook, Run
from tfpipe.estimator.porting import HOOK_FORM
from tfpipe.estimator.training.metrics import MetricSums
from tfpipe.estimator.training.trainer import StepResult, Trainer
from tfpipe.estimator.types import Metrics
from tfpipe.frameworks import keras

_GROUP = "callbacks/"  # of a checkpoint's tensors
_WRITERS = (keras.callbacks.CSVLogger, keras.callbacks.ModelCheckpoint, keras.callbacks.TensorBoard)
_KEEPERS_OF_WEIGHTS = (keras.callbacks.EarlyStopping, keras.callbacks.ModelCheckpoint)
_BUILT_IN = {
    keras.callbacks.BackupAndRestore: "every run resumes from its model folder",
    keras.callbacks.SwapEMAWeights: "the averaged weights are always the ones that are evaluated",
}


def split_hooks(hooks: Sequence[object] | None) -> tuple[list[Hook], list[keras.callbacks.Callback]]:
    hooks = hooks or ()
    for hook in hooks:
        if not isinstance(hook, Hook | keras.callbacks.Callback):
            raise InputError(f"the hooks include a {type(hook).__name__}. {HOOK_FORM}")
        for kind, reason in _BUILT_IN.items():
            if isinstance(hook, kind):
                raise InputError(f"{kind.__name__} would work against the Estimator, where {reason}. Leave it out.")
    return [hook for hook in hooks if isinstance(hook, Hook)], [hook for hook in hooks if not isinstance(hook, Hook)]


class Callbacks:
    """Calls them as `fit` does, and gives a checkpoint what Keras's own have learnt, so that a resume is exact."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback], run: Run, trainer: Trainer) -> None:
        self._callbacks = [each for each in callbacks if run.is_chief or not isinstance(each, _WRITERS)]
        self._run, self._trainer, self._model = run, trainer, run.model
        self._hear_of_batches = list(filter(keras_internals.reads_batch_logs, self._callbacks))
        self._epoch, self._is_in_epoch = 0, False
        self._batches, self._rows, self._loss, self._metrics = 0, 0, 0.0, MetricSums()

    def begin(self, saved: Arrays, was_interrupted: bool, steps_an_epoch: int | None) -> None:
        run, max_steps = self._run, self._run.max_steps
        saved = _under(_GROUP, saved)
        epochs = math.ceil(max_steps / steps_an_epoch) if max_steps and steps_an_epoch else None
        self._model.stop_training = False
        for callback in self._callbacks:
            own = _under(self._key(callback), saved)
            callback.set_model(self._model)
            callback.set_params({"verbose": 0, "epochs": epochs, "steps": steps_an_epoch})
            if own and isinstance(callback, keras.callbacks.CSVLogger):
                callback.append = True
            # As if the object had lived on: what `on_train_begin` resets is new in a new call, and the rest is kept.
            _restore(callback, own)
            callback.on_train_begin({})
            is_repeated = _has_stopped(own) and saved["max_steps"] == (max_steps or 0)
            if was_interrupted or is_repeated:
                _restore(callback, own)
                if _has_stopped(own) and callback.wait >= callback.patience:
                    run.request_stop()
        if saved:
            self._epoch = int(saved["epoch"])
            if saved["batches"]:
                self._resume_epoch(saved)

    def before_step(self) -> None:
        if not self._is_in_epoch:
            self._begin_epoch()
        for callback in self._callbacks:
            callback.on_train_batch_begin(self._batches, {})

    def after_step(self, result: StepResult, rows: int) -> None:
        self._batches += 1
        if result.is_finite:
            self._rows += rows
            self._loss += result.loss * rows
            self._metrics += result.metrics
        if self._hear_of_batches:
            # A skipped step is in no mean, yet `TerminateOnNaN` must hear of it.
            logs = self._training_logs() | ({} if math.isfinite(result.loss) else {"loss": result.loss})
            for callback in self._hear_of_batches:
                callback.on_train_batch_end(self._batches - 1, logs)
        self._heed_stop()

    def before_evaluation(self) -> None:
        if self._is_in_epoch:
            for callback in self._callbacks:
                callback.on_test_begin({})

    def after_evaluation(self, metrics: Metrics) -> None:
        if self._is_in_epoch:
            logs = {name: value for name, value in metrics.items() if name != "global_step"}
            for callback in self._callbacks:
                callback.on_test_end(logs)
            self._end_epoch({f"val_{name}": value for name, value in logs.items()})

    def end(self) -> bool:
        """-> whether one of them changed the weights, as `restore_best_weights` does."""
        if self._is_in_epoch:
            self._end_epoch({})
        before = self._model.get_weights()
        for callback in self._callbacks:
            callback.on_train_end({})
        return not all(map(np.array_equal, before, self._model.get_weights(), strict=True))

    def arrays(self) -> Arrays:
        values = {
            "max_steps": self._run.max_steps or 0,
            "epoch": self._epoch,
            "batches": self._batches,
            "rows": self._rows,
            "loss": self._loss,
            "metrics": self._metrics.state,
        }
        for callback in self._callbacks:
            values[f"{self._key(callback)}has_begun"] = True
            for name in keras_internals.callback_state(callback):
                value = getattr(callback, name, None)
                if isinstance(value, list):
                    values |= {f"{self._key(callback)}{name}/{at}": part for at, part in enumerate(value)}
                elif value is not None:
                    values[self._key(callback) + name] = value
        return {_GROUP + name: np.array(value, order="C") for name, value in values.items()}

    def _begin_epoch(self) -> None:
        self._is_in_epoch = True
        for callback in self._callbacks:
            callback.on_epoch_begin(self._epoch, {})

    def _resume_epoch(self, saved: Arrays) -> None:
        self._batches, self._rows, self._loss = (saved[name].item() for name in ("batches", "rows", "loss"))
        if self._rows:
            self._metrics = self._trainer.metric_sums(saved["metrics"])
        # A scheduler has already set this epoch's rate, perhaps from the one before.
        with self._trainer.keeping_the_rate():
            self._begin_epoch()

    def _end_epoch(self, validation_logs: Metrics) -> None:
        logs = self._training_logs() | validation_logs
        for callback in self._callbacks:
            # One that keeps the best weights must get those that were scored.
            keeps_weights = isinstance(callback, _KEEPERS_OF_WEIGHTS)
            with self._trainer.averages_in_place() if keeps_weights else contextlib.nullcontext():
                callback.on_epoch_end(self._epoch, logs)
        self._epoch, self._is_in_epoch = self._epoch + 1, False
        self._batches, self._rows, self._loss, self._metrics = 0, 0, 0.0, MetricSums()
        self._heed_stop()

    def _key(self, callback: keras.callbacks.Callback) -> str:
        """What it watches and where it writes, so that another of its class does not take its state."""
        settings = (getattr(callback, name, None) for name in ("monitor", "mode", "filepath", "filename"))
        # Its files may lie in the model folder, which may be moved.
        texts = (str(value).removeprefix(f"{self._run.model_dir}/") for value in settings if value)
        return f"{type(callback).__name__}({', '.join(texts)})/"

    def _training_logs(self) -> Metrics:
        return {**self._metrics.results(), "loss": self._loss / (self._rows or math.nan)}

    def _heed_stop(self) -> None:
        if self._model.stop_training:
            self._run.request_stop()


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _restore(callback: keras.callbacks.Callback, saved: Arrays) -> None:
    for name in keras_internals.callback_state(callback):
        if name in saved:
            setattr(callback, name, saved[name].item())
        elif parts := _under(f"{name}/", saved):
            setattr(callback, name, [parts[str(at)] for at in range(len(parts))])


def _has_stopped(saved: Arrays) -> bool:
    return bool(saved.get("stopped_epoch", 0))
