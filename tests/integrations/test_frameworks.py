"""Real frameworks, on stoker's loader and under its profiler."""

import csv
import subprocess
import sys
from functools import partial

import pytest
import torch
from commands import measured, script
from torch.utils import data
from toy_data import Calls, flat

import stoker

pytestmark = pytest.mark.filterwarnings("ignore")


def lightning_module(seen):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            seen.extend(batch.tolist())
            return self.layer(batch.float()[:, None]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.0)

    return Module()


def test_lightning_logs_and_resumes_in_mid_epoch(tmp_path):
    import lightning

    from stoker.integrations.lightning import StokerCallback

    def fit(seen, path=None, **options):
        loader = stoker.DataLoader(Calls(int, 40), 4, shuffle=True, num_workers="auto")
        quiet = {"enable_progress_bar": False, "accelerator": "cpu", "log_every_n_steps": 2}
        logger = lightning.pytorch.loggers.CSVLogger(tmp_path, version=bool(path))
        trainer = lightning.Trainer(default_root_dir=tmp_path, logger=logger, **quiet, **options)
        trainer.fit(lightning_module(seen), loader, ckpt_path=path)

    seen, callback = [], StokerCallback(quiet=True)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "at", every_n_train_steps=4)
    fit(seen, max_steps=4, callbacks=[callback, saver])
    fit(seen, tmp_path / "at.ckpt", max_epochs=2)
    assert sorted(seen[:40]) == sorted(seen[40:]) == list(range(40))
    with next(tmp_path.rglob("metrics.csv")).open() as file:
        assert all(0 < float(r["stoker/data_wait_fraction"]) < 1 for r in csv.DictReader(file))
    assert callback.profile.loaders[0].batches == 4


def test_lightning_shards_it_over_two_ranks(tmp_path):
    text = """
    import lightning, stoker

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(1, 1), []

        def training_step(self, batch, _):
            self.seen += self.all_gather(batch[0]).flatten().tolist()
            return self.layer(batch[0][:, None]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.0)

    loader = stoker.DataLoader(TensorDataset(torch.arange(32.0)), 4, True, num_workers="auto", cache=False)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, logger=False)
    trainer.fit(module := Module(), loader)
    assert sorted(module.seen) == list(range(32))
    assert trainer.train_dataloader.cache is False
    """
    done, result = measured(tmp_path, "run", script(tmp_path, text))
    assert done.returncode == 0, done.stderr
    (loader,) = result["loaders"]
    assert len(loader["ranks"]) == 2 and "no worker process" in loader["plan"][0]


def test_accelerate_keeps_the_engine():
    from accelerate import Accelerator

    def fetch(index):
        return 1 // (index != 5) * index

    accelerator = Accelerator(cpu=True)
    loader = stoker.DataLoader(Calls(fetch), 4, num_workers="auto", on_error="skip")
    prepared = accelerator.prepare(loader)
    assert flat(prepared) == [n for n in range(16) if n != 5] and len(loader.skipped) == 1
    assert flat(accelerator.skip_first_batches(prepared, 1)) == [4, *range(6, 16)]
    with pytest.raises(ZeroDivisionError, match=r"zero$"):
        list(accelerator.prepare(data.DataLoader(Calls(fetch), 4)))


def test_the_trainer_logs_the_wait_on_the_engine(tmp_path):
    text = """
    import datasets, transformers
    from stoker.integrations.transformers import StokerCallback

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            seen.extend(labels.tolist())
            return {"loss": super().forward(x).sum()}

    class Logger(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            logged.update(logs)

    seen, logged = [], {}
    rows = datasets.Dataset.from_dict({"x": [[1.0]] * 32, "labels": range(32)})
    options = transformers.TrainingArguments(
        "out", num_train_epochs=1, logging_steps=2, use_cpu=True, dataloader_num_workers=1, save_strategy="no"
    )
    transformers.Trainer(Model(1, 1), options, train_dataset=rows, callbacks=[Logger(), StokerCallback()]).train()
    assert sorted(seen) == list(range(32)) and "stoker/stalls" in logged
    """
    done, result = measured(tmp_path, "run", "--fast", script(tmp_path, text))
    assert done.returncode == 0, done.stderr
    assert [(each["engine"], each["batches"]) for each in result["loaders"]] == [("stoker", 4)]


