"""How many CPUs this process can really use."""

import math
import os
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
# A quota and its period, in cgroup v2 and v1. Inside a container these are the container's own.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def available_cpus(cgroups: Path = CGROUPS) -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        if (cgroups / names[0]).exists():
            quota, period = " ".join((cgroups / name).read_text() for name in names).split()
            if quota.isdigit():
                # Rounded down: a test run that is starved of CPU could time out.
                cpus = min(cpus, max(1, math.floor(int(quota) / int(period))))
    return cpus
