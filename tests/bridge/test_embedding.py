import numpy as np
import pytest
from transformers import AutoModel, AutoTokenizer

from fedbook.bridge.embedding import embed


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "xlm-roberta"])
def test_an_embedding_is_the_mean_state_of_its_text_alone(
    architecture, tiny_model, corpus
):
    folder = tiny_model(architecture, 0.5)
    texts = [example.text for example in corpus.train[:9]]
    model = AutoModel.from_pretrained(folder, num_hidden_layers=1)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    found = embed(texts, folder, layers=1, max_length=8)
    assert found.dtype == np.float32
    for text, row in zip(texts, found, strict=True):
        ids = tokenizer(text, truncation=True, max_length=8, return_tensors="pt")
        states = model(ids["input_ids"]).last_hidden_state[0].detach()
        np.testing.assert_allclose(row, states.mean(0), atol=1e-5)
