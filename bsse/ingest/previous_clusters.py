"""Reading an earlier result of `dedupe`, so that clusters can keep their ids."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import pyarrow as pa

from bsse.errors import InputError
from bsse.ingest.scan import Reader, ScanRequest, scan
from bsse.io.inputs import Input
from bsse.io.output import unguarded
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

    def read(self, reader: Reader, id_type: IdType) -> Iterator[pa.Table]:
        """Yield tables of `id` and `cluster`, both as `id_type`. The first of them is empty."""
        table = scan(self._splits, ScanRequest.of_roles(self._keys), reader).table
        decode = partial(_ids, id_type, not self._splits.typed)
        parts = (
            pa.table([cells.decoded(key, decode) for key in self._keys], _COLUMNS)
            for cells in table.slices(0, table.n_rows, roles=True)
        )
        return chain([pa.table(dict.fromkeys(_COLUMNS, pa.array([], id_type)))], parts)


def _ids(id_type: IdType, is_csv: bool, cells: pa.Array) -> pa.Array:
    ids = keys.read_ids(cells, id_type)
    return unguarded(ids) if is_csv and id_type == "string" else ids
