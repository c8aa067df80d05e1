"""Training and decoding give what plain transformers gives."""

from itertools import product

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from fedlib.data import load_corpus
from fedlib.seeds import derive_seed
from fedlib.tasks import (
    Recipe,
    TaskSpec,
    evaluate,
    load_task,
    new_optimizer,
    train_locally,
    trainable,
)
from fedlib.tasks.runtime import seeded
from fedlib.tasks.translation import is_greedy, length_limit

KINDS = ("t5", "gated", "mt5", "m2m")


def load(model, **settings):
    settings = {"max_length": 64} | settings
    return load_task(TaskSpec(str(model), task="translation", **settings))


def train(task, rows, recipe, seed=0):
    optimizer = new_optimizer(task, recipe)
    return train_locally(task, rows, optimizer, recipe, seed, lambda _: None)


def translate(task, rows, most):
    return [found.prediction for found in evaluate(task, rows, most, lambda _: None)]


@pytest.fixture(scope="module")
def examples():
    sizes = {"train_size": 6, "eval_size": 1}
    pairs = load_corpus("plone", "translation", languages=("en-fr", "de-en"), **sizes)
    return pairs.train


@pytest.fixture(scope="module")
def folders(tiny_t5, tiny_m2m):
    gated = tiny_t5(feed_forward_proj="gated-gelu", tie_word_embeddings=False)
    # As in flan-t5's files, the output layer has weights of its own.
    weights = load_file(gated / "model.safetensors")
    weights["lm_head.weight"] = weights["shared.weight"].flip(0)
    save_file(weights, gated / "model.safetensors", {"format": "pt"})
    built = tiny_t5(), gated, tiny_t5(model_type="mt5"), tiny_m2m()
    return dict(zip(KINDS, built, strict=True))


