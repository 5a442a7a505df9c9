import pytest

from tests.system.soak.checks import CHECKS

pytestmark = pytest.mark.timeout(900)
each_check = pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)


@pytest.mark.xdist_group("redis")
@each_check
def test_two_replicas_under_faults(redis_books, check):
    assert list(check(redis_books)) == []


@pytest.mark.xdist_group("disk")
@each_check
def test_a_full_disk(disk_books, check):
    assert list(check(disk_books)) == []
