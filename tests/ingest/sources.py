from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.ingest.infer_schema import TrainingRows
from bsse.io.inputs import Input


def open_source(data, meta=None, **options):
    data = data if isinstance(data, Input) else Input(data)
    return TrainingRows(data, Input.optional(meta, "meta"), **options).read()


def open_like(data, schema, first_row=0, **options):
    return RowsUnderSchema(Input(data), schema, first_row=first_row, **options).read()
