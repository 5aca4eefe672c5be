"""Progress bars on standard error."""

from tqdm import tqdm


def progress_bar(description: str, total: int, unit: str) -> tqdm:
    """A bar with the time left. It shows only on a terminal, and only for a long stage."""
    return tqdm(desc=description, total=total, unit=unit, disable=None, leave=False, delay=1)
