"""Paths and URLs: opening them, and naming them without their credentials."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import fsspec

from bsse.errors import InputError
from bsse.folder import open_filesystem

_USER = re.compile(r"(?P<scheme>\b\w+://)[^\s/:@]*(?P<password>:\S*)?@")
# In `abfss://container@account.dfs.core.windows.net`, what looks like a user is the container.
_AZURE_SCHEMES = ("abfs://", "abfss://", "az://")
_DATABASE_SCHEMES = ("sqlite://", "postgresql://", "postgres://")


def is_url(location: str) -> bool:
    return "://" in location


def is_database(location: str) -> bool:
    """Tell whether `location` is a table or a query of a database, and not a file."""
    return location.startswith(_DATABASE_SCHEMES)


def is_location(data: Any) -> bool:
    """Tell whether `data` is a path, a URL or a list of them, rather than rows in memory."""
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def shown(text: str) -> str:
    """Return `text` without the user, password and query string of any URL in it.

    The URL of a database keeps the name of its table, or of its query.
    """
    text = _USER.sub(_without_user, text)
    return re.sub(r"(\w*://[^\s?]*)(\?\S*=\S*)", _without_query, text)


def _without_query(match: re.Match[str]) -> str:
    table = is_database(match[1]) and re.search(r"[?&]((table|name)=[^&]*)", match[2])
    return f"{match[1]}?{table[1]}" if table else match[1]


def _without_user(match: re.Match[str]) -> str:
    is_container = match["scheme"] in _AZURE_SCHEMES and not match["password"]
    return match[0] if is_container else match["scheme"]


def describe(data: Any) -> str:
    """Return a short name for `data`, to use in messages."""
    if not is_location(data):
        return "the data"
    if isinstance(data, list | tuple):
        return describe(data[0]) + (f" and {len(data) - 1} more" if len(data) > 1 else "")
    return shown(os.fspath(data))


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system of `location`, and the path inside it."""
    if location.startswith("s3://") and shown(location) != location:
        # The S3 client would refuse it too, but repeat the secret in its message.
        raise InputError(
            f"The URL of {shown(location)} holds credentials; "
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead"
        )
    try:
        return open_filesystem(location)
    except (ImportError, ValueError) as error:
        raise InputError(shown(f"Cannot open {location}: {error}")) from None


def locator(location: str) -> Callable[[str], str]:
    """Return the inverse of `filesystem`: a function from a path in the same store to its URL.

    A path need not be the end of its URL. `abfss://box@account.dfs.core.windows.net/a` is `box/a`.
    """
    if not is_url(location):
        return lambda path: path
    if location.startswith("file://"):
        return lambda path: f"file://{path}"
    scheme, _, rest = location.partition("://")
    store_url = f"{scheme}://{rest.partition('/')[0]}"
    store_path = filesystem(store_url)[1].rstrip("/")
    return lambda path: store_url + path.removeprefix(store_path)


class MissingInputError(InputError):
    """There is nothing at a location."""


@contextmanager
def reading(location: str, *faults: type[Exception]) -> Iterator[None]:
    """Turn a missing or forbidden file, and a reader's own `faults`, into an InputError."""
    refused: tuple[type[Exception], ...] = (PermissionError, *faults)
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise MissingInputError(f"{shown(location)} does not exist") from None
    except refused as error:
        # A full disk or a lost connection is no fault of the input.
        if not isinstance(error, PermissionError) and (
            getattr(error, "errno", None) or isinstance(error, ConnectionError | TimeoutError)
        ):
            raise
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(shown(f"Cannot read {location}: {reason}")) from None
