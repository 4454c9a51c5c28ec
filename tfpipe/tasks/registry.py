"""The tasks that `train` knows, by the name that a data set's metadata gives as its `task`."""

import pkgutil

from tfpipe.errors import InputError
from tfpipe.tasks.task import Task

# By path, so that a run imports only its own task's libraries.
TASKS = {
    "east": "tfpipe.tasks.east.task:EastTask",
    "numpy": "tfpipe.tasks.numpy.task:NumpyTask",
}


def task_type(name: str) -> type[Task]:
    if name not in TASKS:
        raise InputError(
            f"the records are for the task {name!r}, and the tasks are {', '.join(TASKS)}. "
            "For records of your own, use `tfpipe.estimator`."
        )
    return pkgutil.resolve_name(TASKS[name])
