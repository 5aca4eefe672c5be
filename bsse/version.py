"""The release's number, and a name for this very source code."""

import functools
import hashlib
from pathlib import Path

__version__ = "0.3.0"


@functools.cache
def release() -> str:
    """The version with a digest of the source, as two checkouts can share a version number.

    It is read once, so that a worker still running old code says so after an upgrade on its disk.
    """
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_text("utf-8").encode())
    return f"{__version__}+{digest.hexdigest()[:8]}"
