"""On PYTHONPATH, this makes each process of a test start some seconds sooner."""

import gc
import sys

# JupyterLab installs this package. jsonschema works without it, and imports far sooner.
sys.modules["rfc3987_syntax"] = None
# Importing PyTorch and transformers would set off a dozen full collections.
gc.set_threshold(700, 10, 300)
