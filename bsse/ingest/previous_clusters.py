"""Reading an earlier result of `dedupe`, so that clusters can keep their ids."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest.guarded_ids import Ids, apostrophe_or_formula, id_spellings, respell
from bsse.ingest.scan import ScanContext, ScanRequest, scan
from bsse.io.inputs import Input
from bsse.io.splits import Splits
from bsse.schema.columns import keys
from bsse.schema.definition import IdType

_COLUMNS = ("id", "cluster")


class ClusterRows:
    """The table of `--previous`. Its header is checked before anything is parsed."""

    def __init__(self, previous: Input) -> None:
        if not isinstance(splits := previous.rows, Splits):
            raise InputError(
                f"--previous is a table with the columns id and cluster, and {splits.name} is not"
            )
        why = " (--previous is an earlier result of dedupe)"
        self._splits = splits
        self._keys = [splits.require(name, why) for name in _COLUMNS]

    def read(self, reader: ScanContext, id_type: IdType, ids: Ids) -> Iterator[pa.Table]:
        """Yield tables of `id` and `cluster`, both as `id_type`. The first of them is empty.

        `ids` are the index's, which settle what an apostrophe in a CSV file means.
        """
        table = scan(self._splits, ScanRequest.of_roles(self._keys), reader).table
        spellings = {}
        if id_type == "string" and not self._splits.typed:
            cells = {
                cell
                for rows in table.slices(0, table.n_rows, roles=True)
                for key in self._keys
                for cell in apostrophe_or_formula(rows.decoded(key, keys.as_text)).to_pylist()
            }
            spellings = id_spellings(cells, ids, table.name)
        decode = partial(_ids, id_type, spellings)
        parts = (
            pa.table([rows.decoded(key, decode) for key in self._keys], _COLUMNS)
            for rows in table.slices(0, table.n_rows, roles=True)
        )
        return chain([pa.table(dict.fromkeys(_COLUMNS, pa.array([], id_type)))], parts)


def _ids(id_type: IdType, spellings: dict[str, str], cells: pa.Array) -> pa.Array:
    return respell(keys.read_ids(cells, id_type), spellings)
