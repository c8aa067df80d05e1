"""The encoders' training, fast path included, against plain transformers."""

import copy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fedlib.data import Example
from fedlib.seeds import generator
from fedlib.tasks import (
    Recipe,
    evaluate,
    fast,
    full_gradient,
    new_optimizer,
    train_locally,
    trainable,
)
from fedlib.tasks.fast import ENCODERS, vocabulary

both_tasks = pytest.mark.parametrize("kind", ["classification", "masked-lm"])
each_architecture = pytest.mark.parametrize("architecture", [*ENCODERS, "electra"])
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=needs_cuda)]
)
SGD = {"optimizer": "sgd", "lr": 0.05}


@pytest.fixture(autouse=True)
def _several_uneven_blocks_of_words(monkeypatch):
    monkeypatch.setattr(vocabulary, "_BLOCK", 128)


def rows_of(task, lengths=(1, 3, 3, 7, 60, 12, 2, 45, 9, 20, 5, 33)):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in rng.integers(200, size=k)) for k in lengths]
    texts[-1] += " <pad> w1"  # RoBERTa gives this token no position.
    return task.encode([Example(t, "en", "abc"[len(t) % 3]) for t in texts])


def train(task, rows, seed=0, mu=0.0, **options):
    recipe = Recipe(**{"lr": 0.01, "batch_size": 6, "micro_batch_size": 4} | options)
    optimizer = new_optimizer(task, recipe)
    first = {n: p.detach().clone() for n, p in trainable(task.model).items() if mu}
    pull = (lambda name, weight: mu * (weight - first[name])) if mu else None
    return train_locally(task, rows, optimizer, recipe, seed, int, pull), recipe


def plain_loss(model, task, rows):
    """transformers' own padding, forward pass and mean loss."""
    batch = task.tokenizer.pad(
        {"input_ids": [row.tokens for row in rows]}, return_tensors="pt"
    )
    if task.spec.task == "classification":
        labels = torch.tensor([row.targets[0] for row in rows])
    else:
        labels = torch.full_like(batch["input_ids"], -100)
        for line, row in zip(labels, rows, strict=True):
            line[row.positions] = torch.tensor(row.targets, dtype=torch.long)
    return model(**batch.to(task.device), labels=labels.to(task.device)).loss


def plain_training(model, task, rows, recipe, mu):
    kind = torch.optim.SGD if recipe.optimizer == "sgd" else torch.optim.AdamW
    optimizer = kind(model.parameters(), recipe.lr, weight_decay=recipe.weight_decay)
    first = [p.detach().clone() for p in model.parameters()]
    rng, noise, losses, counts = (
        np.random.default_rng(0),
        generator(0, "prepare"),
        [],
        [],
    )
    model.train()
    for _ in range(recipe.local_epochs):
        for chosen in rng.permutation(len(rows)).reshape(-1, recipe.batch_size):
            batch = task.prepare([rows[index] for index in chosen], noise)
            loss = plain_loss(model, task, batch)
            pairs = zip(model.parameters(), first, strict=True)
            distance = sum((now - then).square().sum() for now, then in pairs)
            optimizer.zero_grad()
            (loss + mu / 2 * distance).backward()
            optimizer.step()
            losses.append(loss.nan_to_num().item())  # NaN if nothing was masked.
            counts.append(sum(len(row.targets) for row in batch))
    return np.average(losses, weights=counts)


def assert_trains_alike(task, plain, mu=0.0, **options):
    """Four steps in float64, where rounding cannot hide a small mistake."""
    rows = rows_of(task)
    loss, recipe = train(task, rows, local_epochs=2, mu=mu, **options)
    assert loss == pytest.approx(
        plain_training(plain, task, rows, recipe, mu), rel=1e-6
    )
    if task.can_train_rows:
        task.plain_model()
    ours, theirs = task.model.state_dict(), plain.state_dict()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-8)


