"""Files from the Hugging Face hub, fetched only when its cache lacks them."""

import logging
import os
from pathlib import Path

from tfpipe.errors import InputError

_logger = logging.getLogger(__name__)


def hub_folder(repository: str, names: list[str], what: str, remedy: str) -> Path:
    """The folder that holds those of these files that the repository has. `what` and `remedy` are for messages."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    try:
        cached = [huggingface_hub.try_to_load_from_cache(repository, name) for name in names]
        if all(isinstance(file, str) for file in cached):
            return Path(str(cached[0])).parent
        _logger.info("downloading %s from huggingface.co/%s", what, repository)
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=names))
    except Exception as error:  # The hub's client lets its HTTP library's errors through, and they share no base.
        cause = " ".join(str(error).split())
        raise InputError(f"could not download {what} from huggingface.co/{repository} ({cause}); {remedy}.") from error
