import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.support.services"]

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The directory next to the checkout that holds data which must not be committed."""
    if not (SHARED_DIRECTORY / "data").is_dir():
        pytest.skip("../shared/data does not exist")
    return SHARED_DIRECTORY


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"a skip fails under CI=true: {report.longrepr[-1]}"
    return report
