"""What must hold in a model folder before a run writes there."""

from pathlib import Path

from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import State
from tfpipe.estimator.curves import CURVES_FILE
from tfpipe.estimator.exporters import exports_of_other_runs
from tfpipe.estimator.journal import MetricsLog
from tfpipe.output_folder import OutputFolder, inside


def claim_model_dir(model_dir: Path, state: State | None) -> None:
    """Refuses where the run, which resumes from `state`, would replace what is not its own or take it for its own."""
    for name in ("checkpoints", "export", "tensorboard"):
        inside(model_dir, name)
    if others := exports_of_other_runs(model_dir, state):
        finding = "of another run than the checkpoints" if state else "of an earlier run whose checkpoints are gone"
        raise InputError(
            f"{others[0]}: is an export {finding}. Put that run's checkpoints back to resume it, or move "
            f"{model_dir / 'export'} away, or use another model folder."
        )
    MetricsLog(model_dir).check()
    folder = OutputFolder(model_dir)
    # A run that began in checkpoint format 1 drew its curves before there was a ledger.
    if state and state.run_id is None and folder.source_of(CURVES_FILE) is None:
        folder.adopt(CURVES_FILE)
    folder.check(CURVES_FILE)
