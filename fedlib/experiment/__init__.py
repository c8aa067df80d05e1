"""An experiment: its parameters, the one way to run it, its result and its folder.

`running.py` is the place to start. It needs PyTorch, so it is not imported here.
"""

from fedlib.experiment.config import Experiment as Experiment
from fedlib.experiment.files import file_names as file_names
from fedlib.experiment.files import write_text as write_text
from fedlib.experiment.result import Result as Result
from fedlib.experiment.result import Scored as Scored
from fedlib.experiment.result import read_versioned as read_versioned
