import pytest

from tests.system.soak import soak

SEED = 1


@pytest.fixture(scope="session")
def redis_books(tmp_path_factory):
    return soak.over_redis(tmp_path_factory.mktemp("soak"), SEED, seconds=0)  # Each fault once.


@pytest.fixture(scope="session")
def disk_books(tmp_path_factory):
    return soak.over_a_full_disk(tmp_path_factory.mktemp("disk"), SEED, seconds=0)
