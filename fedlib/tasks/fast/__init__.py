"""Faster ways to compute what transformers computes, for the models listed here.

Any other model takes transformers' own forward pass, as does every model under another
release of transformers or with `fast_path` off. Texts are packed only on a CPU. The
tests compare the two paths.
"""

from typing import Any

import transformers
from packaging.specifiers import SpecifierSet

ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta")
ENCODER_DECODERS = ("t5", "mt5")
# The fast paths call the models' inner modules, which any release may rearrange.
TRANSFORMERS = SpecifierSet("==5.27.*")


def supports(config: Any, architectures: tuple[str, ...]) -> bool:
    """Whether the model is one of `architectures`, under a tested transformers."""
    listed = config.model_type in architectures
    causal = config.to_dict().get("is_decoder")
    return listed and not causal and transformers.__version__ in TRANSFORMERS
