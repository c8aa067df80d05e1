"""Tiny encoders with a language-model head, on the made-up words w0, w1 and so on."""

from functools import cache

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForMaskedLM, PreTrainedTokenizerFast

from fedlib.tasks import TaskSpec, load_task

SPECIAL = {f"{name}_token": f"<{name}>" for name in ("cls", "pad", "unk", "mask")}
WORDS = [*SPECIAL.values(), *(f"w{number}" for number in range(300))]
SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """tiny_encoder(architecture, dropout, **config) is a folder."""
    backend = Tokenizer(models.WordLevel({w: n for n, w in enumerate(WORDS)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing(
        single="<cls> $A", special_tokens=[("<cls>", 0)]
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)

    @cache
    def build(architecture="bert", dropout=0.0, **changes):
        config = AutoConfig.for_model(
            architecture, vocab_size=len(WORDS), pad_token_id=1, **SHAPE | changes
        )
        for name, value in config.to_dict().items():
            if "dropout" in name and value is not None:
                setattr(config, name, dropout)
            if name in ("intermediate_size", "hidden_dim", "embedding_size"):
                setattr(config, name, 24)
        config.initializer_range = 0.2
        folder = tmp_path_factory.mktemp(architecture)
        torch.manual_seed(0)
        model = AutoModelForMaskedLM.from_config(config)
        for parameter in model.parameters():  # Biases too, which start at zero.
            parameter.data += 0.1 * torch.randn_like(parameter)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return build


@pytest.fixture
def encoder_task(tiny_encoder):
    """encoder_task(task, architecture, **options) takes a spec's or a config's."""

    def load(task, architecture="bert", **options):
        spec = {k: options.pop(k) for k in [*options] if hasattr(TaskSpec, k)}
        folder = str(tiny_encoder(architecture, **options))
        return load_task(TaskSpec(folder, task=task, labels=("a", "b", "c"), **spec))

    return load
