"""Schedules, early stops and exports: what the evaluations decide."""

import json

import numpy as np
import pytest

from tests.estimator import toys
from tfpipe.errors import InputError
from tfpipe.estimator import (
    BestExporter,
    Estimator,
    EvalSpec,
    FinalExporter,
    LatestExporter,
    RunConfig,
    Schedule,
    TrainSpec,
    latest_export,
    steps_in_minutes,
    stop_if_no_decrease_hook,
    stop_if_no_increase_hook,
    train_and_evaluate,
)
from tfpipe.estimator.checkpoints import load_latest
from tfpipe.estimator.training import time_budget


def run(estimator, scores, max_steps, hooks=None, exporters=None):
    eval_spec = EvalSpec(toys.held_out, every_steps=2, exporters=exporters, **toys.scripted(*scores))
    return train_and_evaluate(estimator, TrainSpec(toys.endless, max_steps, hooks), eval_spec)


def exported_steps(model_dir, name):
    files = sorted((model_dir / "export" / name).glob("[0-9]*/evaluation.json"))
    return [json.loads(file.read_text())["global_step"] for file in files]


def best(**options):
    return BestExporter(metric="score", mode="max", export_fn=toys.write_weights, **options)


def test_cosine_and_steps_follow_a_warm_up():
    cosine = Schedule(warmup_share=0.2, final_factor=0.1)
    assert [cosine.factor(step, 10) for step in (0, 1, 2, 6, 10)] == pytest.approx([0.5, 1, 1, 0.55, 0.1])
    steps = Schedule("steps", warmup_share=0, drop_shares=(0.5, 0.8))
    assert [steps.factor(step, 10) for step in (0, 4, 5, 7, 8)] == pytest.approx([1, 1, 0.1, 0.1, 0.01])


def test_the_rate_drops_on_each_plateau_across_a_restart(tmp_path):
    schedule = Schedule("plateau", 0, drop_factor=0.5, plateau_metric="score", plateau_mode="max", plateau_steps=4)
    config = RunConfig(log_step_count_steps=2, schedule=schedule)
    with pytest.raises(toys.CrashError):
        run(Estimator(toys.linear, tmp_path, config), [3, 2], 12, [toys.AtStep(5)])
    run(Estimator(toys.linear, tmp_path, config), [2, 2, 2, 2], 12)
    rates = [line["learning_rate"] for line in toys.logged_metrics(tmp_path, "train")]
    assert rates == pytest.approx([0.1, 0.1, 0.1, 0.05, 0.05, 0.025])
    assert toys.saved(tmp_path)["optimizer/1"] == pytest.approx(0.025)


@pytest.mark.parametrize(("make_hook", "sign"), [(stop_if_no_increase_hook, 1), (stop_if_no_decrease_hook, -1)])
def test_patience_survives_a_restart_and_the_final_export_follows_the_stop(tmp_path, make_hook, sign):
    estimator = Estimator(toys.linear, tmp_path)
    hook, final = make_hook(estimator, "score", 4), FinalExporter(export_fn=toys.write_weights)
    with pytest.raises(toys.CrashError):
        run(estimator, [sign, 5 * sign, 4 * sign], 100, [hook, toys.AtStep(7)], final)
    assert not exported_steps(tmp_path, "final")
    for _ in range(2):
        metrics, exports = run(estimator, [5 * sign], 100, [make_hook(estimator, "score", 4)], final)
        assert metrics["global_step"] == 8
        assert exports == [latest_export(tmp_path, "final")]
        assert exported_steps(tmp_path, "final") == [8]


def test_a_worse_evaluation_right_after_a_restart_leaves_the_best_export(tmp_path):
    run(Estimator(toys.linear, tmp_path), [float("nan"), 5], 4, exporters=best())
    weights = toys.saved(tmp_path)["weights/0"]
    estimator = Estimator(toys.linear, tmp_path)
    assert run(estimator, [4, float("nan")], 8, exporters=best())[1] == [None]
    assert exported_steps(tmp_path, "best") == [4]
    np.testing.assert_array_equal(np.load(tmp_path / "export/best/current/weights.npz")["arr_0"], weights)
    run(estimator, [6], 10, exporters=best())
    assert exported_steps(tmp_path, "best") == [10]


