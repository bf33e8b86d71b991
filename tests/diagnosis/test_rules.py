import sys
from pathlib import Path

import stoker
from stoker.diagnosis import rules

RULE = """
from stoker.diagnosis.rule import Rule, root_cause

def _single(loop):
    if loop.rows == 1:
        return loop.finding("tiny-batches", "warning", loop.name, "One row.", "Use more.")

RULES = (Rule(_single, bound="transfer", importance=root_cause),)
"""


def test_one_new_module_adds_a_finding(tmp_path, monkeypatch, request):
    (tmp_path / "tiny.py").write_text(RULE)
    monkeypatch.setattr(rules, "__path__", [*rules.__path__, str(tmp_path)])
    rules.all_rules.cache_clear()
    request.addfinalizer(rules.all_rules.cache_clear)
    request.addfinalizer(lambda: sys.modules.pop(f"{rules.__name__}.tiny"))
    result = stoker.load(Path(__file__).parents[1] / "report/saved/records-1")
    assert result.findings[0].kind == "tiny-batches" and result.loaders[0].bound == "transfer"
    assert "Use more." in result.summary()
