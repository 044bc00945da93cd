import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def outside_folder(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_data():
    return outside_folder("SEQKNOBS_DATA")


@pytest.fixture(scope="session")
def oracles():
    return outside_folder("SEQKNOBS_ORACLES")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SEQKNOBS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
