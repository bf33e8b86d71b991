"""Which calls in a script count as changes to the dataset that persistent workers hold."""

import runpy

import pytest

PROGRAM = """
import random, subprocess
from stoker.integrity.pipeline.program import read_program
from stoker.integrity.pipeline.state import changes_between_epochs

class Stage:
    def run(self): self.epoch = 1

class Rows:
    def __init__(self): self.stage, self.items = Stage(), []
    def append(self, item): self.items.append(item)
    def update(self): self.items = []
    def shuffle(self): random.shuffle(self.items)
    def set_size(self): self.size = 1

rows, losses = Rows(), []
def step(d, train_set, data_time):
    {}
found = changes_between_epochs(rows, read_program(True))
"""


def change_by(call, folder):
    (path := folder / "train.py").write_text(PROGRAM.format(call))
    return runpy.run_path(str(path))["found"]


@pytest.mark.parametrize(
    "call", ["subprocess.run()", "losses.append()", "data_time.update()", "random.shuffle()"]
)
def test_another_objects_method_of_the_same_name_is_no_change(call, tmp_path):
    assert change_by(call, tmp_path) is None


@pytest.mark.parametrize(
    "call",
    [
        *("rows.update()", "d.stage.run()", "train_set.append()", "d.dataset.update()"),
        *("datasets[0].update()", "d.shuffle()", "d.set_size()"),
    ],
)
def test_the_datasets_own_is(call, tmp_path):
    assert call in change_by(call, tmp_path)
