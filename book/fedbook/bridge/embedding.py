"""Sentence embeddings from a frozen encoder."""

from collections.abc import Sequence

import numpy as np
import torch

from fedlib.tasks.base import Row, TaskSpec
from fedlib.tasks.classification import Classification
from fedlib.tasks.runtime import TOKENS_AN_EXAMPLE, bucket_by_length

_MOST_TEXTS = 64


@torch.no_grad()
def embed(
    texts: Sequence[str], model: str, layers: int | None = None, max_length: int = 128
) -> np.ndarray:
    """The mean of each text's final states, as float32 of shape [texts, width].

    Rows keep the order of `texts` and are not normalised. Each call loads the model.
    """
    # As a classifier, since a bare model would be refused for lacking a pooler.
    spec = TaskSpec(str(model), layers, max_length=max_length, device="cpu")
    task = Classification(spec)
    body, config = task.model.base_model.eval(), task.model.config
    body = body.get_encoder() if config.is_encoder_decoder else body
    rows = [Row(tokens, []) for tokens, _ in task.tokenize(texts)]
    means = np.zeros((len(rows), config.get_text_config().hidden_size), np.float32)
    lengths = [len(row.tokens) for row in rows]
    most = _MOST_TEXTS if task.can_pad else 1
    for batch in bucket_by_length(lengths, most, most * TOKENS_AN_EXAMPLE):
        inputs = task.inputs([rows[index] for index in batch])
        mask = inputs["attention_mask"]
        total = (body(**inputs).last_hidden_state * mask[..., None]).sum(1)
        means[batch] = (total / mask.sum(1, keepdim=True)).cpu().numpy()
    return means
