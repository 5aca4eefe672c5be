"""Job files and the catalog: small YAML documents that people write."""

import warnings
from pathlib import Path
from typing import Any

import yaml

from bsse.errors import InputError
from bsse.io.locations import reading

_DEEPEST = 20
_MOST_REPEATED = 100_000  # characters and values that aliases may add


def read_yaml(path: Path) -> Any:
    with reading(str(path)):
        content = path.read_bytes()
    try:
        _check_size(content, path)
        _check_keys(yaml.compose(content, yaml.SafeLoader), path)
        return yaml.safe_load(content)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        # The parser's whole message quotes the line, which may hold a password.
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path} is not valid YAML{where}") from None
    except Exception:  # PyYAML lets a value's own parser fail, as for the date 2026-13-45.
        raise InputError(f"{path} is not valid YAML: a value cannot be read; quote it") from None


def _check_keys(node: yaml.Node | None, path: Path) -> None:
    """PyYAML keeps the last of two equal keys, without a word."""
    seen: set[str] = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value in seen and key.value != "<<":
            warnings.warn(f"{path}: {key.value} is given twice, and the last counts", stacklevel=1)
        seen.add(key.value)
        _check_keys(value, path)


def _check_size(content: bytes, path: Path) -> None:
    """From the parser's events, as building the document is what would not end."""
    sizes: dict[str | None, float] = {}  # by anchor
    opened: list[tuple[str | None, float]] = []
    written = repeated = 0.0
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            repeated += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value)
            written += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, written + repeated))
            sizes[event.anchor] = float("inf")  # It must not hold itself.
            written += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = written + repeated - before
        if len(opened) > _DEEPEST:
            raise InputError(f"{path} nests more than {_DEEPEST} levels deep")
        if repeated > _MOST_REPEATED:
            raise InputError(f"the aliases of {path} repeat too much; write the values out")
