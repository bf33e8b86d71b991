"""MONAI's pipelines: cached, with the same batches, metadata and draws as in torch."""

import random
import time
import weakref
from pathlib import Path

import monai
import nibabel as nib
import numpy as np
import pydicom
import pytest
import torch
from monai import transforms as M
from monai.data import ArrayDataset, Dataset, ImageDataset, MetaTensor, list_data_collate
from PIL import Image
from same_batches import ran
from torch.utils import data

import stoker
from stoker.adapters.monai import crops, masks, settings, voxels
from stoker.adapters.monai.samples import Sample
from stoker.adapters.monai.steps import members_of
from stoker.cache.keys import SETTLE_SECONDS
from stoker.fallback import Event, Fallback
from stoker.patching.pure_calls.ledger import Ledger

KEYS, COUNT = ["image", "label"], 2
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def write(path, seed, classes=0):
    draws = np.random.default_rng(seed)
    values = draws.integers(*((0, classes) if classes else (-200, 300)), (18, 16, 10), np.int16)
    values[:2] = values[:, -3:] = 0 if classes else -999
    nib.save(nib.Nifti1Image(values, np.diag([-1.2, -1.2, 3.0, 1])), path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("volumes")
    for i in range(COUNT):
        write(made / f"image{i}.nii.gz", i), write(made / f"label{i}.nii.gz", i, classes=3)
        write(made / f"t2_{i}.nii", 9 + i), write(made / f"rewritten{i}.nii.gz", i)
        write(made / f"pair{i}.hdr", i)
        pixels = np.random.default_rng(i).integers(256, size=(24, 20), dtype=np.uint8)
        Image.fromarray(pixels).save(made / f"{i}.png")
    time.sleep(SETTLE_SECONDS)
    return made


@pytest.fixture(autouse=True)
def as_for_large_volumes(monkeypatch):
    """These volumes are so small that the clock would decide what is stored."""
    monkeypatch.setattr(Ledger, "pays", lambda *args, **kwargs: True)
    monkeypatch.setattr(voxels, "LEAST_BYTES", 0)
    monkeypatch.setattr(masks, "LEAST_VOXELS", 0)


def paths(folder, pattern):
    return [str(folder / pattern.format(i)) for i in range(COUNT)]


def cases(folder):
    pairs = zip(paths(folder, "image{}.nii.gz"), paths(folder, "label{}.nii.gz"), strict=True)
    return [{"image": image, "label": label, "fold": 1} for image, label in pairs]


def assert_alike(got, wanted, ids=()):
    """`ids` are those of the pipeline's transforms. Temporary ones differ between any two calls."""
    assert type(got) is type(wanted)
    if isinstance(wanted, torch.Tensor):
        assert_alike(vars(got), vars(wanted), ids)
        assert_alike(*(each.as_subclass(torch.Tensor).numpy() for each in (got, wanted)))
    elif isinstance(wanted, np.ndarray):
        assert (got.dtype, got.shape, got.strides) == (wanted.dtype, wanted.shape, wanted.strides)
        assert got.tobytes() == wanted.tobytes()
    elif isinstance(wanted, dict):
        assert {(key, type(key)) for key in got} == {(key, type(key)) for key in wanted}
        for key, value in wanted.items():
            if key != "id" or value in ids:
                assert_alike(got[key], value, ids)
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_alike(*pair, ids)
    else:
        assert repr(got) == repr(wanted)


def ids_in(value):
    if isinstance(value, list | tuple):
        return {found for each in value for found in ids_in(each)}
    if not isinstance(value, M.Transform | data.Dataset):
        return set()
    return {id(value)} | ids_in(list(vars(value).values()))


def compared(dataset, epochs=2, between=lambda: None, **options):
    """stoker's loader, after it has given torch's batches."""
    options = {"batch_size": 2, "collate_fn": list_data_collate} | options
    ours, theirs = (kind(dataset, **options) for kind in (stoker.DataLoader, data.DataLoader))
    for epoch in range(epochs):
        batches = []
        for loader in (ours, theirs):
            torch.manual_seed(epoch), monai.data.utils.set_rnd(dataset, epoch)
            batches.append(list(loader))
        assert_alike(*batches, ids_in(dataset))
        between()
    return ours


def hits(loader):
    return ran(loader)[Event.CACHE_HIT]


def prepared():
    return [
        M.LoadImaged(KEYS),
        M.EnsureChannelFirstd(KEYS),
        M.ScaleIntensityRanged("image", -57, 164, 0.0, 1.0, clip=True),
        M.CropForegroundd(KEYS, source_key="image"),
        M.Orientationd(KEYS, axcodes="RAS"),
        M.Spacingd(KEYS, pixdim=(1.5, 1.5, 2.0), mode=("bilinear", "nearest")),
    ]


def balanced_crops():
    return M.RandCropByPosNegLabeld(KEYS, "label", (6, 6, 6), num_samples=2, image_key="image")


class OwnClasses(M.MapTransform):
    calls = 0

    def __call__(self, sample):
        self.calls += 1
        return sample | {"label": torch.stack([sample["label"] == 1, sample["label"] > 0]).float()}


def brats(folder, classes):
    others = paths(folder, "t2_{}.nii")
    files = [
        c | {"image": [c["image"], Path(t2)]} for c, t2 in zip(cases(folder), others, strict=True)
    ]
    steps = [M.LoadImaged(KEYS), M.EnsureChannelFirstd("image"), M.EnsureTyped(KEYS), classes]
    steps += [*prepared()[4:], M.NormalizeIntensityd("image", nonzero=True, channel_wise=True)]
    return Dataset(files, [*steps, M.RandSpatialCropd(KEYS, 6), M.RandFlipd(KEYS, 0.5, 0)])


def arrays(*first):
    return M.Compose([*first, M.EnsureChannelFirst(), M.Resize((8, 8, 8)), M.RandSpatialCrop(4)])


def mednist(folder):
    steps = [M.LoadImage(), M.EnsureChannelFirst(), M.ScaleIntensity(), M.RandRotate(0.3, prob=1)]
    return Dataset(paths(folder, "{}.png"), steps)


def with_meta_dicts(folder):
    return Dataset(cases(folder), [M.LoadImaged(KEYS, image_only=False), *prepared()[1:]])


def lazily(folder, *last):
    return Dataset(cases(folder), M.Compose([*prepared(), *last], lazy=True))


#: Each with its hits for a sample.
RECIPES = {
    "spleen": (lambda f: Dataset(cases(f), [*prepared(), balanced_crops()]), 1),
    "btcv": (
        lambda f: Dataset(
            cases(f),
            [
                *prepared(),
                M.FgBgToIndicesd("label", image_key="image"),
                M.RandCropByPosNegLabeld(
                    KEYS,
                    "label",
                    6,
                    fg_indices_key="label_fg_indices",
                    bg_indices_key="label_bg_indices",
                ),
                M.RandRotate90d(KEYS, 0.5),
                M.RandShiftIntensityd("image", 0.1, prob=0.5),
            ],
        ),
        1,
    ),
    "by classes": (
        lambda f: Dataset(
            cases(f),
            [*prepared(), M.RandCropByLabelClassesd(KEYS, "label", 6, [1, 2, 3], 3, 2, "image")],
        ),
        1,
    ),
    "validation": (lambda f: Dataset(cases(f), prepared()), 1),
    "meta dicts": (with_meta_dicts, 1),
    "brats": (lambda f: brats(f, M.ConvertToMultiChannelBasedOnBratsClassesd("label")), 1),
    "brats, own step": (lambda f: brats(f, OwnClasses("label")), 2),
    "mednist": (mednist, 1),
    "nested": (lambda f: Dataset(cases(f), [M.Compose(prepared()), balanced_crops()]), 1),
    "nested, with a draw": (
        lambda f: Dataset(
            cases(f),
            [*prepared()[:2], M.Compose([*prepared()[2:], balanced_crops()]), M.Flipd(KEYS)],
        ),
        2,
    ),
    "lazy": (lambda f: lazily(f), 1),
    "lazy, then resampled": (lambda f: lazily(f, balanced_crops()), 1),
    "lazy, still pending": (lambda f: lazily(f, M.RandSpatialCropd(KEYS, 6)), 1),
    "ArrayDataset": (
        lambda f: ArrayDataset(
            paths(f, "image{}.nii.gz"),
            arrays(M.LoadImage()),
            paths(f, "label{}.nii.gz"),
            arrays(M.LoadImage()),
        ),
        2,
    ),
    "ImageDataset": (
        lambda f: ImageDataset(paths(f, "image{}.nii.gz"), labels=[0, 1], transform=arrays()),
        2,
    ),
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_torchs_batches_from_the_cache(folder, name):
    make, each = RECIPES[name]
    loader = compared(make(folder), batch_size=1)
    assert hits(loader) == each * COUNT
    assert bool(ran(loader).reasons) == ("own step" in name), ran(loader).reasons


def test_workers_share_entries_and_send_metatensors(folder):
    options = {"num_workers": 2, "worker_init_fn": monai.data.worker_init_fn, "batch_size": 1}
    assert hits(compared(RECIPES["spleen"][0](folder), shuffle=True, **options)) == COUNT


def test_an_entry_serves_another_pipeline_which_can_invert_it(folder):
    first = compared(Dataset(cases(folder), prepared()), epochs=1, batch_size=1)
    dataset = Dataset(cases(folder), prepared())
    second = stoker.DataLoader(dataset, collate_fn=list_data_collate)
    invert = M.Invertd("label", dataset.transform, orig_keys="image")
    got = [invert(monai.data.decollate_batch(batch)[0])["label"] for batch in second]
    assert (hits(first), hits(second)) == (0, COUNT)
    for restored, sample in zip(got, dataset, strict=True):
        assert restored.shape == (1, 18, 16, 10)
        assert torch.equal(restored, invert(sample)["label"])


def test_a_changed_setting_item_or_file_is_another_key(folder):
    files = [{"image": path, "label": path} for path in paths(folder, "rewritten{}.nii.gz")]
    dataset = Dataset(files, prepared())
    steps = dataset.transform.transforms
    changes = [
        lambda: setattr(steps[2].scaler, "a_max", 99),
        lambda: steps[5].spacing_transform.pixdim.fill(2.5),
        lambda: setattr(steps[4].ornt_transform, "tracing", False),
        lambda: [each.update(fold=2) for each in files],
        lambda: [write(each["image"], 7) for each in files],
        lambda: None,
    ]
    loader = compared(dataset, len(changes), lambda: changes.pop(0)(), batch_size=1)
    assert not hits(loader)


def test_the_users_code_runs_for_each_sample(folder):
    calls = []

    def noted(value):
        calls.append(1)
        return value > 0

    class Spacing(M.Spacingd):
        def __call__(self, sample, lazy=None):
            calls.append(1)
            return super().__call__(sample, lazy)

    own = [M.CropForegroundd(KEYS, "image", noted), Spacing(KEYS, 2.0), M.Lambdad("label", noted)]
    loader = compared(Dataset(cases(folder), [*prepared()[:2], *own]))
    assert len(calls) == 2 * 2 * COUNT * len(own) and hits(loader) == COUNT
    assert "the step Lambdad is not cached" in loader.explain()


def test_an_image_in_two_files_is_not_cached_as_one(folder):
    loader = compared(Dataset(paths(folder, "pair{}.hdr"), M.LoadImage("NibabelReader")))
    assert not hits(loader) and "several files" in loader.explain()


def test_errors_are_monais(folder):
    for files in ([{"image": str(folder / "none.nii.gz"), "label": ""}], [{"image": 3}]):
        dataset, messages = Dataset(files, prepared()), []
        for kind in (stoker.DataLoader, data.DataLoader):
            with pytest.raises(RuntimeError, match="applying transform") as raised:
                list(kind(dataset))
            messages.append((str(raised.value).split(" [at ")[0], repr(raised.value.__cause__)))
        assert messages[0] == messages[1]


def test_entries_on_disk_serve_a_later_loader(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.cache.disk.Disk.pays", lambda *args: True)
    for expected in (0, COUNT):
        dataset = Dataset(cases(folder), prepared())
        loader = stoker.DataLoader(dataset, None, cache=False, cache_dir=tmp_path, collate_fn=dict)
        assert_alike(list(loader), list(dataset), ids_in(dataset))
        assert ran(loader)[Event.DISK_HIT] == expected


def test_a_mask_is_stored_in_one_byte_a_voxel(folder):
    sample = Sample("name", [])
    _, rows = sample.record(M.Compose(prepared())(cases(folder)[0]))
    assert [row.dtype for row in rows] == [np.float32, np.uint8]


def random_steps(draws):
    pool = [
        M.Flipd(KEYS, draws.randrange(3)),
        M.Rotate90d(KEYS, draws.randrange(4)),
        M.SpatialPadd(KEYS, draws.randrange(8, 22)),
        M.CenterSpatialCropd(KEYS, draws.randrange(6, 12)),
        M.Resized(KEYS, (9, 8, 7)),
        M.Zoomd(KEYS, draws.uniform(0.8, 1.2)),
        M.Affined(KEYS, draws.random()),
        M.NormalizeIntensityd("image", nonzero=draws.random() < 0.5, channel_wise=True),
        M.ScaleIntensityRangePercentilesd("image", 5, 95, 0, 1),
        M.GaussianSmoothd("image", 1.0),
        M.MapLabelValued("label", [1, 2], [2, 1]),
        M.CopyItemsd("image", names="copy"),
        M.ConcatItemsd(KEYS, "both"),
        M.CastToTyped("label", torch.float64),
        M.ToTensord(KEYS),
        M.Lambdad("image", torch.neg),
        *prepared()[3:],
    ]
    return draws.sample(pool, 4)


@pytest.mark.parametrize("seed", range(16))
def test_any_order_of_steps(folder, seed):
    draws = random.Random(seed)
    steps = M.Compose([*prepared()[:2], *random_steps(draws)], lazy=draws.random() < 0.3)
    assert hits(compared(Dataset(cases(folder)[:1], steps), collate_fn=list))


def test_a_replay_shares_and_edits_what_the_steps_did():
    def fresh():
        return {"image": MetaTensor(torch.arange(400.0).reshape(1, 20, 20)), "boxes": [[1, 2]]}

    normalize = M.NormalizeIntensityd("image", channel_wise=True)
    before = Sample(wanted := fresh(), [id(normalize.normalizer)])
    record = before.record(normalize(wanted))
    again = Sample(given := fresh(), [id(normalize.normalizer)])
    result = again.replay(record)
    assert again.key == before.key
    assert_alike(given, wanted)
    assert result["boxes"] is given["boxes"] and result["image"] is given["image"]
    with pytest.raises(Fallback, match="view"):
        Sample(given, []).record(given["image"][:, 2:])


@pytest.mark.parametrize("odd", [0, -0.0, np.nan, 0.5, 0.1, -1, 256, 40_000, 2**31, np.inf])
def test_narrowing_keeps_each_bit_and_stride(odd):
    whole = np.arange(4 * 90 * 70, dtype=np.float64).reshape(4, 90, 70) % 7
    whole[2, 41, 33] = odd
    for array in (whole, whole.astype(np.float32).T, whole[1:, 3:, :50].transpose(1, 0, 2)):
        row = voxels.narrowed(array)
        assert (row.dtype == np.uint8) == (repr(odd) == "0")
        assert_alike(voxels.widened(row, array.dtype.str, array.shape, array.strides), array)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_indices_are_those_of_the_mask(share):
    mask = np.random.default_rng(0).random((3, crops.BLOCK_VOXELS + 5)) < share
    mask[1] = False
    wanted, indices = np.flatnonzero(mask), crops.Indices(mask)
    places = np.linspace(0, len(wanted) - 1, min(50, len(wanted))).astype(int)
    assert len(indices) == len(wanted)
    assert [indices[place] for place in places] == list(wanted[places])


@pytest.mark.parametrize("channels", [1, 3])
def test_crop_centres_are_drawn_without_a_list_of_voxels(channels, monkeypatch):
    draws, searched = torch.Generator().manual_seed(channels), []
    image = torch.randn(2, 12, 11, 10, generator=draws)
    label = torch.randint(3, (channels, 12, 11, 10), generator=draws)
    find = crops.Indices.__getitem__
    monkeypatch.setattr(crops.Indices, "__getitem__", lambda *a: searched.append(1) or find(*a))
    by_classes = M.RandCropByLabelClassesd(KEYS, "label", 4, None, 3, 2, "image", 0.1)
    for crop in (balanced_crops(), by_classes):
        compared(Dataset([{"image": image, "label": label}], [crop]))
    assert len(searched) == 2 * 2 * 2


def test_an_image_and_its_label_share_one_grid(folder, monkeypatch):
    made, make = [], torch.affine_grid_generator
    monkeypatch.setattr(torch, "affine_grid_generator", lambda *a: made.append(1) or make(*a))
    compared(Dataset(cases(folder), prepared()), epochs=1)
    assert len(made) == COUNT + 2 * COUNT  # stoker's, and torch's.


def test_monais_own_loader_and_cache(folder):
    """As under `stoker run --fast`. Its loader seeds the transforms when it is built."""

    class Fast(monai.data.DataLoader, stoker.DataLoader):
        pass

    steps, batches = [*prepared(), balanced_crops()], []
    dataset = monai.data.CacheDataset(cases(folder), steps, cache_num=1, progress=False)
    for kind in (monai.data.DataLoader, Fast):
        torch.manual_seed(0)
        loader = kind(dataset, batch_size=2, shuffle=True)
        batches.append([*loader, *loader])
    assert_alike(*batches, ids_in(dataset))
    assert hits(loader) == COUNT - 1


def test_a_dicom_series_is_keyed_by_each_slice(tmp_path, monkeypatch):
    def write_slice(number, seed):
        scan = pydicom.Dataset()
        scan.SOPClassUID, scan.SOPInstanceUID = pydicom.uid.CTImageStorage, f"1.2.{number}"
        scan.InstanceNumber, scan.ImagePositionPatient = number, [0, 0, 2 * number]
        scan.ImageOrientationPatient, scan.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.7, 0.7]
        pixels = np.random.default_rng(seed).integers(999, size=(12, 10), dtype=np.int16)
        scan.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        scan.save_as(tmp_path / f"{number}.dcm", enforce_file_format=True)
        time.sleep(0.02)  # For another timestamp.

    monkeypatch.setattr("stoker.cache.keys.SETTLE_SECONDS", 0)
    for number in range(3):
        write_slice(number, number)
    changes = [lambda: None, lambda: write_slice(1, 9), lambda: write_slice(3, 3), lambda: None]
    dataset = Dataset([tmp_path], [M.LoadImage("PydicomReader"), M.EnsureChannelFirst()])
    assert hits(compared(dataset, len(changes), lambda: changes.pop(0)())) == 1


@pytest.mark.parametrize("seed", range(8))
def test_nonzero_voxels_are_normalized_as_in_monai(seed, monkeypatch):
    draws, written, write = random.Random(seed), [], masks._write
    monkeypatch.setattr(masks, "_write", lambda *a: written.append(1) or write(*a))
    image = torch.randn(2, 9, 12, 7, generator=torch.Generator().manual_seed(seed)).relu()
    image[1, :2] = draws.choice([0, torch.nan, 1])
    step = M.NormalizeIntensity(nonzero=True, channel_wise=seed % 2 == 0)
    steps = [M.Lambda(lambda each: each.clone().transpose(1, 3)), M.RandSpatialCrop(6), step]
    compared(Dataset([draws.choice([image, image.double(), MetaTensor(image)])], steps), epochs=1)
    assert len(written) == 1 + step.channel_wise


def test_another_packages_reader_is_not_known():
    reader = type("Reader", (monai.data.NibabelReader,), {"__module__": "scanner_tools"})
    assert members_of(M.LoadImaged(KEYS)) and not members_of(M.LoadImaged(KEYS, reader()))


def test_whether_metadata_is_tracked_is_part_of_the_key(folder, monkeypatch):
    def stop_tracking():
        monkeypatch.setattr(monai.data.meta_obj, "_TRACK_META", False)

    dataset = Dataset(cases(folder), [M.LoadImaged(KEYS), M.ScaleIntensityd("image")])
    assert hits(compared(dataset, 3, stop_tracking)) == COUNT


def test_a_persistent_datasets_files_are_not_kept_twice(folder, tmp_path):
    steps = [*prepared(), balanced_crops()]
    dataset = monai.data.PersistentDataset(cases(folder), steps, tmp_path)
    list(stoker.DataLoader(dataset, collate_fn=len))
    assert not hits(compared(Dataset(cases(folder), M.LoadImaged(KEYS).__call__), epochs=1))


def test_a_mapped_array_is_not_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.cache.keys.SETTLE_SECONDS", 0)
    np.save(path := tmp_path / "a.npy", np.ones((1, 9, 9, 9), np.float32))
    for mode in ("c", None):
        dataset = Dataset([path], [M.LoadImage(mmap_mode=mode), M.RandSpatialCrop(4)])
        assert hits(compared(dataset)) == (mode is None)


def test_settings_are_read_again_only_after_an_edit(folder, monkeypatch):
    step = M.Compose([M.LoadImaged(KEYS), M.Flipd(KEYS, [0]), M.Spacingd(KEYS, (1, 1, 2))])
    _, flip, spacing = step.transforms
    edits = [
        lambda: setattr(flip.flipper, "spatial_axis", [0]),
        lambda: flip.flipper.spatial_axis.append(1),
        lambda: spacing.spacing_transform.pixdim.fill(3),
        lambda: setattr(flip, "note", 1),
        lambda: monkeypatch.setattr(M.Flip, "backend", []),
    ]
    step(cases(folder)[0])
    for edit in edits:
        before = settings.of(step)
        step(cases(folder)[1])
        assert settings.of(step) is before
        edit()
        assert settings.of(step) is not before
    gone = weakref.ref(step)
    del step
    assert gone() is None


def test_an_edit_of_a_large_mask_is_seen():
    mask = np.ones((1, 20, 20), np.float32)
    dataset = Dataset([torch.ones(1, 20, 20)], [M.MaskIntensity(mask)])
    edits = [lambda: None, lambda: mask[0, 3].fill(0), lambda: None]
    assert hits(compared(dataset, len(edits), lambda: edits.pop(0)())) == 1
