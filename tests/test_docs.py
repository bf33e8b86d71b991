import re
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch, image_folder):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").symlink_to(image_folder)
    dataset, val = (TensorDataset(torch.randn(n, 9), torch.arange(n) % 2) for n in (640, 64))
    names = {
        "dataset": dataset,
        "loader": DataLoader(dataset, 8, True),
        "val_loader": DataLoader(val),
    }
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(code, names)
    for link in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link


def test_the_guide_has_each_kind_of_finding():
    source = "".join(path.read_text() for path in ROOT.glob("src/stoker/**/*.py"))
    kinds = set(re.findall(r'(?:finding|Finding|report)\(\s*"([a-z-]+)"', source))
    guide = (ROOT / "docs" / "symptoms.md").read_text()
    assert len(kinds) > 30 and not [kind for kind in kinds if f"`{kind}`" not in guide]
