"""Schedules for arm-64 give the right pixels under qemu. benchmarks/arm.py does this for every built-in."""

import pytest
from support.needs import needs

from benchmarks import arm

pytestmark = needs(arm.COMPILER, arm.EMULATOR)


@pytest.mark.parametrize("name", ["blur", "histogram_equalize", "matmul"])
def test_pixels(name):
    assert {found.verdict for found in arm.check(name, [(2, 5), (67, 45)])} <= {"identical", "close"}
