import shutil
from pathlib import Path

import pytest

from tests.support.fixtures import standard_config
from tests.support.gateway import Gateway


@pytest.fixture
def gateway(request, tmp_path, store_kind, provider, api):
    config = standard_config(tmp_path, provider, api) | {"runs": {"lease": 1}}
    config["tools"]["nothing"] = {"tier": "read", "python": "crashing:nothing"}
    config |= {"store": request.getfixturevalue("redis_url")} if store_kind == "redis" else {}
    shutil.copy(Path(__file__).with_name("crashing.py"), tmp_path)
    (tmp_path / "policies/mixed.yaml").write_text("tiers: {write: allow}")
    with Gateway(tmp_path, config) as gateway:
        yield gateway
