"""Files from the Hugging Face hub, through its cache. Files on disk need no network."""

import logging
from collections.abc import Sequence
from pathlib import Path

from tonearm.errors import Error

log = logging.getLogger(__name__)


def find(repo: str, revision: str, files: Sequence[str]) -> Path | None:
    """The cached folder that holds all of these files, if there is one."""
    from huggingface_hub import try_to_load_from_cache

    for name in files:
        path = try_to_load_from_cache(repo, name, revision=revision)
        if not isinstance(path, str):
            return None
    return _root(path, name)


def fetch(repo: str, revision: str, files: Sequence[str]) -> Path:
    """The folder that holds these files, after downloading those that are missing."""
    if folder := find(repo, revision, files):
        return folder
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    log.info("Downloading from %s.", repo)
    for name in files:
        try:
            if folder is None:  # A download retries for 20 s; this fails at once with no network.
                get_hf_file_metadata(hf_hub_url(repo, name, revision=revision))
            folder = _root(hf_hub_download(repo, name, revision=revision), name)
        except Exception as error:  # The client also raises its HTTP library's own errors.
            raise Error(f"Cannot download {name} from {repo}: {_reason(error)}.") from error
        revision = folder.name  # A branch could move between two files.
    assert folder
    return folder


def _root(path: object, name: str) -> Path:
    return Path(str(path)).parents[name.count("/")]


def _reason(error: Exception) -> str:
    for link in (error, error.__cause__):
        status = getattr(getattr(link, "response", None), "status_code", None)
        if status in (401, 404):
            return "the hub has no such model or file, or it is private"
        if status:
            return f"the hub refused the request with status {status}"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return str(error.strerror)
    return "it is not on this machine, and the hub cannot be reached"
