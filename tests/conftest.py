import pytest
from hypothesis import HealthCheck, Phase, settings

from repos import Repo

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    deadline=None,
    max_examples=6,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")
