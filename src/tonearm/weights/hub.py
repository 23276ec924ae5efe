"""Files from the Hugging Face hub, through its cache. Files on disk need no network.

The client is imported late, because a model in a folder does not need it.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tonearm.errors import Error
from tonearm.weights.configs import INDEX_SUFFIX, shard_names

log = logging.getLogger(__name__)
_ABSENT = "it does not exist"
_UNREACHABLE = "it is not on this machine, and the hub cannot be reached"


def find(repo: str, revision: str, files: Sequence[str]) -> Path | None:
    """The cached folder that holds all of these files, if there is one."""
    from huggingface_hub import try_to_load_from_cache

    def look_up(name: str) -> Path | None:
        path = try_to_load_from_cache(repo, name, revision=revision)
        return Path(path) if isinstance(path, str) else None

    try:
        folders = [_gather(look_up, name) for name in files]
    except ValueError as error:
        raise Error(f"{repo}/{files[0]} is not a valid name on the hub.") from error
    return folders[0] if all(folders) else None


def fetch(repo: str, revision: str, files: Sequence[str]) -> Path:
    """The folder that holds these files, after downloading those that are missing."""
    if folder := find(repo, revision, files):
        return folder
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url

    def download(name: str) -> Path | None:
        try:
            return Path(str(hf_hub_download(repo, name, revision=revision)))
        except Exception as error:  # The client also raises its transports' own errors.
            if (reason := _reason(error, "the download did not finish")) == _ABSENT:
                return None
            raise Error(f"Cannot download {name} from {repo}: {reason}.") from error

    log.info("Downloading from %s.", repo)
    try:
        # With no network this fails at once, where a download would retry for 20 s.
        with suppress(errors.HfHubHTTPError):
            get_hf_file_metadata(hf_hub_url(repo, files[0], revision=revision))
    except Exception as error:
        raise Error(f"Cannot download from {repo}: {_reason(error)}.") from error
    for name in files:
        if not (folder := _gather(download, name)):
            raise Error(f"Cannot download {name} from {repo}: {_ABSENT}.")
        revision = folder.name  # A branch could move between two files.
    assert folder
    return folder


def cached_files(repo: str, revision: str) -> list[str]:
    from huggingface_hub import snapshot_download

    try:
        found = snapshot_download(repo, revision=revision, local_files_only=True, allow_patterns=[])
    except (OSError, ValueError):
        return []
    folder = Path(str(found))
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


def _reason(error: BaseException, otherwise: str = _UNREACHABLE) -> str:
    from huggingface_hub import errors

    match error:
        case errors.LocalEntryNotFoundError() if error.__cause__:
            return _reason(error.__cause__)
        case errors.GatedRepoError():
            return "it is gated, so accept its terms on the hub and run `hf auth login`"
        case errors.RepositoryNotFoundError():
            return "it does not exist, or is private and needs `hf auth login`"
        case errors.RevisionNotFoundError():
            return "the hub does not have the revision that tonearm is pinned to"
        case errors.HfHubHTTPError() if error.response.status_code == 401:
            return "the hub rejects your token, so run `hf auth login` or unset HF_TOKEN"
        case errors.HfHubHTTPError() if error.response.status_code == 404:
            return _ABSENT
        case errors.HfHubHTTPError():
            return f"the hub refused the request with status {error.response.status_code}"
        case errors.OfflineModeIsEnabled():
            return "it is not on this machine, and HF_HUB_OFFLINE is set"
        case errors.HFValidationError():
            return "that is not a valid name on the hub"
    # Only its own words tell of a bad certificate, a proxy or a full disk.
    words = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{otherwise} ({words or type(error).__name__})"
