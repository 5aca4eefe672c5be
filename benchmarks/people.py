"""Synthetic person records with typos, gaps and moves, and the entity of each.

python -m benchmarks.people customers.csv    writes the tutorial's file
"""

import random
import sys
from datetime import date, timedelta
from itertools import accumulate, product

import pyarrow as pa

_SOUNDS = [
    a + b for a, b in product("bcdfghjklmnprstvwz", ("a", "e", "i", "o", "u", "an", "er", "ol"))
]
_SIZES, _SIZE_SHARES = (1, 2, 3, 4, 6), (45, 28, 15, 8, 4)
_FIRST_BIRTHDAY = date(1935, 1, 1)
COLUMNS = ("first_name", "surname", "dob", "street", "city", "postcode", "email")


class Population:
    """Names follow Zipf's law, so that namesakes are common."""

    def __init__(self, seed: int = 0) -> None:
        self.random = random.Random(seed)
        sizes = {"first": 2000, "last": 30_000, "street": 8000, "city": 1500, "host": 40}
        words = random.Random(0)
        self._words = {
            kind: [self.word(words) for _ in range(size)] for kind, size in sizes.items()
        }
        self._shares = {
            kind: list(accumulate(1 / (rank + 5) for rank in range(size)))
            for kind, size in sizes.items()
        }

    def person(self, relative: dict | None = None) -> dict:
        """A relative shares the surname and the address."""
        rng, first = self.random, self._pick("first")
        home = relative or {"surname": self._pick("last"), **self._address()}
        born = _FIRST_BIRTHDAY + timedelta(rng.randrange(70 * 365))
        user = rng.choice([f"{first}.", first[0], first]) + home["surname"]
        email = f"{user}{rng.choice(['', rng.randrange(100)])}@{self._pick('host')}.example"
        return home | {"first_name": first, "dob": str(born), "email": email.lower()}

    def record(self, person: dict) -> dict:
        rng, row = self.random, dict(person)
        if rng.random() < 0.08:
            row |= self._address()
        if rng.random() < 0.03:
            row["surname"] = self._pick("last")
        if rng.random() < 0.04:
            row["first_name"] = row["first_name"][0] + "."
        for name in COLUMNS:
            if (luck := rng.random()) < (0.25 if name == "email" else 0.08):
                row[name] = None
            elif luck > 0.88:
                row[name] = self.typo(row[name], name in ("dob", "postcode"))
        return row

    def _address(self) -> dict:
        rng, city = self.random, self._pick("city")
        way = rng.choice(["Road", "Street", "Lane"])
        street = f"{rng.randrange(1, 200)} {self._pick('street')} {way}"
        area = sum(map(ord, city)) * len(city) % 1000
        return {"street": street, "city": city, "postcode": f"{area:03d}{rng.randrange(100):02d}"}

    def _pick(self, kind: str) -> str:
        return self.random.choices(self._words[kind], cum_weights=self._shares[kind])[0]

    def typo(self, text: str, digits: bool) -> str:
        rng = self.random
        at = rng.randrange(len(text) - 1)
        if digits:
            at = rng.choice([place for place in range(2, len(text)) if text[place].isdigit()])
            return text[:at] + rng.choice("0123456789") + text[at + 1 :]
        letter = rng.choice("abcdefghijklmnopqrstuvwxyz")
        middle = rng.choice(
            [
                text[at + 1],
                text[at + 1] + text[at],
                letter + text[at + 1],
                text[at] + letter + text[at + 1],
            ]
        )
        return text[:at] + middle + text[at + 2 :]

    @staticmethod
    def word(rng: random.Random) -> str:
        return "".join(rng.choices(_SOUNDS, k=rng.choice((2, 3, 3, 4)))).capitalize()


def people(n_rows: int, seed: int = 0) -> pa.Table:
    """`id`, `entity` and COLUMNS, shuffled. One person in six lives with the one before."""
    population, rows, person = Population(seed), [], None
    rng = population.random
    while len(rows) < n_rows:
        person = population.person(person if rng.random() < 1 / 6 else None)
        entity, (size,) = len(rows), rng.choices(_SIZES, _SIZE_SHARES)
        rows += [population.record(person) | {"entity": entity} for _ in range(size)]
    rows = rng.sample(rows[:n_rows], n_rows)
    columns = {name: [row[name] for row in rows] for name in ("entity", *COLUMNS)}
    return pa.table({"id": [f"c{row}" for row in range(n_rows)], **columns})


def customers(n_rows: int = 2000):
    """A frame with `account` for `entity`, which is known for a fifth of the people."""
    rows = people(n_rows).to_pandas().rename(columns={"entity": "account"})
    return rows.assign(account=rows.account.astype("Int64").where(rows.account % 5 == 0))


if __name__ == "__main__":
    customers().to_csv(sys.argv[1], index=False)
