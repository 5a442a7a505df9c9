import pytest

from tests.system.deploy.native import Image
from tests.system.deploy.stack import Project, Stack


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image")).build()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def stack(project, image):
    with Stack(project, image) as stack:
        yield stack


@pytest.fixture
def models(provider):
    return {"chat": {"base_url": f"{provider.url}/v1", "api_key": "sk-provider-0c5e91d7a3b8"}}
