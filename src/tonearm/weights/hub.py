"""Files from the Hugging Face hub, through its cache. Files on disk need no network."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from tonearm.errors import Error
from tonearm.weights.configs import INDEX_SUFFIX, shard_names

log = logging.getLogger(__name__)
_ABSENT = "it does not exist, or is private"


def find(repo: str, revision: str, files: Sequence[str]) -> Path | None:
    """The cached folder that holds all of these files, if there is one."""
    from huggingface_hub import try_to_load_from_cache

    def look_up(name: str) -> Path | None:
        path = try_to_load_from_cache(repo, name, revision=revision)
        return Path(path) if isinstance(path, str) else None

    folders = [_gather(look_up, name) for name in files]
    return folders[0] if all(folders) else None


def fetch(repo: str, revision: str, files: Sequence[str]) -> Path:
    """The folder that holds these files, after downloading those that are missing."""
    if folder := find(repo, revision, files):
        return folder
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    def download(name: str) -> Path | None:
        try:
            # A download retries for 20 s; this fails at once when there is no network.
            get_hf_file_metadata(hf_hub_url(repo, name, revision=revision))
            return Path(str(hf_hub_download(repo, name, revision=revision)))
        except Exception as error:  # The client also raises its HTTP library's own errors.
            if _status(error) in (401, 404):
                return None
            raise Error(f"Cannot download {name} from {repo}: {_reason(error)}.") from error

    log.info("Downloading from %s.", repo)
    for name in files:
        if not (folder := _gather(download, name)):
            raise Error(f"Cannot download {name} from {repo}: {_ABSENT}.")
        revision = folder.name  # A branch could move between two files.
    assert folder
    return folder


def cached_files(repo: str, revision: str) -> list[str]:
    from huggingface_hub import snapshot_download

    try:
        folder = Path(
            str(
                snapshot_download(repo, revision=revision, local_files_only=True, allow_patterns=[])
            )
        )
    except (OSError, ValueError):
        return []
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def list_files(repo: str, revision: str) -> list[str]:
    from huggingface_hub import list_repo_files

    try:
        return list_repo_files(repo, revision=revision)
    except Exception as error:
        raise Error(f"Cannot list the files of {repo}: {_reason(error)}.") from error


def _gather(get: Callable[[str], Path | None], name: str) -> Path | None:
    """The repository's folder, once it has this file or all the shards that stand for it."""
    path = get(name)
    if not path and name.endswith(".safetensors") and (path := get(name + INDEX_SUFFIX)):
        shards = (str(PurePosixPath(name).with_name(shard)) for shard in shard_names(path))
        path = path if all(map(get, shards)) else None
    return path and path.parents[name.count("/")]


def _status(error: BaseException | None) -> int | None:
    status: int | None = getattr(getattr(error, "response", None), "status_code", None)
    return status or (_status(error.__cause__) if error else None)


def _reason(error: Exception) -> str:
    if _status(error) in (401, 404):
        return _ABSENT
    if status := _status(error):
        return f"the hub refused the request with status {status}"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return str(error.strerror)
    return "it is not on this machine, and the hub cannot be reached"