@pytest.mark.parametrize(
    ("kind", "fast"), [*product(KINDS[:3], [True, False]), ("m2m", False)]
)
def test_steps_match_a_plain_loop(kind, fast, folders, examples):
    task = load(folders[kind])
    assert task.packs == (kind != "m2m")
    assert (kind == "gated") <= (
        task.model.lm_head.weight is not task.model.get_input_embeddings().weight
    )
    task.packs, rows = fast, task.encode(examples)
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(folders[kind]).train()
    features = [{"input_ids": row.tokens, "labels": row.targets} for row in rows]
    batch = hf.DataCollatorForSeq2Seq(task.tokenizer)(features)
    recipe = Recipe(1e-3, len(rows), micro_batch_size=5, weight_decay=0.5)
    ours = new_optimizer(task, recipe)
    theirs = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.5)
    # Adam would blow up the rounding noise in a gradient that is truly zero.
    for optimizer in (ours, theirs):
        optimizer.param_groups[0]["eps"] = 1e-5
    for step in range(3):
        loss = train_locally(task, rows, ours, recipe, step, lambda _: None)
        theirs.zero_grad()
        expected = model(**batch).loss
        expected.backward()
        theirs.step()
        assert loss == pytest.approx(expected.item(), rel=1e-5)
        for name, weight in model.named_parameters():
            mine = task.model.get_parameter(name)
            torch.testing.assert_close(mine.grad, weight.grad, atol=2e-6, rtol=1e-3)
            torch.testing.assert_close(mine, weight, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("kind", ["t5", "m2m"])
def test_lora_gets_the_plain_gradients_and_nothing_else_moves(kind, folders, examples):
    tasks = [load(folders[kind], lora_rank=2) for _ in range(2)]
    tasks[1].packs = False
    for task in tasks:
        train(task, task.encode(examples), Recipe(1e-3, 6, optimizer="sgd"))
    fast, plain = (trainable(task.model) for task in tasks)
    assert all("lora_B" in name and weight.any() for name, weight in fast.items())
    torch.testing.assert_close(fast, plain, atol=1e-8, rtol=1e-3)
    frozen = [p for p in tasks[0].model.parameters() if not p.requires_grad]
    assert all(weight.grad is None for weight in frozen)


@pytest.mark.parametrize("kind", KINDS)
def test_decoding_matches_generate_one_row_at_a_time(kind, folders, examples):
    task = load(folders[kind], max_length=40)
    # Half trained on openings, it ends some sentences early and others never.
    rows = task.encode(examples)
    for index, row in enumerate(lessons := task.encode(examples)):
        del row.targets[2 + index : -1]
    train(task, lessons, Recipe(2e-2, len(rows), local_epochs=25))
    assert is_greedy(task.model.generation_config, task.tokenizer.eos_token_id)
    for beams in (1, 3) if kind == "m2m" else (1,):
        task.model.generation_config.num_beams = beams
        found, expected = translate(task, rows, 8), []
        for row in rows[:: 2 * beams - 1]:
            written = task.model.generate(
                torch.tensor([row.tokens]),
                forced_bos_token_id=row.targets[0] if kind == "m2m" else None,
                forced_eos_token_id=task.tokenizer.eos_token_id,
                max_length=length_limit(row, 40) + 1,
            )
            text = task.tokenizer.decode(written[0], skip_special_tokens=True)
            expected.append(" ".join(text.split()))
        assert found[:: 2 * beams - 1] == expected
        assert beams > 1 or len(set(map(len, found))) > 2


@pytest.mark.parametrize("beams", [1, 2])
def test_a_row_stops_at_its_own_limit_in_any_batch(beams, folders, examples):
    task = load(folders["m2m"], beams=beams, max_length=48)
    rows = task.encode(examples[:3])
    del rows[0].tokens[2:-1], rows[1].tokens[5:-1]
    task.tokenizer.batch_decode = lambda rows, **_: [str(len(row)) for row in rows]
    # The language token and the end make up the limits of 19, 28 and 47.
    assert translate(task, rows, 3) == ["17", "26", "45"]
    assert translate(task, rows[:1], 1) == ["17"]


def test_the_models_own_search_is_kept_and_can_be_saved(folders, tmp_path):
    task = load(folders["m2m"])
    task.tokenizer.save_pretrained(tmp_path)
    own = {"num_beams": 5, "early_stopping": True, "no_repeat_ngram_size": 2}
    task.model.generation_config.update(**own, max_length=20)
    task.model.save_pretrained(tmp_path)
    search = load(tmp_path).model.generation_config
    assert (search.num_beams, search.max_length) == (5, 64)
    search = load(tmp_path, beams=1).model.generation_config
    assert not is_greedy(search, task.tokenizer.eos_token_id)
    search.save_pretrained(tmp_path)


def test_dropout_is_seeded_and_as_strong_as_the_plain_one(tiny_t5, examples):
    task = load(tiny_t5(0.3), max_length=16)
    rows = task.encode(examples[:4])
    task.model.train()

    @torch.no_grad()
    def losses(fast, count):
        task.packs = fast
        with seeded(derive_seed(0, "dropout")):
            return torch.stack([task.loss_sum(rows) for _ in range(count)])

    ours, theirs = losses(True, 40), losses(False, 40)
    assert torch.equal(ours[:2], losses(True, 2))
    assert abs(ours.mean() - theirs.mean()) < theirs.std()
    assert 0.6 < ours.std() / theirs.std() < 1.6


@pytest.mark.parametrize("kind", ["t5", "m2m"])
def test_bf16_trains_and_decodes(kind, folders, examples):
    losses = []
    for precision in ("fp32", "bf16"):
        task = load(folders[kind], precision=precision, max_length=12)
        rows = task.encode(examples[:3])
        losses.append(train(task, rows, Recipe(1e-3, 3)))
        assert len(translate(task, rows, 3)) == 3
    assert losses[1] != losses[0] == pytest.approx(losses[1], rel=0.02)
