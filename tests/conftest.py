import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from repos import Repo
from servers import deployed, postgres, redis, s3  # noqa: F401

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


def pytest_terminal_summary(terminalreporter):
    if os.environ.get("REQUIRE_SERVERS") and terminalreporter.stats.get("skipped"):
        terminalreporter.write_line("REQUIRE_SERVERS is set, so a skipped test fails the run.")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("REQUIRE_SERVERS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = 1
