"""Load a model and its tokenizer, and never pass random weights off as trained."""

import pickle
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoTokenizer
from transformers.utils import logging as hf_logging

from fedlib.errors import InputError, first_line
from fedlib.seeds import derive_seed
from fedlib.tasks.runtime import seeded

_DEPTHS = ("num_hidden_layers", "num_decoder_layers", "decoder_layers")
_LIMITS = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")
_NO_LIMIT = 1 << 30
_TOKEN_TABLE = re.compile(r"word_embeddings$|embed_tokens|HashBucket")
# On CUDA these fetch code from the hub, whatever transformers is told.
_NEED_HUB_KERNELS = ("mra", "rwkv", "yoso")


@dataclass(frozen=True)
class ModelSpec:
    """A hub name or folder, how much of it to keep, and how to start it."""

    model: str
    layers: int | None = None
    init: str = "pretrained"
    seed: int = 0
    # Whether a trained head keeps the classes that the data lacks.
    other_classes: bool = True


def load_pretrained(
    spec: ModelSpec, auto_class: Any, labels: Sequence[str] = ()
) -> tuple[Any, Any]:
    """The tokenizer and the model, with a head for any `labels`.

    A cached model needs no network.
    """
    is_folder = Path(spec.model).is_dir()
    if not is_folder and spec.model.startswith(("/", ".", "~")):
        raise InputError(f"There is no model folder at {spec.model}.")
    for download in (False,) if is_folder else (False, True):
        try:
            with quiet_transformers(keep_bars=download):
                return _load(spec, auto_class, labels, download)
        except InputError:
            raise
        except pickle.UnpicklingError as error:
            raise InputError(
                f"The weights of {spec.model} hold something other than tensors: "
                "the file is damaged, or has code in it. Nothing in it was run."
            ) from error
        except Exception as error:  # The libraries underneath share no base error.
            failure = error
    if is_folder:
        raise InputError(
            f"Cannot load the model in {spec.model}: {first_line(failure)}.\n"
            "The folder needs config.json, model.safetensors or pytorch_model.bin, "
            "and the tokenizer's files, as save_pretrained writes them."
        ) from failure
    raise InputError(
        f"Cannot download the model {spec.model!r}: {first_line(failure)}.\n"
        f"To use a local folder, run `hf download {spec.model} --local-dir FOLDER` "
        "on a connected machine, copy FOLDER here, and pass --model FOLDER."
    ) from failure


def _load(
    spec: ModelSpec, auto_class: Any, labels: Sequence[str], download: bool
) -> tuple[Any, Any]:
    source: dict[str, Any] = {
        "local_files_only": not download,
        "trust_remote_code": False,
    }
    config = AutoConfig.from_pretrained(spec.model, **source)
    if cause := _why_unusable(config, auto_class):
        raise InputError(f"{spec.model} is a {config.model_type} model, which {cause}.")
    # A config may name a kernel on the hub, or one that falls back on the hub.
    if config._attn_implementation != "eager":
        config._attn_implementation = None
    config._experts_implementation = None
    if spec.layers is not None:
        _keep_layers(config, spec.layers, spec.model)
    tokenizer = AutoTokenizer.from_pretrained(spec.model, **source)
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        # transformers builds an empty tokenizer when its files are missing.
        raise OSError("its tokenizer has no vocabulary")
    padding = _choose_padding(config, tokenizer)
    # With the config's padding, a saved classifier is right in a batch too.
    if padding in tokenizer.all_special_ids and (labels or not tokenizer.pad_token):
        tokenizer.pad_token_id = padding
    trained = spec.init == "pretrained" and is_classifier(config)
    classes = [name for _, name in sorted(config.id2label.items())] if trained else []
    keeps_head = len(classes) > 1 and not set(classes).isdisjoint(labels)
    if labels and not keeps_head:
        _set_labels(config, labels)
    with seeded(derive_seed(spec.seed, "init")):
        if spec.init == "random":
            return tokenizer, auto_class.from_config(
                config, dtype=torch.float32, trust_remote_code=False
            )
        model, report = auto_class.from_pretrained(
            spec.model,
            config=config,
            dtype=torch.float32,
            weights_only=True,
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            # The look for an adapter would otherwise ask the hub regardless.
            adapter_kwargs={"local_files_only": not download},
            **source,
        )
        _refuse_untrained_body(model, report, spec)
        if keeps_head:
            others = classes if spec.other_classes else []
            _arrange_head(model, classes, list(dict.fromkeys([*labels, *others])))
        elif labels and classes:
            _reset_head(model)
            warnings.warn(
                f"{spec.model} has a head for other classes, such as {classes[0]!r}, "
                "so it gets a new, untrained one. To keep the head, use its names.",
                stacklevel=1,
            )
    return tokenizer, model


def _why_unusable(config: Any, auto_class: Any) -> str | None:
    settings = config.to_dict()
    if type(config) not in auto_class._model_mapping:
        return f"has no {auto_class.__name__} form, so it does not fit this task"
    if settings.get("quantization_config"):
        return "is quantized, and so cannot be trained. Use its unquantized weights"
    if config.model_type in _NEED_HUB_KERNELS and torch.cuda.is_available():
        return "downloads code to run on a GPU. Choose another model"
    if settings.get("use_lang_emb") and settings.get("n_langs", 1) > 1:
        return "must be told each text's language. Choose one that need not, as XLM-R"
    if config.model_type == "xmod" and not config.default_language:
        return "must be told its language. Set default_language in its config.json"
    return None


def _text_configs(config: Any) -> Iterator[Any]:
    """A config, and those nested in it that describe a stack of text layers."""
    yield config
    for name in ("text_config", "encoder", "decoder"):
        if name in config.sub_configs:
            yield from _text_configs(getattr(config, name))


