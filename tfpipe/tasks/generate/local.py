"""Shards written on this machine. All cores work on one shard after another, so even a single file uses them all."""

import contextlib
import itertools
from collections.abc import Iterator

from tfpipe.machine import usable_cores
from tfpipe.parallel import map_in_order
from tfpipe.progress import progress
from tfpipe.tasks.generate.makers import Made, Maker
from tfpipe.tasks.generate.work import ShardJob, Written, write_job


def run_locally(jobs: list[ShardJob], maker: Maker) -> list[Written]:
    records = sum(job.part.records for job in jobs)
    processes = maker.gains_from_processes(records, usable_cores())
    tasks = (task for job in jobs for task in job.tasks(maker))
    with (
        progress("Writing records", records) as advance,
        contextlib.closing(map_in_order(maker, tasks, processes=processes)) as results,
    ):

        def results_of(job: ShardJob) -> Iterator[Made]:
            for made in itertools.islice(results, len(job.tasks(maker))):
                advance(len(made.records), job.split)
                yield made

        return [write_job(job, maker, results_of(job)) for job in jobs]
