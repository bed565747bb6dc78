import pytest
from support.needs import require_programs


@pytest.hookimpl(tryfirst=True)  # before any fixture
def pytest_runtest_setup(item):
    require_programs(*(program for mark in item.iter_markers("needs") for program in mark.args))
