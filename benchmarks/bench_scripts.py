"""Whole training scripts with a tiny model: under `stoker run --fast` against plain Python.

Hugging Face's Trainer runs at its defaults. For timm's own train.py, which is not in its wheel, set
STOKER_BENCH_TIMM_TRAIN to a copy. Each figure is for the epochs after the first.
"""

import os
import re
import subprocess
import sys
import tempfile
import time

from benchmarks import stacks
from benchmarks.common import forked, report, wanted

EPOCHS = 4


def train_with_trainer(workload):
    import torch
    import transformers as t

    dataset, arguments = stacks.prepared(workload)[1]()
    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    small |= {"intermediate_size": 8, "num_labels": 10}
    if workload.startswith("hf_images"):
        model = t.ViTForImageClassification(t.ViTConfig(patch_size=56, **small))
    else:
        dataset = dataset.select(range(2000))
        model = t.BertForSequenceClassification(t.BertConfig(**small))

    class Announce(t.TrainerCallback):
        def on_epoch_end(self, *args, **kwargs):
            print("Epoch ended", flush=True)

    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        options = {"num_train_epochs": EPOCHS, "save_strategy": "no", "disable_tqdm": True}
        options["remove_unused_columns"] = not workload.startswith("hf_images")
        settings = t.TrainingArguments(folder, **options)
        t.Trainer(model, settings, arguments["collate_fn"], dataset, callbacks=[Announce]).train()


def later_seconds(command, epoch_end):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *command], **pipes) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout]
    ends = [when for when, line in lines if re.search(epoch_end, line)]
    if process.returncode or len(ends) != EPOCHS:
        sys.exit("".join(line for _, line in lines))
    return ends[-1] - ends[0]


def compare(name, command, epoch_end):
    if wanted(name):
        plain = later_seconds(command, epoch_end)
        fast = later_seconds(["-m", "stoker", "run", "--fast", "--no-profile", *command], epoch_end)
        report(name, plain / fast, at_least=1, detail=f"{fast:.1f} s against {plain:.1f} s")


def main():
    for workload in ("hf_images", "hf_images:torchvision", "hf_text"):
        forked(lambda workload=workload: bool(stacks.prepared(workload)))
        compare(f"Trainer on {workload}", ["-m", __spec__.name, workload], "Epoch ended")
    if script := os.environ.get("STOKER_BENCH_TIMM_TRAIN"):
        from benchmarks.stacks.photos import BUILT

        forked(lambda: bool(stacks.prepared("timm_recipes")))
        model = "--model vit_tiny_patch16_224 --model-kwargs patch_size=56 embed_dim=6 depth=1"
        options = f"--num-classes 10 --device cpu -b 32 -j 2 --epochs {EPOCHS} --val-split train"
        with tempfile.TemporaryDirectory() as output:
            paths = ["--data-dir", str(BUILT / "timm_recipes"), "--output", output]
            command = [script, *paths, *options.split(), *model.split()]
            compare("timm's train.py", command, r"Test: \[ *(\d+)/\1\]")


if __name__ == "__main__":
    train_with_trainer(sys.argv[1]) if sys.argv[1:] else main()
