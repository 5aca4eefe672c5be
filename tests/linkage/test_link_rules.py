"""The user's rules among a row's partners, as `link` and `match` both apply them."""

import numpy as np
import pyarrow as pa

from bsse.linkage.link_rules import PartnerRules, outranked_links
from bsse.linkage.records import EncodedRecords
from bsse.text.fields import Field

FIELDS = Field("source", "category", rule="one per"), Field("sex", "category", rule="must agree")
VALUES = {"source": [None, "crm", "crm", "web", "web"], "sex": [None, "f", "f", "m", None]}
ROWS = EncodedRecords(np.arange(5), np.zeros((5, 1), np.uint64), pa.table(VALUES))


def test_a_partner_that_is_ruled_out_bars_no_other():
    """Row 3 disagrees with row 1, so its source is still free for row 4."""
    rules = PartnerRules(FIELDS, ROWS)
    assert rules.outranked(np.zeros(2, int), np.array([1, 2])).tolist() == [False, True]
    assert rules.outranked(np.zeros(2, int), np.array([3, 4])).tolist() == [True, False]

    links = pa.table({"left": [0] * 4, "right": [4, 3, 2, 1], "probability": [0.6, 0.7, 0.8, 0.9]})
    assert outranked_links(iter([links]), FIELDS, ROWS)["right"].to_pylist() == [2, 3]
