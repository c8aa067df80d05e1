"""The study's text, tokenizer and untrained model, written as plain files."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, ModernBertConfig, PreTrainedTokenizerFast

from fedlib.data import SPLITS, Example, load_corpus

# The languages that the paper's Europarl and XGLUE tables share.
LANGUAGES = ("en", "es", "de")
VOCABULARY = 256
MAX_LENGTH = 24
# Sentences a language, at size 1.
SENTENCES = {"train": 128, "validation": 96, "test": 400}
# A text this long fills MAX_LENGTH, so that batches need no padding.
_CHARACTERS = 60
_MARKS = {"pad_token": "[PAD]", "unk_token": "[UNK]", "mask_token": "[MASK]"}


def write_news(data: str, path: Path) -> None:
    """The pretraining text: NTREX's sentences, cut into pieces of one length."""
    corpus = load_corpus(data, "masked-lm", languages=LANGUAGES)
    rows = []
    for split in SPLITS:
        for language in LANGUAGES:
            text = " ".join(_texts(corpus.split(split), language))
            pieces = textwrap.wrap(text, _CHARACTERS)
            rows += [(piece, language, split) for piece in pieces]
    _write(rows, path)


def write_debates(data: str, path: Path, size: int) -> None:
    """The fine-tuning text: a sample of Europarl's longer sentences."""
    most = 2 * size * max(SENTENCES.values())
    corpus = load_corpus(
        data, "masked-lm", languages=LANGUAGES, train_size=most, eval_size=most
    )
    rng, rows = np.random.default_rng(0), []
    for split, count in SENTENCES.items():
        for language in LANGUAGES:
            texts = _texts(corpus.split(split), language)
            long = [text for text in texts if len(text) >= _CHARACTERS + 10]
            chosen = rng.permutation(long)[: size * count]
            rows += [(text, language, split) for text in chosen]
    _write(rows, path)


def write_model(news: Path, folder: Path, size: int) -> None:
    """A tokenizer learnt from the pretraining text, and a ModernBERT's config."""
    tokenizer = Tokenizer(models.BPE(unk_token=_MARKS["unk_token"]))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY * size,
        special_tokens=list(_MARKS.values()),
        limit_alphabet=64,
        show_progress=False,
    )
    tokenizer.train_from_iterator(_read(news).query("split == 'train'").text, trainer)
    inputs = ["input_ids", "attention_mask"]
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, model_input_names=inputs, **_MARKS
    ).save_pretrained(folder)
    marks = ("bos", "eos", "cls", "sep")
    unused: dict[str, Any] = {f"{mark}_token_id": None for mark in marks}
    ModernBertConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=64 * size,
        intermediate_size=64 * size,
        num_attention_heads=4,
        num_hidden_layers=2,
        # A first layer that sees only a token's neighbours soon beats the unigrams.
        layer_types=["sliding_attention", "full_attention"],
        local_attention=2,
        initializer_range=0.05,
        classifier_pooling="mean",
        pad_token_id=0,
        **unused,
    ).save_pretrained(folder)


def unigram_perplexity(debates: Path, model: Path, split: str = "test") -> float:
    """The score of guessing by each language's own token counts, plus one half."""
    tokenizer, scores = AutoTokenizer.from_pretrained(model), []
    for _, rows in _read(debates).groupby("language"):
        train, held_out = (
            np.concatenate([tokenizer.encode(text)[:MAX_LENGTH] for text in texts])
            for texts in (rows.text[rows.split == name] for name in ("train", split))
        )
        counts = np.bincount(train, minlength=len(tokenizer)) + 0.5
        scores.append(np.exp(-np.log(counts / counts.sum())[held_out].mean()))
    return fmean(scores)


def _texts(examples: Iterable[Example], language: str) -> list[str]:
    return [example.text for example in examples if example.language == language]


def _write(rows: list[tuple[str, str, str]], path: Path) -> None:
    pd.DataFrame(rows, columns=["text", "language", "split"]).to_csv(path, index=False)


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)