def _keep_layers(config: Any, layers: int, name: str) -> None:
    parts = [(p, getattr(p, "num_hidden_layers", 0)) for p in _text_configs(config)]
    most = max(depth for _, depth in parts)
    if not most or config.model_type == "funnel":
        raise InputError(f"{name} is no plain stack of layers, so use it whole.")
    if layers > most:
        raise InputError(f"{name} has {most} layers, so it cannot keep {layers}.")
    for part, depth in parts:
        for field, value in list(vars(part).items()):
            per_layer = "layer" in field or field == "attention_window"
            if per_layer and isinstance(value, list | tuple) and len(value) == depth:
                setattr(part, field, value[:layers])
        for field in _DEPTHS:
            if (count := getattr(part, field, None)) and count > layers:
                setattr(part, field, layers)
    if config.model_type == "gpt_neo":
        config.attention_types = [[config.attention_layers, 1]]


def _choose_padding(config: Any, tokenizer: Any) -> int:
    """Give the config a padding token, by which a decoder finds a text's end."""
    parts = list(_text_configs(config))[:2]
    # A classifier trained with no padding reads the last token, even if it is a mark.
    last = tokenizer("a")["input_ids"][-1:] if is_classifier(config) else []
    marks = [tokenizer.pad_token_id, tokenizer.eos_token_id, *tokenizer.all_special_ids]
    choices = [getattr(part, "pad_token_id", None) for part in reversed(parts)]
    choices += [token for token in (*marks, 0, 1) if token not in last]
    size = vocabulary_size(config)
    padding = next(at for at in choices if at is not None and 0 <= at < size)
    for part in parts:
        part.pad_token_id = padding
    return padding


def is_classifier(config: Any) -> bool:
    """Whether the model was saved with a classifier's head."""
    return any(name.endswith("Classification") for name in config.architectures or [])


def _set_labels(config: Any, labels: Sequence[str]) -> None:
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in enumerate(labels)}
    config.problem_type = "single_label_classification"
    for part in _text_configs(config):
        if "use_cache" in vars(part):  # Of no use here, and it can fail in a cut model.
            part.use_cache = False


@torch.no_grad()
def _arrange_head(model: Any, classes: list[str], final: list[str]) -> None:
    """Give a head that was trained on `classes` one row for each of `final`.

    A new class starts at the mean of the trained rows, and so changes no prediction.
    """
    linear = [module for module in model.modules() if isinstance(module, nn.Linear)]
    *_, last = (module for module in linear if module.out_features == len(classes))
    for name, weight in list(last.named_parameters()):
        trained = dict(zip(classes, weight, strict=True))
        rows = [trained.get(label, weight.mean(0)) for label in final]
        setattr(last, name, nn.Parameter(torch.stack(rows)))
    last.out_features = model.num_labels = len(final)
    _set_labels(model.config, final)


def _reset_head(model: Any) -> None:
    """Reinitialise the head, since one for other labels loads if its size fits."""
    body = set(model.base_model.modules())
    for module in model.modules():
        if isinstance(module, nn.Linear) and module not in body:
            fresh = nn.Linear(module.in_features, module.out_features)
            model._init_weights(fresh)
            module.load_state_dict(fresh.state_dict(), strict=False)


def _refuse_untrained_body(model: Any, report: dict[str, Any], spec: ModelSpec) -> None:
    """Raise if the checkpoint lacks any weight but those of a new classifier head."""
    fresh = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if model.__class__.__name__.endswith("Classification"):
        body = f"{model.base_model_prefix}."
        fresh = {k for k in fresh if k.startswith(body) and ".pooler." not in k}
    if fresh:
        raise InputError(
            f"{spec.model} lacks {len(fresh)} weights that this task needs, such as "
            f"{min(fresh)}. Choose another model, or init 'random' to train anew."
        )


def vocabulary_size(config: Any) -> int:
    """The rows of the input's embedding table. CANINE hashes, and so has no limit."""
    sizes = [getattr(part, "vocab_size", None) for part in _text_configs(config)]
    return next(filter(None, sizes), _NO_LIMIT)


def token_tables(model: Any) -> Iterator[nn.Module]:
    """Every embedding table that is indexed by token, a decoder's included."""
    size = vocabulary_size(model.config)
    for name, module in model.named_modules():
        as_large = isinstance(module, nn.Embedding) and module.num_embeddings == size
        if as_large or _TOKEN_TABLE.search(name):
            yield module


def longest_input(model: Any) -> int:
    """How many tokens the model's position table can hold. XLNet's -1 is no limit."""
    parts = _text_configs(model.config)
    limits = [getattr(part, field, None) or 0 for part in parts for field in _LIMITS]
    limit = min((limit for limit in limits if limit > 0), default=_NO_LIMIT)
    # RoBERTa-like models number their positions from the padding index on.
    with suppress(AttributeError, TypeError):
        limit -= model.base_model.embeddings.position_embeddings.padding_idx + 1
    return limit


@contextmanager
def quiet_transformers(keep_bars: bool = False) -> Iterator[None]:
    """Silence transformers' warnings and progress bars within the block.

    The one serious warning, of missing weights, is `_refuse_untrained_body`'s error.
    """
    verbosity = hf_logging.get_verbosity()
    hide_bars = hf_logging.is_progress_bar_enabled() and not keep_bars
    hf_logging.set_verbosity_error()
    if hide_bars:
        hf_logging.disable_progress_bar()
    try:
        yield
    finally:
        hf_logging.set_verbosity(verbosity)
        if hide_bars:
            hf_logging.enable_progress_bar()