@both_tasks
@each_architecture
@each_device
def test_loss_and_gradients_equal_plain_transformers(
    encoder_task, kind, architecture, device
):
    task = encoder_task(kind, architecture, device=device)
    assert task.fast == (architecture != "electra")
    plain = copy.deepcopy(task.model)
    batch = task.prepare(rows_of(task), np.random.default_rng(1))
    ours = task.loss_sum(batch) / sum(len(row.targets) for row in batch)
    theirs = plain_loss(plain, task, batch)
    torch.testing.assert_close(ours, theirs)
    (ours + theirs).backward()
    assert list(trainable(task.model)) == list(trainable(plain))
    for name, parameter in trainable(task.model).items():
        torch.testing.assert_close(parameter.grad, plain.get_parameter(name).grad)


@both_tasks
@each_architecture
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_decay": 0.5, "mu": 0.3},
        {"weight_decay": 0.5, "mu": 0.3, **SGD},
    ],
    ids=["adamw", "adamw-decay-prox", "sgd-decay-prox"],
)
def test_weights_equal_plain_transformers(encoder_task, kind, architecture, options):
    task = encoder_task(kind, architecture)
    assert_trains_alike(task, copy.deepcopy(task.model.double()), **options)


@pytest.mark.parametrize("architecture", ENCODERS)
@pytest.mark.parametrize("options", [{}, SGD], ids=["adamw", "sgd"])
def test_rows_that_are_not_trained_still_decay(encoder_task, architecture, options):
    task = encoder_task("classification", architecture)
    plain = copy.deepcopy(task.model.double())
    used = np.unique([token for row in rows_of(task) for token in row.tokens])
    task.train_only_rows(used, decays=True)
    assert sum(name.endswith("shrinkage") for name in trainable(task.model)) == 1
    assert_trains_alike(task, plain, weight_decay=0.5, **options)


@both_tasks
@pytest.mark.parametrize("architecture", ENCODERS)
def test_adapters_train_alike_and_merge_into_a_plain_model(
    encoder_task, tmp_path, kind, architecture
):
    task = encoder_task(kind, architecture, lora_rank=2)
    model, rows = task.model.double(), rows_of(task)
    task.train_only_rows(np.arange(len(task.tokenizer)), decays=False)
    assert task.fast and not any("embeddings" in name for name in trainable(model))
    assert_trains_alike(task, copy.deepcopy(model), weight_decay=0.5, mu=0.3)
    assert all(p.requires_grad == (p.grad is not None) for p in model.parameters())
    batch = task.prepare(rows, np.random.default_rng(1))
    adapted = plain_loss(model, task, batch)
    task.plain_model().save_pretrained(tmp_path)
    saved = task.auto_class.from_pretrained(tmp_path)
    torch.testing.assert_close(plain_loss(saved, task, batch), adapted)


def test_an_output_layer_that_is_not_tied_trains_alike(encoder_task):
    task = encoder_task("masked-lm", "distilbert", tie_word_embeddings=False)
    model = task.model.double()
    assert model.vocab_projector.weight is not model.get_input_embeddings().weight
    assert_trains_alike(task, copy.deepcopy(model))


@both_tasks
def test_the_full_gradient_is_that_of_the_mean_loss_without_dropout(encoder_task, kind):
    task = encoder_task(kind, dropout=0.3)
    rows, plain = rows_of(task), copy.deepcopy(task.model).eval()
    task.model.train()
    found = full_gradient(task, rows, micro_batch_size=4, seed=5)
    plain_loss(plain, task, task.prepare(rows, generator(5, "prepare"))).backward()
    torch.testing.assert_close(
        task.model.state_dict(), plain.state_dict(), rtol=0, atol=0
    )
    train(task, rows)  # It must not write into what was returned.
    torch.testing.assert_close(found, {n: p.grad for n, p in plain.named_parameters()})


