"""Get the models ready, so that no measurement waits for a download."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, pre_tokenizers, processors, trainers
from tokenizers.models import BPE

from benchmarks.speed.jobs import CLASSES, PROTOCOLS, SMALL_ENCODER, Job
from benchmarks.speed.worker import Reading
from fedlib.experiment.assembly import describe_environment
from fedlib.tasks import pick_device

_SPECIAL = {
    "pad_token": "<pad>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "cls_token": "<s>",
    "mask_token": "<mask>",
}
_T5 = {
    "decoder_start_token_id": 0,
    "task_specific_params": {
        "translation_en_to_fr": {"prefix": "translate English to French: "}
    },
}
_XLM_R = {"max_position_embeddings": 514, "type_vocab_size": 1}
# What the real configurations add to their classes' defaults.
_SHAPES: dict[str, tuple[str, dict[str, Any]]] = {
    "masked-lm": ("distilbert", {"vocab_size": 119_547}),
    "classification": ("xlm-roberta", {"vocab_size": 250_002, **_XLM_R}),
    "translation": ("t5", {"vocab_size": 32_128, **_T5}),
}
_TINY = {"vocab_size": 1000, "hidden_size": 16, "num_attention_heads": 2}
_TINIER = {
    "masked-lm": {"n_layers": 2, "hidden_dim": 32},
    "classification": {"num_hidden_layers": 2, "intermediate_size": 32},
    "translation": {"num_layers": 2, "d_ff": 32, "d_kv": 8},
}


def prepare(job: Job) -> Iterator[Reading]:
    """`job.model` is a kind of model, and `job.task` lists tasks with commas."""
    device, folder = pick_device(job.device), Path(job.folder)
    hf.logging.disable_progress_bar()
    tokenizer = _tokenizer(job.texts, _TINY["vocab_size"])
    tiny = _build("classification", tokenizer, folder / "encoder", tiny=True)
    found = {"tiny": _classifier(tiny, folder / "tiny")}
    if job.model == "random":
        tokenizer = _tokenizer(job.texts, 32_000)
    for task in filter(None, job.task.split(",")):
        if task == "small" and job.model != "pretrained":
            found[task] = found["tiny"]
        elif task == "small":
            found[task] = _classifier(_download(SMALL_ENCODER), folder / task)
        elif job.model == "pretrained":
            found[task] = _download(PROTOCOLS[task].model)
        else:
            found[task] = _build(task, tokenizer, folder / task, job.model == "tiny")
    environment = describe_environment(device)
    yield {"models": found, "device": device.type, "environment": environment}


def _download(name: str) -> str:
    def load(**source: Any) -> None:
        hf.AutoTokenizer.from_pretrained(name, **source)
        hf.AutoModel.from_pretrained(name, **source)

    try:
        load(local_files_only=True)
    except OSError:
        load()
    return name


def _classifier(encoder: str, folder: Path) -> str:
    """The first two layers under a new head, saved so that all sides start alike."""
    torch.manual_seed(0)
    names = {index: str(index) for index in range(CLASSES)}
    hf.AutoModelForSequenceClassification.from_pretrained(
        encoder, num_hidden_layers=2, id2label=names
    ).save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(encoder).save_pretrained(folder)
    return str(folder)


def _build(task: str, tokenizer: Any, folder: Path, tiny: bool) -> str:
    kind, shape = _SHAPES[task]
    shape = shape | _TINY | _TINIER[task] if tiny else shape
    config = hf.AutoConfig.for_model(kind, pad_token_id=0, eos_token_id=1, **shape)
    seq2seq = config.is_encoder_decoder
    auto_class = hf.AutoModelForSeq2SeqLM if seq2seq else hf.AutoModelForMaskedLM
    torch.manual_seed(0)
    auto_class.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def _tokenizer(texts: list[str], size: int) -> Any:
    """Learnt from the benchmark's own text, for a machine with no hub."""
    backend = Tokenizer(BPE(unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.decoder = decoders.Metaspace()
    special = list(_SPECIAL.values())
    backend.train_from_iterator(
        texts,
        trainers.BpeTrainer(
            vocab_size=size, special_tokens=special, show_progress=False
        ),
    )
    backend.post_processor = processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", 1)]
    )
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **_SPECIAL)
