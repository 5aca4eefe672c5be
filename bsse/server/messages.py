"""Keeping rows' values out of the log. Warnings and exceptions may both quote them."""

import logging
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from bsse.errors import RunError

logger = logging.getLogger("bsse")

Result = TypeVar("Result")
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def with_warnings(function: Callable[[], Result]) -> tuple[Result, list[str]]:
    """Call `function`, and return the warnings that it would have logged."""
    warnings: list[str] = []
    token = _collected.set(warnings)
    try:
        return function(), warnings
    finally:
        _collected.reset(token)


def describe(error: Exception) -> str:
    """Why something failed, in words that are safe to log. Other messages may quote a cell."""
    if isinstance(error, RunError | OSError):
        return str(error)
    return f"an unexpected {type(error).__name__}"


def log_failure(what: str, error: Exception) -> None:
    frames = (
        [] if isinstance(error, RunError | OSError) else traceback.format_tb(error.__traceback__)
    )
    logger.error("%s", "\n".join([f"{what}: {describe(error)}", *map(str.rstrip, frames)]))


def _unless_collected(record: logging.LogRecord) -> bool:
    if (warnings := _collected.get()) is None:
        return True
    if record.levelno >= logging.WARNING and record.getMessage() not in warnings:
        warnings.append(record.getMessage())
    return False


logger.addFilter(_unless_collected)
