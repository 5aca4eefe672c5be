"""Reading the small YAML documents that people write: job files and the catalog."""

import warnings
from pathlib import Path
from typing import Any

import yaml

from bsse.errors import InputError
from bsse.io.locations import reading

# Far deeper than a job file needs, and far short of Python's limit on recursion.
_MAX_DEPTH = 20
# The characters and values that aliases may add. Nested aliases can otherwise fill the memory.
_MAX_REPEATED = 100_000


def read_yaml(path: Path) -> Any:
    with reading(str(path)):
        content = path.read_bytes()
    try:
        _check_size(content, path)
        _warn_of_repeated_keys(yaml.compose(content, yaml.SafeLoader), path)
        return yaml.safe_load(content)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        # The parser's whole message quotes the line, which may hold a password.
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path} is not valid YAML{where}") from None
    except Exception:  # PyYAML lets a value's own parser fail, as for the date 2026-13-45.
        raise InputError(f"{path} is not valid YAML: a value cannot be read; quote it") from None


def _warn_of_repeated_keys(node: yaml.Node | None, path: Path) -> None:
    """Warn of a key that is given twice, as PyYAML would silently keep the last."""
    if not isinstance(node, yaml.MappingNode):
        return
    seen: set[str] = set()
    for key, value in node.value:
        if key.value in seen and key.value != "<<":
            warnings.warn(f"{path}: {key.value} is given twice, and the last counts", stacklevel=1)
        seen.add(key.value)
        _warn_of_repeated_keys(value, path)


def _check_size(content: bytes, path: Path) -> None:
    """Refuse a document that nests too deeply, or whose aliases expand too far.

    The parser's events are counted, because building such a document is what would not end.
    """
    sizes: dict[str | None, float] = {}  # by anchor
    open_collections: list[tuple[str | None, float]] = []
    written = repeated = 0.0
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            repeated += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value)
            written += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, written + repeated))
            sizes[event.anchor] = float("inf")  # This refuses a collection that holds itself.
            written += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = written + repeated - before
        if len(open_collections) > _MAX_DEPTH:
            raise InputError(f"{path} nests more than {_MAX_DEPTH} levels deep")
        if repeated > _MAX_REPEATED:
            raise InputError(f"the aliases of {path} repeat too much; write the values out")
