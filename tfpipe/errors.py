"""The errors that a user can mend. The command line turns them into a message and an exit code."""


class TfpipeError(Exception):
    """Its message gives the place, the finding and the remedy."""

    exit_code = 2


class InputError(TfpipeError, ValueError):
    """A file, folder, option or value that cannot be used as it is."""
