"""Shards written by Apache Beam. Its workers must see the sources at the same paths, and reach the output."""

import contextlib
import pickle
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from tfpipe._common.files import as_path, write_whole
from tfpipe.errors import InputError, TfpipeError
from tfpipe.tasks.generate.makers import Maker
from tfpipe.tasks.generate.work import ShardJob, Written, write_job

try:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, StandardOptions
    from apache_beam.runners.portability.fn_api_runner import worker_handlers
except ImportError as error:
    raise InputError(f"--runner needs Apache Beam ({error}); install it with: pip install 'tfpipe[beam]'") from None


def run_on_beam(jobs: list[ShardJob], maker: Maker, arguments: Sequence[str]) -> list[Written]:
    """`arguments` are Beam's options as typed on a command line."""
    # Jobs and results travel as files beside the shards: a pipeline's graph has a size limit, and returns no values.
    job_files = [job.folder / f"{job.number}.job" for job in jobs]
    for job_file, job in zip(job_files, jobs, strict=True):
        job_file.write_bytes(pickle.dumps(job))
    pipeline = _pipeline(arguments)
    _ = pipeline | beam.Create(list(map(str, job_files))) | "Write shards" >> beam.Map(write_stored_job, maker)
    try:
        with _local_servers_on_loopback(pipeline):
            pipeline.run().wait_until_finish()
        results = [_unpickle(job_file.with_suffix(".done")) for job_file in job_files]
    except Exception as error:  # Each runner has errors of its own.
        raise TfpipeError(
            f"the Beam pipeline failed, so nothing was written. Its workers need tfpipe, and the source and "
            f"{job_files[0].parent} at the same paths as here. Beam said: {error}"
        ) from error
    for result in results:
        if isinstance(result, InputError):
            raise result
    return results


def write_stored_job(job_file: str, maker: Maker) -> None:
    """Safe to run again, or twice at once: each file appears only when whole, and always with the same bytes."""
    result: Written | InputError
    try:
        result = write_job(_unpickle(as_path(job_file)), maker)
    except InputError as error:
        result = error  # No retry would mend it.
    write_whole(as_path(job_file).with_suffix(".done"), pickle.dumps(result))


def _pipeline(arguments: Sequence[str]) -> beam.Pipeline:
    options = PipelineOptions(list(arguments))
    standard = options.view_as(StandardOptions)
    # Beam's default local runner would download a program; this is the one that it then falls back on.
    if (standard.runner or "direct").lower().removesuffix("runner") in ("direct", "switchingdirect"):
        standard.runner = "FnApiRunner"
    try:
        return beam.Pipeline(options=options)
    except (ValueError, ImportError) as error:
        raise InputError(f"Beam refused its options: {error}") from None


def _local_servers_on_loopback(pipeline: beam.Pipeline) -> contextlib.AbstractContextManager[object]:
    """To reach its threads or processes, Beam's local runner listens on every interface, and has no setting for it."""
    if pipeline.options.view_as(DirectOptions).direct_running_mode == "in_memory":
        return contextlib.nullcontext()
    grpc = worker_handlers.grpc

    def server(*arguments: Any, **options: Any) -> Any:
        made = grpc.server(*arguments, **options)
        listen = made.add_insecure_port
        made.add_insecure_port = lambda address: listen("127.0.0.1:" + address.rpartition(":")[2])
        return made

    return mock.patch.object(worker_handlers, "grpc", types.SimpleNamespace(**vars(grpc) | {"server": server}))


def _unpickle(path: Path) -> Any:
    return pickle.loads(path.read_bytes())
