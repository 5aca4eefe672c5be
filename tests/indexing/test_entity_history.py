"""A seeded walk through everything that can happen to an index, beside a plain model of it."""

import random
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field

import pandas as pd
import pyarrow.parquet as pq
import pytest

import bsse
from benchmarks.people import people
from bsse.storage.publish import rollback
from bsse.storage.verify import verify

RULES = {"id": "id", "method": "plain", "one_per": "shop", "must_agree": "country"}
STEPS = ("append", "replace", "delete", "erase", "decide", "decide", "rebuild", "roll_back")


@dataclass
class State:
    """What one version should hold."""

    rows: dict = field(default_factory=dict)
    decisions: dict = field(default_factory=dict)
    entities: dict = field(default_factory=dict)  # The ids of each entity's rows.

    def remove(self, ids):
        self.rows = {id: row for id, row in self.rows.items() if id not in ids}
        self.decisions = {pair: yes for pair, yes in self.decisions.items() if not pair & {*ids}}

    def keeps_rules(self, ids):
        shops, countries = (
            [self.rows[id][name] for id in ids if self.rows[id][name]]
            for name in ("shop", "country")
        )
        return len(set(shops)) == len(shops) and len(set(countries)) <= 1

    def joined(self, id):
        """The rows that chains of "yes" put together with this one."""
        group, size = {id}, 0
        while size < (size := len(group)):
            group = group.union(*(p for p, yes in self.decisions.items() if yes and p & group))
        return group


