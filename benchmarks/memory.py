"""A process's peak memory, on Linux."""

import re
from pathlib import Path


def peak_memory_mb() -> float:
    # Unlike getrusage, VmHWM does not inherit the parent's peak.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6
