"""Schedules for arm-64 give the right pixels under qemu. benchmarks/arm.py does this for every built-in."""

import pytest

from benchmarks import arm

pytestmark = pytest.mark.skipif(bool(arm.missing_tools()), reason="needs qemu-user and gcc-aarch64-linux-gnu")


@pytest.mark.parametrize("name", ["blur", "histogram_equalize", "matmul"])
def test_pixels(name):
    assert {found.verdict for found in arm.check(name, [(2, 5), (67, 45)])} <= {"identical", "close"}
