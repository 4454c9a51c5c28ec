"""Every case of the zoo, and the right answer to it."""

from dataclasses import dataclass
from pathlib import Path

# Graphs, models and figures are part Python objects and part native memory, so either kind is right.
MIXED = "mixed"


@dataclass(frozen=True)
class Case:
    """`kind` is None for a clean case. `note` is a topic that must be named.

    `stage`, `cure` and `line` are each a part of that field of the report. Only a case with a `cure` may get one.
    """

    file: str
    function: str
    kind: str | None = None
    stage: str | None = None
    note: str | None = None
    cure: str | None = None
    line: str | None = None

    @property
    def target(self) -> str:
        return f"{Path(__file__).with_name(self.file)}.py:{self.function}"

    def is_answered_by(self, report: dict) -> bool:
        return (
            report["verdict"] == ("leak" if self.kind else "steady")
            and self.kind in (report["kind"], MIXED)
            and all((getattr(self, name) or "") in (report[name] or "") for name in ("stage", "cure", "line"))
            and bool(self.cure) == bool(report["cure"])
            and (self.note is None or self.note in [note["topic"] for note in report["notes"]])
        )


CASES = (
    Case("leaks", "bytes_in_a_list", "python"),
    Case("leaks", "slow_endless_kilobyte", "python"),
    Case("leaks", "views_of_batches", "python"),
    Case("leaks", "small_objects", "python"),
    Case("leaks", "unbounded_cache", "python"),
    Case("leaks", "handler_each_epoch", "python", stage="again each epoch"),
    Case("leaks", "malloc_never_freed", "native"),
    Case("leaks", "malloc_under_a_sawtooth", "native"),
    Case("leaks", "pages_never_unmapped", "native"),
    Case("leaks", "threads_never_joined", "threads"),
    Case("leaks", "files_never_closed", "files"),
    Case("pipelines", "tensors_kept", "tensors"),
    Case("pipelines", "pipeline_kept_each_epoch", "tensors", stage="again each epoch"),
    Case("pipelines", "stage_1", "python", stage="from_generator, stage 1 of 5"),
    Case("pipelines", "stage_2", "native", stage="map(decode), stage 2 of 5"),
    Case("pipelines", "stage_3", "python", stage="filter(is_wanted), stage 3 of 5"),
    Case("pipelines", "stage_4", "native", stage="map(augment), stage 4 of 5"),
    Case("pipelines", "stage_5", "python", stage="map(encode), stage 5 of 5"),
    Case("look_alikes", "flat"),
    Case("look_alikes", "warm_up", note="warm-up"),
    Case("look_alikes", "shuffle_buffer", note="filling"),
    Case("look_alikes", "cache_of_the_first_epoch", note="filling"),
    Case("look_alikes", "bounded_cache", note="filling"),
    Case("look_alikes", "replay_buffer_of_many_epochs", note="filling"),
    Case("look_alikes", "sawtooth", note="sawtooth"),
    Case("look_alikes", "garbage_in_cycles", note="garbage"),
    Case("look_alikes", "kept_by_the_allocator", note="allocator"),
    Case("look_alikes", "mapped_file", note="shared"),
    Case("look_alikes", "thread_pool_each_epoch"),
    Case("look_alikes", "prefetch_queue"),
    Case("pipelines", "five_clean_stages"),
    Case("pipelines", "shuffled_and_prefetched", note="shuffle"),
    Case("pipelines", "cached_then_repeated", note="filling"),
    Case("habits", "retraced_on_a_python_value", MIXED, cure="tf.constant", line="train_step(batch, 1 / step)"),
    Case("habits", "retraced_on_shapes", MIXED, cure="input_signature", line="total(tf.ones(length))"),
    Case("habits", "models_in_a_loop", MIXED, cure="clear_session", line="keras.Sequential("),
    Case("habits", "models_kept", MIXED, cure="History", line="keras.Sequential("),
    Case("habits", "cache_after_repeat", "native", "cache, stage 4", cure="before repeat()", line=".cache()"),
    Case("habits", "figures_never_closed", MIXED, cure="plt.close", line="plt.subplots("),
    Case("habits", "called_with_a_tensor"),
    Case("habits", "sessions_cleared"),
    Case("habits", "figures_closed"),
    Case("held_out", "names_in_a_set", "python"),
    Case("held_out", "one_growing_buffer", "python"),
    Case("held_out", "exceptions_with_their_frames", "python"),
    Case("held_out", "linked_history", "python"),
    Case("held_out", "rare_large_malloc", "native"),
    Case("held_out", "leak_after_a_cache_fills", "native"),
    Case("held_out", "leak_in_a_worker_process", "native"),
    Case("held_out", "sockets_kept", "files"),
    Case("held_out", "timer_each_epoch", "threads"),
    Case("held_out", "scalar_losses_kept", "tensors"),
    Case("held_out", "leak_in_one_branch", "native", stage="map(load)"),
    Case("held_out", "hand_written_lru"),
    Case("held_out", "cache_of_random_draws"),
    Case("held_out", "weak_registry"),
    Case("held_out", "ever_longer_then_capped"),
    Case("held_out", "images_of_any_size"),
    Case("held_out", "list_dropped_each_epoch"),
    Case("held_out", "worker_pool_each_epoch"),
    Case("held_out", "ring_of_open_files"),
    Case("held_out", "ring_written_as_it_goes"),
    Case("held_out", "malloc_and_free_in_a_thread"),
    Case("held_out", "interleaved_ragged_batches"),
)
