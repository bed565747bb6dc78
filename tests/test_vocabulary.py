"""One word names one thing."""

import re
from collections import Counter
from pathlib import Path

import schedopt


def test_no_two_classes_share_a_name():
    sources = [path.read_text() for path in Path(schedopt.__file__).parent.rglob("*.py")]
    names = Counter(name for source in sources for name in re.findall(r"^class _?([A-Z]\w*)", source, re.MULTILINE))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
