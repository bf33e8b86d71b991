import base64
import io

import numpy as np
import planted_targets as planted
import pytest
import torch
from PIL import Image
from planted_targets import FAULTS, HONEST
from toy_data import Made

import stoker
from stoker.api.open_target import on_target
from stoker.inspection.generators import seed_globals
from stoker.integrity.pipeline import checker, limits, sandbox
from stoker.integrity.pipeline.split import Split
from stoker.integrity.thumbnails import SIDE
from stoker.processes.isolate import isolated

pytestmark = pytest.mark.usefixtures("forked")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    planted.write_scenes(path := tmp_path_factory.mktemp("scenes"))
    return path


def checked(loaders):
    """All probes share one child, which is quicker than a child for each."""
    sandbox.isolated = lambda work, _: work()
    limits.MAX_REDRAWN, limits.PREVIEW_BATCH, limits.PREVIEW_DRAWS = 4, 2, 1
    seed_globals(0)
    splits = [Split(role, role, loader, seconds=60) for role, loader in loaders.items()]
    result = checker.check_pipeline(splits, None)
    checker.check_overlap(result.served, result.notes, [])
    return result.notes


def raised(*cases):
    """For each set of loaders, its errors and warnings."""
    results = isolated(lambda: list(map(checked, cases)))
    assert not [line for notes in results for line in notes.skipped if "failed" in line]
    return [[f for f in notes.findings if f.severity != "note"] for notes in results]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found_and_its_twin_is_silent(name, folder):
    kind, words, build = FAULTS[name]
    found, in_twin = raised(build(False, folder), build(True, folder))
    assert [finding.kind for finding in found] == [kind], found
    assert words in found[0].evidence + found[0].fix
    assert in_twin == []


@pytest.mark.parametrize("name", HONEST)
def test_honest_code_is_silent(name, folder):
    assert raised(HONEST[name](folder)) == [[]]


def colours(preview):
    data = base64.b64decode(preview["batch"][0]["image"].partition(",")[2])
    return np.array(Image.open(io.BytesIO(data))).astype(int)


