"""Every failure as a status and OpenAI's error object."""

import errno
import logging
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tonearm.errors import Error, LimitError, ModelError
from tonearm.files import WriteError, data_folder

log = logging.getLogger(__name__)
MAX_MESSAGE = 2000  # characters, since a message can quote what was sent
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # on the disk, in a quota, or in one file


class Refusal(Error):
    """Its `facts` join the error object, for a client that acts on its code."""

    def __init__(
        self,
        message: str,
        status: int = 400,
        param: str | None = None,
        code: str | None = None,
        **facts: object,
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code, self._facts = status, param, code, facts

    def describe(self) -> dict[str, Any]:
        kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = "server_error" if self.status >= 500 else kind
        about = {"message": str(self)[:MAX_MESSAGE], "type": kind}
        return about | {"param": self.param, "code": self.code, **self._facts}


def too_large(what: str, limit: str, param: str | None = None) -> Refusal:
    return Refusal(f"The {what} is over the limit of {limit}.", 413, param, "too_large")


def too_many(what: str, limit: int) -> Refusal:
    message = f"The server is at its limit of {limit:,} {what}; try again shortly."
    return Refusal(message, 429, code="rate_limit_exceeded")


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """Name the field that the library's complaints are about, unless they name their own."""
    try:
        yield
    except (Refusal, ModelError, WriteError):
        raise
    except Error as error:
        raise _refusal(error, param) from error


def _refusal(error: Error, param: str | None = None) -> Refusal:
    status, code = (413, "too_large") if isinstance(error, LimitError) else (400, None)
    return Refusal(str(error), status, error.option or param, code)


def _disk_fault(error: BaseException) -> str | None:
    """In the system's words, which name no path."""
    if isinstance(error, OSError) and error.errno in NO_SPACE:
        return error.strerror
    return error.reason if isinstance(error, WriteError) else None


def explain(error: BaseException, subject: str) -> Refusal:
    """What to tell the client. A failure of ours is also logged, under this request or job id."""
    if isinstance(error, Refusal):
        return error
    if reason := _disk_fault(error):
        places = f"{tempfile.gettempdir()} or {data_folder()}"
        log.error("%s could not write in %s: %s.", subject, places, reason)
        return Refusal(f"The server cannot write to its disk: {reason}.", 507, code="disk_error")
    if isinstance(error, Error) and not isinstance(error, ModelError):
        return _refusal(error)
    # The message stays out of the log, because it may quote the user's text.
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    log.error("%s failed with %s:\n%s", subject, type(error).__name__, frames)
    if isinstance(error, ModelError):
        return Refusal(str(error), 500, code="model_error")
    return Refusal(f"The server failed; its log has the details under {subject}.", 500)
