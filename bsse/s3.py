"""S3, with patience for a passing outage. s3fs by itself gives up within seconds."""

import errno
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import botocore.exceptions as boto
from aiohttp import ClientError
from s3fs import S3FileSystem
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

OUTAGE_SECONDS = 300
_FIRST_CONTACT_SECONDS = 20  # A store that never answered is more likely a wrong address.


class PatientS3(S3FileSystem):
    _has_answered = False
    _down_since: float | None = None  # Shared, so that cleaning up does not wait all over again.

    def write_if(self, path: str, content: bytes, etag: str | None) -> None:
        """Only if the object still has this `etag`; or, given none, only if there is no object."""
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        try:
            self.pipe_file(path, content, **condition)
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            self.pipe_file(path, content)  # This server has no such condition.

    # Every request passes through one of these two.
    async def _call_s3(self, *arguments: Any, **options: Any) -> Any:
        return await self._patiently(partial(super()._call_s3, *arguments, **options))

    async def _lsdir(self, *arguments: Any, **options: Any) -> Any:
        return await self._patiently(partial(super()._lsdir, *arguments, **options))

    async def _patiently(self, request: Callable[[], Awaitable]) -> Any:
        retrying = AsyncRetrying(
            retry=retry_if_exception(self._note_outage),
            wait=wait_exponential(multiplier=0.5, max=5),
            stop=self._is_over,
            reraise=True,
        )
        async for attempt in retrying:
            with attempt:
                answer = await request()
        self._has_answered, self._down_since = True, None
        return answer

    def _note_outage(self, error: BaseException) -> bool:
        if not _is_outage(error):
            self._has_answered, self._down_since = True, None
        elif self._down_since is None:
            self._down_since = time.monotonic()
            logging.getLogger("bsse").warning(
                "the object store does not answer; trying for %d s", self._patience
            )
        return self._down_since is not None

    def _is_over(self, _: RetryCallState) -> bool:
        return time.monotonic() - (self._down_since or time.monotonic()) > self._patience

    @property
    def _patience(self) -> float:
        return OUTAGE_SECONDS if self._has_answered else _FIRST_CONTACT_SECONDS


def _is_outage(error: BaseException) -> bool:
    if isinstance(refusal := error.__cause__, boto.ClientError):  # s3fs rewords these.
        status = refusal.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in (429, 500, 502, 503, 504)
    lost = boto.ConnectionError, boto.HTTPClientError, ClientError, ConnectionError, TimeoutError
    return isinstance(error, lost) and not isinstance(error, boto.SSLError)