def test_albumentations_is_named_and_gets_fresh_draws(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    import albumentations as A
    import numpy as np

    pipeline, image = (
        A.Compose([A.ElasticTransform(p=1), A.CenterCrop(8, 8), A.GaussNoise(p=1)]),
        np.zeros((300, 300, 3), "u1"),
    )
    dataset = Calls(lambda _: pipeline(image=image + 99)["image"], 48)
    loader = stoker.DataLoader(dataset, 4, shuffle=True, num_workers=2)
    with stoker.profile(quiet=True) as result:
        images = torch.cat([*loader, *loader])
    assert len(images.unique(dim=0)) == 96
    assert result.loaders[0].stages[0].name == "ElasticTransform"


def test_a_notebook_shows_the_profile_of_a_cell():
    from jupyter_client.manager import run_kernel

    shown = []
    with run_kernel() as kernel:
        for cell in (
            "%load_ext stoker\nfrom torch.utils.data import DataLoader",
            "%%stoker kept\nbatches = list(DataLoader(range(9)))",
            "assert kept.loaders[0].batches == len(batches) == 9",
        ):
            reply = kernel.execute_interactive(cell, output_hook=shown.append, timeout=120)
            assert reply["content"]["status"] == "ok", reply
    (view,) = (
        message["content"]["data"] for message in shown if message["msg_type"] == "display_data"
    )
    assert "waits for data" in view["text/html"] and "waits for data" in view["text/plain"]


class Noise(data.IterableDataset):
    """A stream of 10 samples whose order depends on its own count of epochs."""

    epoch = at = 0

    def __iter__(self):
        order = torch.randperm(10, generator=torch.Generator().manual_seed(self.epoch)).tolist()
        while self.at < 10:
            self.at += 1
            yield order[self.at - 1] + 100 * self.epoch
        self.at, self.epoch = 0, self.epoch + 1

    def state_dict(self):
        return {"epoch": self.epoch, "at": self.at}

    def load_state_dict(self, state):
        vars(self).update(state)


def noisy(index):
    return index + torch.rand(())


RESUMED = {
    "workers": lambda: stoker.DataLoader(Calls(noisy, 10), 2, True, num_workers=2),
    "persistent": lambda: stoker.DataLoader(
        Calls(noisy, 10), 2, True, num_workers=1, persistent_workers=True
    ),
    "none": lambda: stoker.DataLoader(Calls(noisy, 10), 2, True),
    "by epoch": lambda: stoker.DataLoader(
        Calls(int, 10), 2, sampler=data.DistributedSampler(range(10), 1, 0), num_workers=1
    ),
    "stream": lambda: stoker.DataLoader(Noise(), 2),
    "reader": lambda: stoker.DataLoader(Noise(), 2, num_workers=1, persistent_workers=True),
}


@pytest.mark.parametrize(
    ("name", "limit"),
    [(name, 1.0) for name in RESUMED] + [(name, 3) for name in ("persistent", "none", "by epoch")],
)
def test_lightning_resumes_from_a_checkpoint_on_any_step(tmp_path, name, limit):
    import lightning

    def fit(path=None, **options):
        seen, quiet = [], {"enable_progress_bar": False, "enable_model_summary": False}
        options |= {"logger": False, "accelerator": "cpu", "limit_train_batches": limit}
        trainer = lightning.Trainer(max_epochs=3, **quiet, **options)
        trainer.fit(lightning_module(seen), RESUMED[name](), ckpt_path=path)
        return seen

    saver = partial(lightning.pytorch.callbacks.ModelCheckpoint, tmp_path, save_top_k=-1)
    savers = [saver(filename="{step}", every_n_train_steps=1), saver(filename="{epoch}")]
    wanted = fit(callbacks=savers)
    later = fit(tmp_path / "epoch=0.ckpt", enable_checkpointing=False)
    assert later == wanted[len(wanted) // 3 :]
    steps = len(wanted) // 6
    for step in range(steps + 1, 2 * steps + 1):
        got = fit(tmp_path / f"step={step}.ckpt", enable_checkpointing=False)
        assert got == wanted[2 * step :]


@pytest.mark.parametrize("name", ["workers", "none", "stream", "reader"])
def test_accelerate_resumes_at_the_batch_that_training_has_reached(name):
    from accelerate import Accelerator

    accelerator, loader = Accelerator(cpu=True), RESUMED[name]()
    prepared = accelerator.prepare(loader)
    states, wanted = [], []
    for batch in prepared:
        states.append((loader if len(wanted) % 2 else prepared).state_dict())
        wanted.append(batch)
    following = flat(prepared)
    for done, state in enumerate(states, 1):
        resumed = accelerator.prepare(RESUMED[name]())
        resumed.load_state_dict(state)
        assert flat(resumed) == (flat(wanted[done:]) or following)


def test_fast_changes_no_loss_and_names_the_loaders_that_it_leaves(tmp_path, image_folder):
    text = f"""
    import torchvision.transforms as T
    from monai.data import ThreadDataLoader
    from torchdata.stateful_dataloader import StatefulDataLoader
    from torchvision.datasets import ImageFolder

    torch.manual_seed(0)
    steps = T.Compose([T.RandomResizedCrop(8), T.ColorJitter(0.4), T.ToTensor()])
    loader = DataLoader(ImageFolder({str(image_folder)!r}, steps), 3, True, num_workers=2)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(), torch.nn.Linear(192, 4))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        for images, labels in loader:
            (loss := torch.nn.functional.cross_entropy(model(images), labels)).backward()
            optimizer.step(), optimizer.zero_grad()
            print("seen", loss.item())
    print("seen", *StatefulDataLoader(range(8), 2, num_workers=1))
    print("seen", *ThreadDataLoader(range(8), batch_size=2, num_workers=2, use_thread_workers=True))
    """
    name = script(tmp_path, text)
    plain = subprocess.run([sys.executable, name], cwd=tmp_path, capture_output=True, text=True)
    done, result = measured(tmp_path, "run", "--fast", name)
    assert [
        line for line in done.stdout.splitlines() if "seen" in line
    ] == plain.stdout.splitlines()
    plans = {
        each["batches"]: " ".join(each["plan"]) for each in result["loaders"] if each["batches"] > 4
    }
    assert "batches read whole: 18" in plans[18]
    left = " ".join(
        line for each in result["loaders"] if each["engine"] != "stoker" for line in each["plan"]
    )
    assert "StatefulDataLoader builds an iterator of its own" in left and "not be processes" in left