def test_exporters_keep_their_number_and_compare_as_told(tmp_path):
    lowest = BestExporter("lowest", 5, lambda best, now: now["score"] < best["score"], export_fn=toys.write_weights)
    exporters = [LatestExporter(exports_to_keep=2, export_fn=toys.write_weights), lowest, FinalExporter()]
    run(Estimator(toys.linear, tmp_path), [3, 4, 2, 5], 8, exporters=exporters)
    assert (exported_steps(tmp_path, "latest"), exported_steps(tmp_path, "lowest")) == ([6, 8], [2, 6])
    assert (latest_export(tmp_path, "final") / "saved_model.pb").exists()


def test_a_failed_export_leaves_no_folder_loses_no_steps_and_is_made_up_for(tmp_path):
    estimator = Estimator(toys.linear, tmp_path)
    with pytest.raises(toys.CrashError):
        run(estimator, [5], 4, exporters=BestExporter(export_fn=lambda model, folder: toys.crash()))
    assert not list((tmp_path / "export/best").iterdir())
    assert estimator.global_step == 2
    run(estimator, [5, 1], 4, exporters=best())
    assert exported_steps(tmp_path, "best") == [2]


def test_a_function_of_the_model_evaluates_without_batches_and_its_choice_reaches_the_export(tmp_path):
    def errors(model, shard):
        for x, y in toys.held_out()[shard[0] :: shard[1]]:
            yield {"error": np.abs(model(x) - y).sum(), "rows": len(x)}

    eval_spec = EvalSpec(
        count_fn=errors,
        summarize_fn=lambda sums: {"error": sums["error"] / sums["rows"]},
        exporters=FinalExporter(export_fn=lambda model, folder, metrics: np.save(folder / "error", metrics["error"])),
    )
    estimator = Estimator(toys.linear, tmp_path)
    metrics, (export,) = train_and_evaluate(estimator, TrainSpec(toys.endless, 2), eval_spec)
    assert metrics == {"error": pytest.approx(estimator.evaluate(toys.held_out)["mae"]), "global_step": 2}
    assert np.load(export / "error.npy") == metrics["error"]


def test_a_decision_without_its_metric_is_an_error(tmp_path):
    estimator = Estimator(toys.linear, tmp_path)
    hooks = [stop_if_no_increase_hook(estimator, "scor", 4)]
    with pytest.raises(InputError, match="use train_and_evaluate"):
        estimator.train(toys.endless, hooks, steps=1)
    with pytest.raises(InputError, match=r"no metric 'scor'; choose one of .*score"):
        run(estimator, [1], 2, hooks)


def test_timed_steps_fill_the_minutes_and_leave_no_trace(unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(time_budget, "time", clock := toys.Clock())
    estimator = Estimator(toys.stateful, tmp_path, toys.EVERYTHING)
    eval_spec = EvalSpec(lambda: clock.ticking(toys.held_out(), 5), every_steps=50)
    for evaluations in (None, 6):
        started = clock.seconds
        steps = steps_in_minutes(estimator, lambda: clock.ticking(toys.endless(), 0.5), 10, eval_spec, evaluations)
        assert 560 < clock.seconds - started + steps + 10 * (evaluations or steps // 50 + 1) < 600
    started = clock.seconds
    steps = steps_in_minutes(estimator, lambda: clock.ticking(toys.endless(), 0.5), 10, eval_spec, lambda n: n // 60)
    assert 550 < clock.seconds - started + steps + 10 * (steps // 60) < 600
    with pytest.raises(InputError, match="no step fits"):
        steps_in_minutes(estimator, lambda: clock.ticking(toys.endless(), 0.5), 0.01)
    assert not list(tmp_path.iterdir())
    train_and_evaluate(estimator, TrainSpec(toys.endless, 12), EvalSpec(toys.held_out, every_steps=6))
    toys.assert_close(toys.saved(tmp_path), toys.saved(unbroken))
    assert load_latest(tmp_path).state == load_latest(unbroken).state