def test_the_preview_draws_targets_and_the_result_says_what_was_looked_at():
    mask = torch.zeros(32, 32, dtype=torch.int64)
    mask[20:, 20:] = 1
    image, boxes = torch.linspace(0, 0.1, 32).expand(3, 32, 32), torch.tensor([[4.0, 4, 16, 16]])
    row = {"image": image, "mask": mask, "boxes": boxes, "pose": torch.ones(3), "note": "a"}
    result = stoker.check(torch.utils.data.DataLoader([row], 1))
    shown = colours(result.data["preview"])
    assert shown[SIDE // 8, SIDE // 4, 1] > 150 and shown[-9, -9, 2] > 100
    assert shown[SIDE // 4, SIDE // 4].max() < 40
    assert "masks, boxes" in result.data["checks"][0]
    assert result.data["unexamined"] == [
        "train: sample['note'].",
        "train: sample['pose'], except for NaN, shape and dtype.",
    ]


def test_files_that_a_table_names_without_folder_or_suffix_are_scanned(folder):
    def part(ids):
        return Made(
            lambda self, n: np.array(planted.scene(folder, self.ids[n])[0]), len(ids), ids=ids
        )

    result = stoker.check(part([*range(12)]), part([*range(11, 20)]))
    (leak,) = [finding for finding in result.findings if finding.kind == "leakage"]
    assert leak.samples == [[str(folder / "images" / "11.png")] * 2]
    assert leak.details["splits"] == [["train", "val"]] and result.data["images"] == 21


SCRIPT = """
import torch
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel
model = GPT2LMHeadModel(GPT2Config(vocab_size=500, n_embd=4, n_layer=1, n_head=1))
def rows():
    return [{"input_ids": ids[:-1], "labels": ids[1:]} for ids in torch.randint(500, (16, 20))]
train_loader, val_loader = DataLoader(rows(), 8, True), DataLoader(rows(), 8)
for batch in train_loader:
    STEP
"""


@pytest.mark.parametrize("step", ["model(**batch)", "torch.nn.functional.cross_entropy(...)"])
def test_a_scripts_model_and_loop_tell_whether_labels_are_shifted_twice(
    step, tmp_path, monkeypatch
):
    from transformers import GPT2LMHeadModel  # noqa: F401  Once, and not in each child.

    (script := tmp_path / "lm.py").write_text(SCRIPT.replace("STEP", step))
    monkeypatch.setattr(sandbox, "isolated", lambda work, _: work())  # The script has a child.
    data = on_target([str(script)], lambda target: stoker.check(target).data)
    names = [split["name"] for split in data["splits"]]
    assert names == ["lm.py:8 (train_loader)", "lm.py:8 (val_loader)"]
    blamed = [f.where for f in data["findings"] if "shifts them again" in f.evidence]
    assert blamed == (names if step.startswith("model") else [])


def test_a_loader_that_skips_torchs_constructor_is_found(tmp_path):
    (script := tmp_path / "train.py").write_text(
        "from torchdata.stateful_dataloader import StatefulDataLoader\n"
        "for batch in StatefulDataLoader(range(9), 3): raise SystemExit(1)"
    )
    found = on_target([str(script)], lambda t: [(s.name, s.loader.batch_size) for s in t.sources])
    assert found == [("train.py:2", 3)]


def severities(tmp_path, monkeypatch, source):
    (script := tmp_path / "train.py").write_text(
        f"import torch\nfrom torch.utils.data import DataLoader\ntorch.manual_seed(0)\n{source}"
    )
    monkeypatch.setattr(sandbox, "isolated", lambda work, _: work())  # The script has a child.
    findings = on_target([str(script)], lambda target: stoker.check(target).findings)
    return {finding.kind: finding.severity for finding in findings}


@pytest.mark.parametrize(
    ("field", "step", "severity"),
    [
        ("y", "known = ~torch.isnan(y)", "note"),
        ("x", "known = ~torch.isnan(y)", "error"),
        (
            "y",
            "assert not torch.isnan(y).any() and not torch.isnan(loss) and loss.isnan()",
            "error",
        ),
    ],
)
def test_gaps_that_the_loop_masks_are_a_note(field, step, severity, tmp_path, monkeypatch):
    source = f"""
x, y = torch.randn(2, 40, 4)
{field}[::3, 1] = torch.nan
for x, y in DataLoader(list(zip(x, y)), 8, True):
    {step}
"""
    assert severities(tmp_path, monkeypatch, source)["bad-values"] == severity


@pytest.mark.parametrize(
    ("change", "severity"),
    [("gaussian_blur(mask, 5)", None), ("resize(mask, [75, 75])", "error")],
)
def test_a_mask_may_be_blurred_on_purpose(change, severity, folder, tmp_path, monkeypatch):
    source = f"""
from PIL import Image
from torchvision.transforms import functional as F
class Scenes(torch.utils.data.Dataset):
    def __len__(self): return 12
    def __getitem__(self, n):
        mask = (F.to_tensor(Image.open({str(folder)!r} + f"/masks/{{n}}_mask.png")) > 0).float()
        return {{"image": torch.rand(3, 48, 48), "mask": F.{change}}}
for batch in DataLoader(Scenes(), 4): pass
"""
    assert severities(tmp_path, monkeypatch, source).get("bad-targets") == severity


@pytest.mark.parametrize(("copies", "severity"), [(1, "note"), (30, "error")])
def test_rare_copies_in_text_are_a_note(copies, severity):
    ids = torch.randint(500, (1200, 12), generator=torch.manual_seed(0))
    rows = [{"input_ids": ids[n % 1200], "label": n // 1200} for n in range(1200 + copies)]
    notes = isolated(lambda: checked(planted.train(rows)))
    assert [f.severity for f in notes.findings if f.kind == "label-conflict"] == [severity]
