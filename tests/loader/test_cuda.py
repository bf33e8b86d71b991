import time

import pytest
import torch
from same_batches import assert_same
from torch.utils import data
from torchvision import datasets
from toy_data import Calls, Shaped, slowly

import stoker
from stoker.splits import usual_recipe

pytestmark = pytest.mark.cuda


def busy(milliseconds):
    torch.cuda._sleep(int(milliseconds * 1.5e6))


@pytest.mark.parametrize("workers", [0, 2, "auto"])
def test_batches_are_pinned(workers):
    for dataset in (Shaped("large", 9), data.TensorDataset(torch.randn(9, 3), torch.arange(9))):
        got = list(stoker.DataLoader(dataset, 2, num_workers=workers, pin_memory=True))
        assert all(tensor.is_pinned() for batch in got for tensor in batch)
        assert_same(got, list(data.DataLoader(dataset, 2)))


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_stay_right_while_the_device_lags(workers):
    sums = []
    for images, _ in stoker.DataLoader(Shaped("large", 200), 4, num_workers=workers, device="cuda"):
        busy(5)
        sums.append(images.mean(dim=(1, 2, 3)))
    assert torch.cat(sums).tolist() == pytest.approx(list(range(200)))


@pytest.mark.parametrize("workers", [0, "auto"])
def test_images_are_finished_on_the_device(image_folder, workers):
    def epoch(**options):
        torch.manual_seed(0)
        dataset = datasets.ImageFolder(image_folder, usual_recipe())
        return list(stoker.DataLoader(dataset, 5, True, num_workers=workers, **options))

    got = epoch(device="cuda")
    assert all(tensor.is_cuda for batch in got for tensor in batch)
    assert_same([[tensor.cpu() for tensor in batch] for batch in got], epoch(), 1e-5)


@pytest.mark.parametrize(("step_ms", "idle"), [(60, False), (1, True)])
def test_the_wait_is_the_devices_idle_time(step_ms, idle):
    kept = torch.zeros(1, device="cuda")
    with stoker.profile(quiet=True) as result:
        for _ in data.DataLoader(Calls(slowly(0.02), 30)):
            torch.cuda.synchronize()
            busy(step_ms)
        torch.cuda.synchronize()
    assert result.loaders[0].on_device and not result.failures and kept.is_cuda
    assert (result.data_wait_fraction > 0.5) == idle


def test_unpinned_copies_are_named():
    batch, kept = torch.zeros(2**25), torch.zeros(1, device="cuda")
    with stoker.profile(quiet=True) as result:
        for each in data.DataLoader([batch] * 40, None):
            kept = each.to("cuda")
            time.sleep(0.005)
    assert result.findings[0].kind == "slow-device-copy" and kept.is_cuda
    assert (
        "not pinned" in result.findings[0].evidence and "test_cuda.py" in result.findings[0].where
    )


def test_tools_work_once_cuda_is_in_use():
    loader = data.DataLoader(Shaped("tuple", 999), 4, True, num_workers=2, pin_memory=True)
    next(iter(loader))[0].cuda()
    assert stoker.tune(loader, step=0.01).best["pin_memory"]
    assert not [what for what in stoker.check(loader).skipped if "failed" in what]
    on_device = data.DataLoader(data.TensorDataset(torch.ones(9, 2, device="cuda")), num_workers=1)
    assert "start-unsafe" in [finding.kind for finding in stoker.check(on_device).findings]
