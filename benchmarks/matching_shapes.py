"""Tables of other shapes than the public sets have. Each has `id` and `entity`.

The first column after those is the one that names the entity.
"""

from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from benchmarks.matching_data import read
from benchmarks.people import Population, people


def _table(rows: list[dict], seed: int) -> pd.DataFrame:
    table = pd.DataFrame(rows).sample(frac=1, random_state=seed, ignore_index=True)
    table.insert(0, "id", [f"r{row}" for row in table.index])
    return table.fillna("").astype(str)


def register(n_rows: int = 6000, seed: int = 0) -> pd.DataFrame:
    """Three short columns. One person in twelve is there twice, with one typo."""
    population, rows = Population(seed), []
    while len(rows) < n_rows:
        person = population.person()
        row = {"entity": len(rows), **{n: person[n] for n in ("surname", "first_name", "dob")}}
        rows.append(row)
        if population.random.random() < 1 / 12:
            name = population.random.choice(["surname", "first_name", "dob"])
            rows.append(row | {name: population.typo(row[name], name == "dob")})
    return _table(rows, seed)


def payments(n_firms: int = 100, most: int = 700, seed: int = 0) -> pd.DataFrame:
    """Firms with up to `most` rows, in which only the name says anything of the firm."""
    population, rows = Population(seed), []
    rng = population.random
    for firm in range(n_firms):
        name = f"{population.word(rng)} {rng.choice(['Trading', 'Foods', 'Steel', 'Media'])}"
        for _ in range(max(most // (firm + 1), 3)):
            spelt = population.typo(name, False) if rng.random() < 0.15 else name
            rows.append(
                {
                    "entity": firm,
                    "name": f"{spelt} {rng.choice(['', '', 'Ltd', 'Limited'])}".strip(),
                    "paid": date(2020, 1, 1) + timedelta(rng.randrange(1500)),
                    "amount": round(rng.lognormvariate(5, 1), 2),
                    "office": rng.choice(["North", "South", "Head office", "Depot"]),
                }
            )
    return _table(rows, seed)


def mentions(n_people: int = 400, most: int = 300, seed: int = 0) -> pd.DataFrame:
    """People who are named up to `most` times, beside a town that is usually their own."""
    population, rows = Population(seed), []
    rng = population.random
    for number in range(n_people):
        person = population.person()
        for _ in range(1 + most // (number + 1)):
            first = person["first_name"] if rng.random() < 0.9 else person["first_name"][0] + "."
            town = (person if rng.random() < 0.6 else population.person())["city"]
            topic = " ".join(population.person()["surname"].lower() for _ in range(3))
            name = f"{first} {person['surname']}"
            rows.append({"entity": number, "name": name, "town": town, "topic": topic})
    return _table(rows, seed)


def mostly_single(n_rows: int = 8000, seed: int = 0) -> pd.DataFrame:
    """Households, of whose people one in forty keeps all its rows, and the others one."""
    rows = people(2 * n_rows, seed + 1).to_pandas()
    rows = rows[~rows.entity.duplicated() | (rows.entity % 40 == 0)]
    return _table(rows[["entity", "email", *rows.columns[2:-1]]].to_dict("records"), seed)


def one_text(n_rows: int = 4000, seed: int = 0) -> pd.DataFrame:
    """People with all their cells in one line."""
    rows = people(n_rows, seed + 2).to_pandas()
    lines = rows.iloc[:, 2:].apply(lambda row: ", ".join(row.dropna()), axis=1)
    return _table(rows[["entity"]].assign(line=lines).to_dict("records"), seed)


def stacked(data: Path, name: str) -> pd.DataFrame:
    """Two lists in one table, with at most one row of an entity from each `source`."""
    left, right, matches = (read(data / name, part) for part in ("left", "right", "matches"))
    kept = matches.drop_duplicates("left").drop_duplicates("right")
    left = left[left.id.isin(kept.left) | ~left.id.isin(matches.left)]
    right = right[right.id.isin(kept.right) | ~right.id.isin(matches.right)]
    rows = pd.concat([left.assign(source="left"), right.assign(source="right")], ignore_index=True)
    rows.insert(1, "entity", rows.id.map(kept.set_index("right").left).fillna(rows.id))
    return rows
