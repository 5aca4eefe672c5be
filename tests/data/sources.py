from bsse.data.inputs import Input
from bsse.data.later import LaterRows
from bsse.data.training import TrainingRows


def open_source(data, meta=None, **options):
    return TrainingRows(Input(data), Input.given(meta, "meta"), **options).read()


def open_like(data, schema, first_row=0, **options):
    return LaterRows(Input(data), schema, first_row=first_row, **options).read()
