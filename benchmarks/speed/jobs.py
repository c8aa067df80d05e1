"""What both sides of a comparison are told. Nothing here imports fedlib."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

LANGUAGES = ("en", "es", "fr", "de", "ru")
LR, MAX_LENGTH, MASKED_SHARE, MASK_SEEDS = 5e-5, 512, 0.15, 5
DECODING_BATCH, CLASSES = 32, 10
ROOT = Path(__file__).parents[2]
# `make bench` installs pfl-research here.
PFL_FOLDER = ROOT / "_build/pfl"
SMALL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class Protocol(NamedTuple):
    """A task's model, and the authors' examples a step and a micro-batch."""

    model: str
    batch: int
    micro_batch: int


PROTOCOLS = {
    "masked-lm": Protocol("distilbert/distilbert-base-multilingual-cased", 30, 10),
    "classification": Protocol("FacebookAI/xlm-roberta-base", 32, 8),
    "translation": Protocol("google-t5/t5-small", 32, 8),
}

# A row of a user's table, with the keys that `fedlib train` reads.
Row = dict[str, str]


@dataclass(frozen=True)
class Job:
    """One side's work. The first of `blocks` is the warm-up."""

    task: str = "masked-lm"
    model: str = ""
    device: str = "cpu"
    blocks: list[list[Row]] = field(default_factory=list)
    # The whole federation's text, of which the blocks are a sample.
    texts: list[str] = field(default_factory=list)
    folder: str = ""
    rounds: int = 2
    # IID clients; with None, one client a language.
    clients: int | None = None
    # How a classifier's clients train. Each holds one batch.
    optimizer: str = "adamw"
    lr: float = LR
    epochs: int = 1
    batch: int = 0
