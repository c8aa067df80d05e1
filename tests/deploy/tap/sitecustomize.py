"""On PYTHONPATH, this makes a test's SuperLink record all it receives, decrypted."""

import os
import ssl
import sys
from pathlib import Path

# A child's job is in a file that is named after its function.
if sys.orig_argv[-1].endswith("_serve"):
    _read = ssl.SSLObject.read

    def read(self, size=1024, buffer=None):
        got = _read(self, size, buffer)
        with Path(os.environ["TAP"], f"{os.getpid()}-{id(self)}").open("ab") as file:
            file.write(got if buffer is None else bytes(buffer[:got]))
        return got

    ssl.SSLObject.read = read
