import pytest

from fedlib import Experiment


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --out x --round 3", "Did you mean '--rounds'?"),
        ("train --out x --batch_size 3", "Did you mean '--batch-size'?"),
        ("train --out x --learning-rate 1", "Did you mean '--lr'?"),
        ("train --out x --rounds three", "Invalid rounds='three'"),
        ("train --out x --init pretraind", "Did you mean 'pretrained'?"),
        ("train", "--out"),
        ("trian", "No such command"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(command, arguments, message):
    done = command(*arguments.split())
    assert done.returncode == 2
    assert message in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.slow
def test_a_failed_run_exits_with_1_and_one_line(command, flags, small):
    done = command("train", *flags(small("run", optimizer="sgd", lr=1e30)))
    assert done.returncode == 1
    assert "client en diverged" in done.stderr and len(done.stderr.splitlines()) == 1


def test_every_parameter_is_an_option(command):
    text = command("train", "--help").stdout
    for name in Experiment.model_fields:
        assert f"--{name.replace('_', '-')} " in text


def test_book_never_overwrites_an_edited_chapter(command, tmp_path):
    assert command("book", tmp_path).returncode == 0
    assert command("book", tmp_path).returncode == 0
    chapter = tmp_path / "book/practice/12-classification.ipynb"
    chapter.write_text("my notes")
    done = command("book", tmp_path)
    assert done.returncode == 2 and chapter.name in done.stderr
    assert chapter.read_text() == "my notes"
