import pandas as pd
import pytest

from tests.support.samples import OBSERVED, QUICK, as_cell
from tuckerbox_client import Client


@pytest.fixture(scope="session")
def client(server):
    with Client(server.url) as connected:
        yield connected


@pytest.fixture(scope="session")
def ratings():
    return pd.DataFrame([as_cell(cell) | {"value": value} for cell, value in OBSERVED.items()])


@pytest.fixture(scope="session")
def model(client, ratings):
    return client.fit(ratings, QUICK, alias="client-ratings")
