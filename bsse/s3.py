"""An S3 file system that retries through an outage. s3fs by itself gives up within seconds."""

import errno
import io
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import Any

import botocore.exceptions as boto
from aiohttp import ClientError
from s3fs import S3FileSystem
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

# How long requests are retried. A longer wait saves more runs, and reports a lasting fault later.
OUTAGE_SECONDS = 300
# A store that has never answered is more likely a wrong address, so that is reported sooner.
_FIRST_CONTACT_SECONDS = 20
# The wait between tries doubles from the first of these to the second.
_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 5
# Too many requests, and the server's own passing faults.
_RETRIED_STATUSES = (429, 500, 502, 503, 504)
# S3 answers with these, and status 409, when two requests for one object overlap.
_CONFLICT_CODES = ("ConditionalRequestConflict", "OperationAborted")


class _DownloadedBody:
    """Stands in for the stream of a response whose content has all arrived."""

    def __init__(self, content: bytes) -> None:
        self._content = io.BytesIO(content)

    async def read(self, n_bytes: int | None = None) -> bytes:
        return self._content.read(n_bytes)

    def close(self) -> None:
        self._content.close()


class RetryingS3(S3FileSystem):
    _has_answered = False
    _down_since: float | None = None  # Shared, so that cleaning up does not wait all over again.

    def write_if(self, path: str, content: bytes, etag: str | None) -> None:
        """Write an object only if it still has this `etag` or, given None, if it is absent."""
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        try:
            self.pipe_file(path, content, **condition)
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            self.pipe_file(path, content)  # This server has no such condition.

    # Every request passes through one of these two.
    async def _call_s3(self, method: str, *arguments: Any, **options: Any) -> Any:
        request = partial(super()._call_s3, method, *arguments, **options)
        if method == "get_object":
            return await self._with_retries(partial(self._download, request, "Range" in options))
        return await self._with_retries(request)

    async def _lsdir(self, *arguments: Any, **options: Any) -> Any:
        return await self._with_retries(partial(super()._lsdir, *arguments, **options))

    async def _download(self, request: Callable[[], Awaitable], is_range: bool) -> Any:
        """Read the content as part of the request, so that a cut in it is retried too.

        An object larger than a block is left unread, as s3fs asks for that again in ranges.
        """
        response = await request()
        if not is_range and response.get("ContentLength", 0) > self.default_block_size:
            return response
        with closing(response["Body"]) as body:
            return response | {"Body": _DownloadedBody(await body.read())}

    async def _with_retries(self, request: Callable[[], Awaitable]) -> Any:
        retrying = AsyncRetrying(
            retry=retry_if_exception(self._note_outage),
            wait=wait_exponential(multiplier=_FIRST_WAIT_SECONDS, max=_LONGEST_WAIT_SECONDS),
            stop=self._has_waited_enough,
            reraise=True,
        )
        async for attempt in retrying:
            with attempt:
                answer = await request()
        self._note_answer()
        return answer

    def _note_answer(self) -> None:
        self._has_answered = True
        self._down_since = None

    def _note_outage(self, error: BaseException) -> bool:
        """Record whether the store is down or busy, and so tell whether to try again."""
        if not _is_outage(error) and not _is_conflict(error):
            self._note_answer()
        elif self._down_since is None:
            self._down_since = time.monotonic()
            if not _is_conflict(error):
                logging.getLogger("bsse").warning(
                    "the object store does not answer; trying for %d s", self._wait_seconds
                )
        return self._down_since is not None

    def _has_waited_enough(self, _: RetryCallState) -> bool:
        return time.monotonic() - (self._down_since or time.monotonic()) > self._wait_seconds

    @property
    def _wait_seconds(self) -> float:
        return OUTAGE_SECONDS if self._has_answered else _FIRST_CONTACT_SECONDS


def _is_conflict(error: BaseException) -> bool:
    refusal = error.__cause__
    if not isinstance(refusal, boto.ClientError):
        return False
    return refusal.response.get("Error", {}).get("Code") in _CONFLICT_CODES


def _is_outage(error: BaseException) -> bool:
    if isinstance(refusal := error.__cause__, boto.ClientError):  # s3fs rewords these.
        status = refusal.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in _RETRIED_STATUSES
    lost = (
        boto.ConnectionError,
        boto.HTTPClientError,
        boto.IncompleteReadError,
        ClientError,
        ConnectionError,
        TimeoutError,
    )
    return isinstance(error, lost) and not isinstance(error, boto.SSLError)
