"""Smaller settings for a chapter that runs under a memory limit, as on Binder."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from fedlib.report import passed_names, say

GIB = 2**30


def smaller_settings(
    namespace: dict[str, Any], needs: float, /, **smaller: Any
) -> dict[str, Any]:
    """The `smaller` values to use, and say so, if the limit is under `needs` GiB.

    Only a parameter that is None, and that papermill did not pass, is replaced.
    The other profiles stand for recorded or published settings, so they never are.
    """
    limit = memory_limit()
    if limit is None or limit >= needs * GIB:
        return {}
    passed = passed_names(namespace)
    quick = namespace.get("profile") in (None, "quick")
    used = {
        name: value
        for name, value in smaller.items()
        if quick and namespace[name] is None and name not in passed
    }
    short = (
        f"**Memory is limited to {limit / GIB:.1f} GiB here, and this chapter "
        f"as written may need up to {needs:g}.**"
    )
    if used:
        values = " and ".join(f"`{name} = {value!r}`" for name, value in used.items())
        say(f"{short} So it uses smaller settings: {values}.")
    elif any(namespace[name] != value for name, value in smaller.items()):
        say(f"{short} Your own settings are kept, and may not fit.")
    return used


def memory_limit(root: Path = Path("/")) -> int | None:
    """In bytes: MEM_LIMIT, which Binder and JupyterHub set, or else the cgroups'."""
    stated = os.environ.get("MEM_LIMIT", "")
    if stated.isdecimal() and int(stated):
        return int(stated)
    limits = []
    with suppress(OSError):  # Not Linux.
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            top = root / "sys/fs/cgroup" / ("memory" if controllers else "")
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            group = PurePosixPath(path.lstrip("/"))
            for folder in (group, *group.parents):  # The groups above bind it too.
                with suppress(OSError, ValueError):  # It is absent, or says "max".
                    limits.append(int((top / folder / name).read_text()))
    return min(limits, default=None)