class Walk:
    def __init__(self, folder, seed):
        self.folder, self.scratch, self.random = folder / "index", folder, random.Random(seed)
        rows = people(400, seed).drop_columns("entity").to_pylist()
        self.unused = [self.with_rules(row | {"id": f"<{row['id']}>"}) for row in rows]
        self.state, self.states, self.erased = State(), {}, set()
        self.born = {}  # The version that first gave out each entity's id, on any branch.
        self.copy, self.copied = set(), None  # Another system's entities, and their version.
        self.state.rows = {row["id"]: row for row in self.fresh(200)}
        bsse.build(self.frame(self.state.rows.values()), self.folder, **RULES)
        self.resolve()

    def with_rules(self, row):
        shop, country = self.random.choice("abcdef"), self.random.choice(["gb", "gb", "fr"])
        maybe = {"shop": shop, "country": country}
        return row | {k: v if self.random.random() < 0.5 else None for k, v in maybe.items()}

    def fresh(self, n):
        return [self.unused.pop() for _ in range(n)]

    def frame(self, rows):
        return pd.DataFrame(list(rows), dtype="string")

    def some(self, n):
        """Rows that a steward has decided on are far likelier, so that events meet."""
        decided = sorted({id for pair in self.state.decisions for id in pair})
        chosen = self.random.sample(decided, min(len(decided), self.random.randrange(3)))
        return list(dict.fromkeys(chosen + self.random.sample(sorted(self.state.rows), n)))[:n]

    def append(self):
        rows = self.fresh(6)
        bsse.append(self.folder, self.frame(rows))
        self.state.rows |= {row["id"]: row for row in rows}

    def replace(self):
        """Some rows change their shop or country, and others become copies of other people."""
        rows = [
            self.with_rules(self.state.rows[self.random.choice([id, *self.some(1)])]) | {"id": id}
            for id in self.some(4)
        ]
        bsse.append(self.folder, self.frame(rows), replace=True)
        self.state.rows |= {row["id"]: row for row in rows}

    def delete(self, erase=False):
        ids = self.some(4)
        bsse.delete(self.folder, ids, erase=erase)
        self.state.remove(ids)
        return ids

    def erase(self):
        self.erased |= {*self.delete(erase=True)}
        for path in self.folder.rglob("*.parquet"):
            cells = repr(pq.read_table(path, partitioning=None).to_pydict())
            assert not [id for id in self.erased if id in cells], path

    def rebuild(self):
        self.state.remove(self.some(3))
        self.state.rows |= {row["id"]: row for row in self.fresh(3)}
        rows = self.random.sample(list(self.state.rows.values()), len(self.state.rows))
        bsse.build(self.frame(rows), self.folder, seed=self.random.randrange(100), **RULES)

    def roll_back(self):
        kept = [each["version"] for each in bsse.open_index(self.folder).versions()]
        name = rollback(self.folder, self.random.choice([n for n in kept if n in self.states]))
        self.state = deepcopy(self.states[name])

    def decide(self):
        one, other = self.some(2)
        mates = next((ids for ids in self.state.entities.values() if one in ids), {one}) - {one}
        if mates and self.random.random() < 0.5:
            other = self.random.choice(sorted(mates))
        answer = self.random.choice(["yes", "no", "?"] if other in mates else ["yes", "yes", "no"])
        after, pair = deepcopy(self.state), frozenset([one, other])
        after.decisions.pop(pair, None)
        after.decisions |= {} if answer == "?" else {pair: answer == "yes"}
        contradicts = any(
            not yes and p <= after.joined(min(p)) for p, yes in after.decisions.items()
        )
        try:
            pairs = pd.DataFrame({"left": [one], "right": [other], "similar": [answer]})
            bsse.resolve(self.folder, pairs=pairs)
        except bsse.InputError:
            assert contradicts or not after.keeps_rules(after.joined(one))
        else:
            assert not contradicts
            self.state = after
            self.check(resolved=True)

    def resolve(self):
        bsse.resolve(self.folder, full=self.random.random() < 0.1)
        self.check(resolved=True)

    def check(self, resolved=False):
        index, state = bsse.open_index(self.folder), self.state
        version, found = index.info()["version"], index.entities().to_pydict()
        assert sorted(found["id"]) == sorted(state.rows) and verify(index.version) == []
        entities = defaultdict(set)
        for id, entity in zip(found["id"], found["entity"], strict=True):
            entities[entity].add(id)
        assert not (entities.pop(None, None) and resolved)

        # An id names one thing: it either goes on with rows that it had, or was never given out.
        for entity, ids in entities.items():
            if entity in state.entities:
                assert ids & state.entities[entity]
                assert resolved or ids == state.entities[entity] & state.rows.keys()
            else:
                assert resolved and entity not in self.born
                self.born[entity] = version
        state.entities = dict(entities)
        self.states[version] = deepcopy(state)

        assert self.replay(index, set(), None) == entities.keys()
        self.copy, self.copied = self.replay(index, self.copy, self.copied), version
        assert self.copy == entities.keys()
        assert f"{len(entities):,}" in index._repr_html_()
        stored = pd.read_parquet(f"{index.version.folder.url}/resolution/decisions.parquet")
        assert {frozenset(row[:2]): row[2] for row in stored.to_numpy()} == state.decisions
        if resolved:
            self.check_clusters({id: e for e, ids in entities.items() for id in ids})

    def check_clusters(self, entity_of):
        assert all(map(self.state.keeps_rules, self.state.entities.values()))
        for (one, other), yes in self.state.decisions.items():
            if not yes or self.state.keeps_rules(self.state.joined(one)):
                assert (entity_of[one] == entity_of[other]) == yes

    def replay(self, index, alive, since):
        index.entities(changes=self.scratch / "changes.parquet", since=since)
        for _, change, entity, other in pd.read_parquet(self.scratch / "changes.parquet").values:
            assert (entity in alive) == (change in ("merged", "retired"))
            assert other in alive if change in ("merged", "split") else pd.isna(other)
            alive = alive ^ {entity}
        return alive


def walk(folder, seed, rounds):
    index = Walk(folder, seed)
    for step in index.random.sample(STEPS * rounds, len(STEPS) * rounds):
        getattr(index, step)()
        index.check()
        if index.random.random() < 0.5:
            index.resolve()
    index.resolve()


@pytest.mark.slow
def test_ids_changes_decisions_and_rules_hold_whatever_happens(tmp_path):
    walk(tmp_path, seed=0, rounds=4)
