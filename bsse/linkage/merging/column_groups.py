"""Finding, by their names, the columns that are parts of one address."""

import re
from collections import defaultdict
from collections.abc import Iterable

from bsse.schema.definition import name_key

_PARTS = re.compile(
    r"addr|ad+ress?e?|street|road|house|building|apt|apartment|flat|suite|unit|city|town|village"
    r"|suburb|locality|municipality|district|county|state|province|region|country|zip|post|postal"
    r"|lat|latitude|lon|lng|longitude|strasse|haus|ort|stadt|plz|postleitzahl|rue|ville|pays"
    r"|calle|ciudad|direcci[oó]n"
)
# These words say nothing of whose address it is. They may be joined on, as in `zipcode`.
_FILLER = re.compile(r"(name|code|line|number|nummer|num|nr|no)$")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")


def addresses(names: Iterable[str]) -> list[tuple[str, ...]]:
    """Group the parts by their other words, so that `billing_city` goes with `billing_street`."""
    groups = defaultdict(list)
    for name in names:
        words = re.findall(r"[^\W\d_]+", name_key(_WORD_START.sub(" ", name)))
        words = [stem for word in words if (stem := _FILLER.sub("", word))]
        owner = tuple(word for word in words if not _PARTS.fullmatch(word))
        if len(owner) < len(words):
            groups[owner].append(name)
    return [tuple(group) for group in groups.values() if len(group) > 1]
