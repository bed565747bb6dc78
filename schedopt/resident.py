"""The memory that this process has really taken."""

import re
import resource
import sys
from pathlib import Path


def peak_resident_bytes() -> int:
    """Returns the most that this process has had resident. Linux's getrusage would count its parent's peak too."""
    if sys.platform == "linux" and (found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())):
        return int(found[1]) << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
