import numpy as np
import pytest
import torch
from planted_faults import FAULTS, X

import stoker

# The planted faults hold closures, and some exist only in forked workers.
pytestmark = pytest.mark.usefixtures("forked")


def raised(result):
    return [finding.kind for finding in result.findings if finding.severity != "note"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found_and_its_twin_is_silent(name, tmp_path):
    kind, build = FAULTS[name]
    faulty, sound = (stoker.check(**build(twin, tmp_path)) for twin in (False, True))
    assert raised(faulty) == [kind], faulty
    assert raised(sound) == [] and not [s for s in sound.skipped if "failed" in s], sound


def test_the_dataset_and_random_state_stay_as_they_were(tmp_path):
    loader = FAULTS["edits_in_place"][1](False, tmp_path)["train"]
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    stoker.check(loader)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert (np.random.get_state()[1] == before[1]).all()
    assert torch.equal(loader.dataset[5], X[5] * 2)


def test_stokers_loader_is_not_blamed_for_what_it_mends(tmp_path):
    dataset = FAULTS["held_generator"][1](False, tmp_path)["train"].dataset
    assert raised(stoker.check(stoker.DataLoader(dataset, 8, True, num_workers=2))) == []


def test_an_endless_stream_that_draws_at_random_is_sound():
    class Endless(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                yield from torch.randperm(2000).tolist()

    assert raised(stoker.check(torch.utils.data.DataLoader(Endless(), 64, num_workers=2))) == []


def test_copies_are_found_among_more_rows_than_are_fetched(monkeypatch):
    monkeypatch.setattr("stoker.integrity.pipeline.limits.MAX_SAMPLES", 50)
    monkeypatch.setattr("stoker.integrity.pipeline.limits.WHOLE_ARRAY_BYTES", 10_000)
    train, val = torch.rand(3000, 16), torch.rand(16, 500).T
    train[:9], train[2999], val[400] = 0, train[20], train[1500]
    result = stoker.check(*map(torch.utils.data.TensorDataset, (train, val)))
    found = [(finding.kind, finding.samples) for finding in result.findings]
    assert found == [("leakage", [[1500, 400]]), ("duplicate", [[20, 2999]])]
