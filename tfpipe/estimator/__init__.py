"""Trains, evaluates and exports any compiled Keras model, with the names and meanings of `tf.estimator`."""

from typing import TYPE_CHECKING

from tfpipe.lazy import lazy_names

if TYPE_CHECKING:
    from tfpipe.estimator.estimator import Estimator as Estimator
    from tfpipe.estimator.estimator import train_and_evaluate as train_and_evaluate
    from tfpipe.estimator.exporters import BestExporter as BestExporter
    from tfpipe.estimator.exporters import FinalExporter as FinalExporter
    from tfpipe.estimator.exporters import LatestExporter as LatestExporter
    from tfpipe.estimator.exporters import latest_export as latest_export
    from tfpipe.estimator.hooks import Hook as Hook
    from tfpipe.estimator.hooks import stop_if_no_decrease_hook as stop_if_no_decrease_hook
    from tfpipe.estimator.hooks import stop_if_no_increase_hook as stop_if_no_increase_hook
    from tfpipe.estimator.lock import lock_model_dir as lock_model_dir
    from tfpipe.estimator.run import Run as Run
    from tfpipe.estimator.settings import OptimizerSettings as OptimizerSettings
    from tfpipe.estimator.settings import Schedule as Schedule
    from tfpipe.estimator.settings import StepSettings as StepSettings
    from tfpipe.estimator.specs import EvalSpec as EvalSpec
    from tfpipe.estimator.specs import RunConfig as RunConfig
    from tfpipe.estimator.specs import TrainSpec as TrainSpec
    from tfpipe.estimator.timing import steps_in_minutes as steps_in_minutes
    from tfpipe.estimator.workers import TrainingError as TrainingError
    from tfpipe.estimator.workers import is_chief as is_chief

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "BestExporter": "tfpipe.estimator.exporters",
        "Estimator": "tfpipe.estimator.estimator",
        "EvalSpec": "tfpipe.estimator.specs",
        "FinalExporter": "tfpipe.estimator.exporters",
        "Hook": "tfpipe.estimator.hooks",
        "LatestExporter": "tfpipe.estimator.exporters",
        "OptimizerSettings": "tfpipe.estimator.settings",
        "Run": "tfpipe.estimator.run",
        "RunConfig": "tfpipe.estimator.specs",
        "Schedule": "tfpipe.estimator.settings",
        "StepSettings": "tfpipe.estimator.settings",
        "TrainSpec": "tfpipe.estimator.specs",
        "TrainingError": "tfpipe.estimator.workers",
        "is_chief": "tfpipe.estimator.workers",
        "latest_export": "tfpipe.estimator.exporters",
        "lock_model_dir": "tfpipe.estimator.lock",
        "steps_in_minutes": "tfpipe.estimator.timing",
        "stop_if_no_decrease_hook": "tfpipe.estimator.hooks",
        "stop_if_no_increase_hook": "tfpipe.estimator.hooks",
        "train_and_evaluate": "tfpipe.estimator.estimator",
    },
)
