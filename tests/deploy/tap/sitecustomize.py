"""On PYTHONPATH, this makes a test's SuperLink record all it receives, decrypted."""

import os
import ssl
import sys
from pathlib import Path

# The nodes are given two more arguments.
if "_child" in "".join(sys.orig_argv) and len(sys.orig_argv) == 5:
    _read = ssl.SSLObject.read

    def read(self, size=1024, buffer=None):
        got = _read(self, size, buffer)
        with Path(os.environ["TAP"], f"{os.getpid()}-{id(self)}").open("ab") as file:
            file.write(got if buffer is None else bytes(buffer[:got]))
        return got

    ssl.SSLObject.read = read
