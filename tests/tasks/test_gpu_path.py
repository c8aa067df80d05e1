"""What CUDA would run, on CPU tensors: its passes, its reads and its results."""

import sys
from collections import Counter

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from fedlib.data import Example
from fedlib.tasks import Recipe, TaskSpec, evaluate, load_task, new_optimizer
from fedlib.tasks.training import full_gradient, train_locally

# On a GPU each of these waits until all the work before it is done.
READS = {
    "item",
    "tolist",
    "cpu",
    "numpy",
    "nonzero",
    "__bool__",
    "__int__",
    "__float__",
}
both_tasks = pytest.mark.parametrize("kind", ["classification", "masked-lm"])


class Calls(TorchFunctionMode):
    """Counts PyTorch's functions by name, and the reads that fedlib itself makes."""

    def __init__(self):
        super().__init__()
        self.names, self.reads = Counter(), 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        ours = sys._getframe(1).f_globals["__name__"].startswith("fedlib.")
        self.reads += ours and function.__name__ in READS
        self.names[function.__name__] += 1
        return function(*args, **kwargs or {})


def as_on_cuda(task, room=None):
    """The shape of each pass, as they come. One of over `room` rows runs out."""
    task.packs, task.on_cuda, passes = False, True, []

    def count(module, args, kwargs):
        passes.append(kwargs["attention_mask"].shape)

    def run_out(module, args, output):  # Late, when some gradients have been added.
        if room and passes[-1][0] > room and passes[-1][1] > 10:
            raise torch.OutOfMemoryError("CUDA out of memory")

    seq2seq = task.model.config.is_encoder_decoder
    body = task.model.get_encoder() if seq2seq else task.model.base_model
    body.register_forward_pre_hook(count, with_kwargs=True)
    body.register_forward_hook(run_out)
    return passes


def rows_of(task, lengths):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in rng.integers(200, size=k)) for k in lengths]
    return task.encode([Example(text, "en", "abc"[len(text) % 3]) for text in texts])


def train(task, rows, recipe):
    return train_locally(task, rows, new_optimizer(task, recipe), recipe, 0, int)


def test_only_a_cpu_packs(encoder_task, monkeypatch):
    assert encoder_task("masked-lm").packs
    monkeypatch.setattr("fedlib.tasks.base.pick_device", torch.device)
    monkeypatch.setattr("fedlib.tasks.base.uses_bf16", lambda *_: False)
    monkeypatch.setattr(torch.nn.Module, "to", lambda model, device: model)
    task = encoder_task("classification", device="cuda")
    assert task.on_cuda and task.can_train_rows and not task.packs


@pytest.mark.parametrize(("most", "expected"), [(32, 1), (8, 4)])
def test_long_texts_take_no_more_passes_than_asked(encoder_task, most, expected):
    task = encoder_task("classification")
    passes = as_on_cuda(task)
    with Calls() as calls:
        train(task, rows_of(task, range(70, 134, 2)), Recipe(0.01, 32, most))
    assert len(passes) == expected
    assert calls.names["scaled_dot_product_attention"] == 2 * expected
    assert not calls.names["softmax"]


@both_tasks
def test_a_round_reads_from_the_device_once(encoder_task, kind):
    task = encoder_task(kind)
    passes, rows = as_on_cuda(task), rows_of(task, range(40, 52))
    with Calls() as calls:
        train(task, rows, Recipe(0.01, 4, 2))
    assert (len(passes), calls.reads) == (6, 1)


@both_tasks
@pytest.mark.parametrize("architecture", ["bert", "distilbert", "xlm-roberta"])
def test_gradients_and_scores_are_the_cpus(encoder_task, kind, architecture):
    found = []
    for on_cuda in (False, True):
        task = encoder_task(kind, architecture)
        rows = rows_of(task, [1, 30, 7, 7, 22])
        task.train_only_rows(np.arange(100), decays=True)
        if on_cuda:
            as_on_cuda(task)
        sums = [outcome.sums for outcome in evaluate(task, rows, 2, int)]
        found.append((full_gradient(task, rows, 2, 0), torch.tensor(sums)))
    torch.testing.assert_close(*found)


def test_only_masked_positions_get_logits(encoder_task):
    task, seen = encoder_task("masked-lm"), []
    as_on_cuda(task)
    task.model.cls.predictions.transform.register_forward_hook(
        lambda module, args, output: seen.append(len(output))
    )
    batch = task.prepare(rows_of(task, [30, 50]), np.random.default_rng(0))
    task.loss_sum(batch)
    assert seen == [sum(len(row.targets) for row in batch)]


def test_micro_batches_are_halved_until_they_fit_and_stay_so(encoder_task):
    roomy, task = encoder_task("classification"), encoder_task("classification")
    passes, rows = as_on_cuda(task, room=5), rows_of(task, [5] * 8 + [20] * 8)
    expected = full_gradient(roomy, rows, 16, 0)
    for sizes in ([16, 8, 8, 4, 4, 4, 4], [4, 4, 4, 4]):
        passes.clear()
        torch.testing.assert_close(full_gradient(task, rows, 16, 0), expected)
        assert [shape[0] for shape in passes] == sizes
    passes.clear()
    assert evaluate(task, rows, 2, int) == evaluate(roomy, rows, 2, int)
    assert passes[0][0] == 16  # Scoring finds a size of its own.


def test_an_example_that_cannot_fit_is_an_error(encoder_task):
    task = encoder_task("classification")
    as_on_cuda(task, room=0.5)
    with pytest.raises(torch.OutOfMemoryError):
        train(task, rows_of(task, [20] * 3), Recipe(0.01, 3))


@pytest.mark.parametrize("model", ["tiny_t5", "tiny_m2m"])
def test_decoding_fills_one_batch_and_reads_it_once(request, model):
    folder = str(request.getfixturevalue(model)())
    task = load_task(TaskSpec(folder, task="translation", max_length=24))
    pairs = [Example("a " * n + "page", "en-fr", target="la page") for n in range(12)]
    rows = task.encode(pairs)
    expected, passes = evaluate(task, rows, 2, int), as_on_cuda(task)
    with Calls() as calls:
        assert evaluate(task, rows, 2, int) == expected
    assert ([shape[0] for shape in passes], calls.reads) == ([12], 1)
    assert calls.names["scaled_dot_product_attention"]
