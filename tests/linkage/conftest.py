import pytest

import bsse
from benchmarks.people import people


@pytest.fixture(scope="session")
def customers():
    """Every row's entity, and the same with four in five unknown."""
    table = people(2000).to_pandas()
    return table, table.assign(entity=table.entity.astype("Int64").where(table.entity % 5 == 0))


@pytest.fixture(scope="session")
def index(customers, client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("customers")
    customers[1].to_csv(folder / "customers.csv", index=False)
    return bsse.build(
        folder / "customers.csv", folder / "index", id="id", label="entity", client=client
    )
