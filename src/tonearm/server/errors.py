"""Every failure as a status and OpenAI's error object."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tonearm.errors import Error, LimitError, ModelError

log = logging.getLogger(__name__)
MAX_MESSAGE = 2000  # characters, since a message can quote what was sent


class Refusal(Error):
    def __init__(
        self, message: str, status: int = 400, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def describe(self) -> dict[str, Any]:
        kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = "server_error" if self.status >= 500 else kind
        return dict(message=str(self)[:MAX_MESSAGE], type=kind, param=self.param, code=self.code)


def too_large(what: str, limit: str, param: str | None = None) -> Refusal:
    return Refusal(f"The {what} is over the limit of {limit}.", 413, param, "too_large")


def too_many(what: str, limit: int) -> Refusal:
    message = f"The server is at its limit of {limit:,} {what}; try again shortly."
    return Refusal(message, 429, code="rate_limit_exceeded")


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """Name the field that the library's complaints are about."""
    try:
        yield
    except (Refusal, ModelError):
        raise
    except Error as error:
        raise _refusal(error, param) from error


def _refusal(error: Error, param: str | None = None) -> Refusal:
    is_large = isinstance(error, LimitError)
    return Refusal(str(error), 413 if is_large else 400, param, "too_large" if is_large else None)


def explain(error: BaseException, subject: str) -> Refusal:
    """What to tell the client. A failure of ours is also logged, under this request or job id."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Error) and not isinstance(error, ModelError):
        return _refusal(error)
    # The message stays out of the log, because it may quote the user's text.
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    log.error("%s failed with %s:\n%s", subject, type(error).__name__, frames)
    if isinstance(error, ModelError):
        return Refusal(str(error), 500, code="model_error")
    return Refusal(f"The server failed; its log has the details under {subject}.", 500)