def test_the_fast_path_can_be_switched_off(encoder_task, monkeypatch):
    on, off = (encoder_task("classification", fast_path=flag) for flag in (True, False))
    for task in (on, on, off):
        task.train_only_rows(np.arange(5, 9), decays=False)
    assert on.can_train_rows and len(on.model.get_input_embeddings().trained_rows) == 4
    assert not off.fast and type(off.model.get_input_embeddings()) is torch.nn.Embedding
    monkeypatch.setattr(fast.transformers, "__version__", "5.99.0")
    assert not encoder_task("classification").fast


def test_a_causal_bert_takes_the_plain_path(encoder_task):
    assert not encoder_task("classification", is_decoder=True).fast


@both_tasks
@each_device
def test_one_seed_gives_the_same_bits(encoder_task, kind, device):
    def weights(seed):
        task = encoder_task(kind, dropout=0.1, device=device)
        train(task, rows_of(task, [40]), seed)  # One row, so no shuffle.
        train(task, rows_of(task))
        return torch.nn.utils.parameters_to_vector(task.model.parameters())

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2))


@both_tasks
@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta"])
def test_dropout_is_where_transformers_has_it(
    encoder_task, monkeypatch, kind, architecture
):
    """Each dropout is replaced by a factor that depends on its rate, on both sides."""

    def scaled(states, p, training=True, inplace=False):
        return states * (1 + p * training)

    for name in (
        "torch.nn.functional",
        "fedlib.tasks.fast.encoder",
        "fedlib.tasks.fast.packing",
    ):
        monkeypatch.setattr(f"{name}.dropout", scaled)
    task = encoder_task(kind, architecture)
    task.model.set_attn_implementation("eager")
    for index, module in enumerate(task.model.modules()):
        if isinstance(module, torch.nn.Dropout):
            module.p = index / 100
    batch = task.prepare(rows_of(task), np.random.default_rng(1))
    targets, losses = sum(len(row.targets) for row in batch), []
    for training in (True, False):
        losses.append(plain_loss(task.model.train(training), task, batch))
        torch.testing.assert_close(task.loss_sum(batch) / targets, losses[-1])
    assert not torch.allclose(*losses)


@both_tasks
@pytest.mark.parametrize("architecture", ["distilbert", "xlm-roberta", "electra"])
@each_device
def test_bf16_comes_close_and_keeps_fp32_weights(
    encoder_task, kind, architecture, device
):
    losses = {}
    for precision in ("fp32", "bf16", "auto"):
        task = encoder_task(kind, architecture, precision=precision, device=device)
        losses[precision], _ = train(task, rows_of(task), lr=1e-3)
        sums = sum(np.array(o.sums) for o in evaluate(task, rows_of(task), 4, int))
        assert np.isfinite(task.score(sums))
        assert {p.dtype for p in task.model.parameters()} == {torch.float32}
    assert 0 < abs(losses["bf16"] / losses["fp32"] - 1) < 0.02
    assert losses["auto"] == losses["fp32" if device == "cpu" else "bf16"]


class Sizes(TorchDispatchMode):
    """Records the shape of each dense tensor that an operation allocates."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        aliases = any(value.alias_info for value in operation._schema.returns)
        if isinstance(result, torch.Tensor) and not (aliases or result.is_sparse):
            self.shapes.append(result.shape)
        return result


@pytest.mark.parametrize("architecture", ["xlm-roberta", "electra"])
def test_long_texts_need_no_larger_tensors_in_a_larger_batch(
    encoder_task, architecture
):
    task = encoder_task("masked-lm", architecture)

    def largest(texts):
        with Sizes() as seen:
            train(task, rows_of(task, [124] * texts), batch_size=8, micro_batch_size=4)
        return max(shape.numel() for shape in seen.shapes)

    assert largest(8) <= 1.05 * largest(2)


def test_a_step_allocates_nothing_as_large_as_the_vocabulary(encoder_task):
    task = encoder_task("masked-lm")
    rows, table = rows_of(task, [20, 30]), task.model.get_input_embeddings().weight
    train(task, rows, **SGD)
    with Sizes() as seen:
        train(task, rows, **SGD)
    assert seen.shapes
    assert not [s for s in seen.shapes if len(s) > 1 and len(table) in s]
