"""Each route of the API as a call of the index's own method."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

from bsse.errors import InputError
from bsse.index import Index
from bsse.server import bodies
from bsse.server.conversion import as_queries, as_rows

_QUICK_OPTIONS = frozenset({"queries", "k"})


class Verb(NamedTuple):
    body: type[bodies.VerbBody]
    ask: Callable[[Index, Any], pa.Table]

    def answer(self, index: Index, body: bodies.VerbBody) -> dict[str, Any]:
        try:
            table = self.ask(index, body)
        except OverflowError:  # JSON's integers have no limit.
            raise InputError("a number is too large") from None
        answer: dict[str, Any] = {"version": index.version.manifest.version, "rows": as_rows(table)}
        for name, text in (table.schema.metadata or {}).items():
            answer[name.decode()] = _number_or_text(text.decode())
        return answer


def is_quick(index: Index, body: bodies.Body) -> bool:
    """Whether this is one plain search of loaded cells, which is quicker than waking a thread."""
    return (
        type(body) is bodies.Search
        and body.model_fields_set <= _QUICK_OPTIONS
        and len(body.queries or ()) == 1
        and not (index.version.schema.sketch or index.version.manifest.further_aspects)
        and index.cells.probes_in_memory(body.k)
    )


def _search(index: Index, body: bodies.Search) -> pa.Table:
    options = body.options("queries", "id", "ids")
    if body.queries is not None:
        return index.search(as_queries(body.queries), **options)
    return index.search(ids=[*map(str, body.ids)] if body.ids else [str(body.id)], **options)


def _match(index: Index, body: bodies.Match) -> pa.Table:
    return index.match(as_queries(body.queries), **body.options("queries"))


def _predict(index: Index, body: bodies.Predict) -> pa.Table:
    return index.predict(as_queries(body.queries), **body.options("queries"))


def _encode(index: Index, body: bodies.Encode) -> pa.Table:
    return index.encode(as_queries(body.queries), **body.options("queries"))


def _judge(index: Index, body: bodies.Judge) -> pa.Table:
    options = body.options("left", "right")
    left, right = (side if isinstance(side, list) else [side] for side in (body.left, body.right))
    if _is_id(left[0]) != _is_id(right[0]):
        raise InputError("give rows on both sides, or ids on both; explain takes one of each")
    if not _is_id(left[0]):
        return index.judge(as_queries(left), as_queries(right), **options)
    if len(left) != len(right):
        raise InputError(f"left has {len(left):,} id(s), but right has {len(right):,}")
    pairs = pa.table({"left": [*map(str, left)], "right": [*map(str, right)]})
    return index.judge(pairs=pairs, **options)


def _explain(index: Index, body: bodies.Explain) -> pa.Table:
    return index.explain(
        _one_side(body.left), _one_side(body.right), **body.options("left", "right")
    )


def _one_side(side: Any) -> Any:
    """An id or a row, which may come alone in a list, as for `judge`."""
    if isinstance(side, list) and len(side) == 1 and not isinstance(side[0], float | None):
        side = side[0]
    return side if _is_id(side) else as_queries([side])


def _is_id(side: Any) -> bool:
    return isinstance(side, int | str)


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


VERBS = {
    "search": Verb(bodies.Search, _search),
    "match": Verb(bodies.Match, _match),
    "predict": Verb(bodies.Predict, _predict),
    "encode": Verb(bodies.Encode, _encode),
    "judge": Verb(bodies.Judge, _judge),
    "explain": Verb(bodies.Explain, _explain),
}
