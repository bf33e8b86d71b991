"""Where a script is stopped, and which of its loaders are found."""

import sys

import pytest

import stoker
from stoker.api import paused_script
from stoker.api.open_target import on_target

START = """
import os, signal, time, torch
from torch.utils.data import DataLoader

class Rows:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        FETCH
        return index

class Own(DataLoader):
    def __iter__(self):
        yield from super().__iter__()

first = lambda batches: next(iter(batches))
check = DataLoader(Rows(), 2)
"""
END = """
train_loader = DataLoader(range(8), 2, shuffle=True)
for batch in train_loader:
    raise SystemExit("trained")
"""


def found_in(tmp_path, source, name=lambda source: source.variable):
    (script := tmp_path / "train.py").write_text(source)
    return on_target([str(script)], lambda target: list(map(name, target.sources)))


def after(look, tmp_path, fetch="pass"):
    return found_in(tmp_path, START.replace("FETCH", fetch) + look + END)


@pytest.mark.parametrize(
    "look",
    [
        "batch = next(iter(check))",
        "check = Own(Rows(), 2, num_workers=1)\nbatch = next(\n    iter(check)\n)",
        "batch = first(check)",
        "batches = iter(check)\nbatch = next(batches)",
        "for _, batch in enumerate(check):\n    print(batch)\n    break",
    ],
)
def test_a_script_goes_on_past_a_look_at_one_batch(look, tmp_path, forked):
    found = after(look + "\nassert batch.tolist() == [0, 1]", tmp_path)
    assert found[0] == "train_loader" and "check" in found


@pytest.mark.parametrize(
    "use",
    [
        "for batch in check:\n    TRAIN",
        "for batch in check:\n    TRAIN\n    if batch.any(): continue\n    break",
        "batches = iter(check)\nwhile True:\n    next(batches)\n    TRAIN",
        "batches = iter(check)\nnext(batches)\nnext(batches)\nTRAIN",
        "for _ in range(2):\n    next(iter(check))\nTRAIN",
        "next(iter(check))\ntorch.ones(1, requires_grad=True).backward()\nTRAIN",
    ],
)
def test_it_is_stopped_before_it_trains(use, tmp_path):
    trained = tmp_path / "trained"
    assert after(use.replace("TRAIN", f"os.mkdir({str(trained)!r})"), tmp_path) == ["check"]
    assert not trained.exists()


@pytest.mark.parametrize(
    "fetch", ["1 / 0", "os.kill(os.getpid(), signal.SIGKILL)", "time.sleep(60)"]
)
def test_a_loader_that_gives_no_batch_is_still_found(fetch, tmp_path, monkeypatch):
    monkeypatch.setattr(paused_script, "LOOK_SECONDS", 0.2)
    assert after("next(iter(check))", tmp_path, fetch) == ["check"]


def test_a_failure_after_the_look_leaves_the_loaders_so_far(tmp_path, capfd):
    assert after("next(iter(check))\n1 / 0", tmp_path) == ["check"]
    assert "failed after its look at a batch" in capfd.readouterr().err


def test_folders_of_bytecode_are_not_named_as_the_scripts(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(sys, "pycache_prefix", str(tmp_path / "bytecode"))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (tmp_path / "settings.py").write_text("")
    after("import settings", tmp_path)
    assert (tmp_path / "bytecode").exists() and "bytecode" not in capfd.readouterr().err


TRAINER = """
import torch
from transformers import Trainer, TrainingArguments

def rows(count):
    return [{"input": torch.ones(1)}] * count

arguments = TrainingArguments(OUT, use_cpu=True, report_to="none", disable_tqdm=True)
Trainer(torch.nn.Linear(1, 1), arguments, train_dataset=rows(9), eval_dataset=HELD).CALL()
"""


@pytest.mark.parametrize(
    ("call", "held", "sizes"),
    [
        ("train", "None", []),
        ("train", "{'a': rows(3), 'b': rows(4)}", [3, 4]),
        ("evaluate", "rows(3)", [3]),
    ],
)
def test_each_loader_of_a_trainer_is_found(call, held, sizes, tmp_path):
    from transformers import Trainer  # noqa: F401  Once, and not in each child.

    source = TRAINER.replace("CALL", call).replace("HELD", held)
    source = source.replace("OUT", repr(str(tmp_path)))
    found = found_in(tmp_path, source, lambda source: (len(source.dataset), source.role))
    assert found[0] == (9, "train") and [size for size, _ in found[1:]] == sizes
    assert call != "train" or all(role == "val" for _, role in found[1:])


LIGHTNING = """
import lightning, torch
from torch.utils.data import DataLoader

class Data(lightning.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(range(9))

    def val_dataloader(self):
        return DataLoader(range(5))

    def test_dataloader(self):
        return DataLoader(HELD)

class Model(lightning.LightningModule):
    def training_step(self, batch):
        raise SystemExit("trained")

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        pass

trainer = lightning.Trainer(barebones=True, max_epochs=1, accelerator="cpu")
trainer.num_sanity_val_steps = SANITY
trainer.fit(Model(), Data())
"""


@pytest.mark.parametrize(
    ("sanity", "held", "then", "tests"),
    [
        ("0", "range(3)", "", []),
        ("2", "range(3)", "trainer.test()", [(3, "test")]),
        ("2", "None", "trainer.test()", []),
    ],
)
def test_each_loader_of_a_data_module_is_found_once(sanity, held, then, tests, tmp_path):
    import lightning  # noqa: F401  Once, and not in each child.

    source = LIGHTNING.replace("SANITY", sanity).replace("HELD", held) + then
    found = found_in(tmp_path, source, lambda source: (len(source.dataset), source.role))
    assert found == [(9, "train"), (5, "val"), *tests]


def test_loaders_in_a_list_take_its_role_and_their_package_names_them(tmp_path):
    (tmp_path / "own_data").mkdir()
    (tmp_path / "own_data/__init__.py").write_text(START + "build = lambda: DataLoader(range(4))")
    source = "from own_data import DataLoader, build\nval_loaders = [build()]" + END
    found = dict(found_in(tmp_path, source, lambda source: (source.role, source.name)))
    assert found["val"].startswith("own_data/__init__.py:")


def test_a_check_says_that_a_loader_with_no_role_was_not_compared(tmp_path):
    (script := tmp_path / "train.py").write_text(START.replace("FETCH", "pass") + END)
    skipped = on_target([str(script)], lambda target: list(stoker.check(target).skipped))
    assert sum("no name says which split" in line for line in skipped) == 1
