import os

import pytest
from support.needs import require_programs


@pytest.hookimpl(tryfirst=True)  # before any fixture
def pytest_runtest_setup(item):
    require_programs(*(program for mark in item.iter_markers("needs") for program in mark.args))


@pytest.fixture(scope="session", autouse=True)
def _a_cache_of_its_own(tmp_path_factory):
    """No test may find code that an earlier run left, or leave any in the user's cache. The workers share one."""
    base = tmp_path_factory.getbasetemp()
    os.environ["SCHEDOPT_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")
