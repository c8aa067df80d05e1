"""On PYTHONPATH, this hides a package that JupyterLab installs.

jsonschema works without it, and with it takes three seconds longer to import.
"""

raise ImportError
