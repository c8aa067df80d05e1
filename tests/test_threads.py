import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("chosen", [None, "ACTIVE"])
def test_waiting_threads_sleep_unless_the_user_chose(chosen):
    """OpenMP itself says how long it spins."""
    given = {k: v for k, v in os.environ.items() if "OMP_" not in k}
    given |= {"OMP_DISPLAY_ENV": "VERBOSE"}
    given |= {"OMP_WAIT_POLICY": chosen} if chosen else {}
    command = [sys.executable, "-c", "import fedlib, torch"]
    said = subprocess.run(command, env=given, capture_output=True, text=True).stderr
    if "GOMP_SPINCOUNT" not in said:
        pytest.skip("This PyTorch does not use GNU OpenMP.")
    assert ("GOMP_SPINCOUNT = '0'" in said) == (not chosen)
