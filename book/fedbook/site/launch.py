"""The launch and repository buttons: from the setting, the git remote, or absent."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, CalledProcessError, check_output
from typing import Any

from fedlib.errors import InputError

# The hosts that both Binder and the theme know. A user name or token is dropped.
_REPOSITORY = re.compile(
    r"(?:(?:https?|ssh|git)://)?(?:[^/]*@)?(?P<host>github\.com|gitlab\.com)"
    r"(?::\d+/|[:/])(?P<path>[\w.-]+/[\w.-]+?)(?:\.git)?/?",
    re.IGNORECASE,
)


def launch_options(setting: str | None, source: Path) -> dict[str, Any]:
    """The theme's options for a book whose pages are in `source`."""
    found = _REPOSITORY.fullmatch(setting or _remote(source))
    if setting and not found:
        raise InputError(
            "repository.url in _config.yml must be empty, or OWNER/NAME at "
            "https://github.com or https://gitlab.com."
        )
    if not found:
        return {"launch_buttons": {}}
    buttons = {"binderhub_url": "https://mybinder.org"}
    # Colab opens the committed notebook, which knows only the setting's address.
    if setting and found["host"].lower() == "github.com":
        buttons["colab_url"] = "https://colab.research.google.com"
    return {
        "repository_url": f"https://{found['host'].lower()}/{found['path']}",
        "use_repository_button": True,
        "launch_buttons": buttons | {"notebook_interface": "jupyterlab"},
    }


def _remote(source: Path) -> str:
    """Only a clone of the book counts: a copy may lie in some other repository."""
    git = ["git", "-C", str(source)]
    with suppress(FileNotFoundError, CalledProcessError):  # No git, clone or remote.
        run = partial(check_output, text=True, stderr=DEVNULL)
        top = run([*git, "rev-parse", "--show-toplevel"]).strip()
        if all(Path(top, name).exists() for name in ("postBuild", "fedlib")):
            return run([*git, "config", "--get", "remote.origin.url"]).strip()
    return ""
