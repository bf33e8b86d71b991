"""nibabel, pydicom, tifffile and scikit-image in the user's own `__getitem__`."""

import gzip
import time

import nibabel as nib
import numpy as np
import pydicom
import pytest
import skimage.transform
import tifffile
from same_batches import assert_same, ran
from torch.utils import data
from toy_data import Calls

import stoker
from stoker.adapters.nibabel import inflating
from stoker.cache.keys import SETTLE_SECONDS
from stoker.fallback import Event
from stoker.patching.pure_calls.ledger import Ledger


def write(folder, seed):
    voxels = np.random.default_rng(seed).integers(-999, 999, (20, 16, 6), np.int16)
    nib.save(nib.Nifti1Image(voxels, np.eye(4)), folder / "a.nii")
    nib.save(nib.Nifti1Image(voxels / 7, np.eye(4), dtype=np.int16), folder / "scaled.nii.gz")
    nib.save(nib.MGHImage(voxels, np.eye(4)), folder / "a.mgz")
    tifffile.imwrite(folder / "a.tif", voxels, photometric="minisblack", compression="zlib")
    tifffile.imwrite(folder / "a.ome.tif", voxels, photometric="minisblack")
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.SOPInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    scan.set_pixel_data(voxels[..., 0].copy(), "MONOCHROME2", 16)
    scan.save_as(folder / "plain.dcm", enforce_file_format=True)
    scan.compress(pydicom.uid.RLELossless)
    scan.save_as(folder / "a.dcm", enforce_file_format=True)
    scan.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    scan.set_pixel_data(voxels, "MONOCHROME2", 16)
    scan.compress(pydicom.uid.RLELossless)
    scan.save_as(folder / "frames.dcm", enforce_file_format=True)


def with_tag_corrected(folder, index):
    scan = pydicom.dcmread(folder / "a.dcm")
    scan.PixelRepresentation = index % 2
    return scan.pixel_array


def from_own_file(folder, index):
    with gzip.open(folder / "scaled.nii.gz") as file:
        return nib.Nifti1Image.from_stream(file).get_fdata()


CACHED = {
    "get_fdata": lambda f, i: nib.load(f / "scaled.nii.gz").get_fdata(dtype=f"f{4 + i % 2 * 4}"),
    "dataobj": lambda f, i: np.asanyarray(nib.load(f / "scaled.nii.gz").dataobj),
    "big-endian": lambda f, i: np.asanyarray(nib.load(f / "a.mgz").dataobj),
    "slices": lambda f, i: nib.load(f / "scaled.nii.gz").dataobj[2:, ..., i],
    "pixel_array": lambda f, i: pydicom.dcmread(f / "a.dcm").pixel_array,
    "several frames": lambda f, i: pydicom.dcmread(f / "frames.dcm").pixel_array,
    "corrected tag": with_tag_corrected,
    "pixel_array of a path": lambda f, i: pydicom.pixels.pixel_array(f / "plain.dcm"),
    "tifffile": lambda f, i: tifffile.imread(f / "a.tif", key=i % 2),
    "resize": lambda f, i: skimage.transform.resize(nib.load(f / "a.nii").get_fdata(), (8, 8, 4)),
    "rescale": lambda f, i: skimage.transform.rescale(nib.load(f / "a.nii").dataobj[..., 0], 1 + i),
}
NOT_CACHED = {
    "mapped": lambda f, i: np.asanyarray(nib.load(f / "a.nii").dataobj),
    "own file": from_own_file,
    "uncompressed": lambda f, i: pydicom.dcmread(f / "plain.dcm").pixel_array,
    "series": lambda f, i: tifffile.imread(f / "a.ome.tif"),
}
READERS = CACHED | NOT_CACHED


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp("scans") for name in READERS}
    for folder in made.values():
        write(folder, 0)
    time.sleep(SETTLE_SECONDS)
    return made


@pytest.mark.parametrize("name", READERS)
def test_a_reader_gives_fresh_copies_of_the_files_content(folders, name, monkeypatch):
    monkeypatch.setattr(Ledger, "pays", lambda *args, **kwargs: True)  # They are very small.
    read, folder = READERS[name], folders[name]

    def sample(index):
        values = read(folder, index)
        values += index
        return values, values.strides

    dataset = Calls(sample, 4)
    dataset.reader = read  # So that the loader can see which libraries it uses.
    loader, reference = (
        kind(dataset, 4, collate_fn=list) for kind in (stoker.DataLoader, data.DataLoader)
    )
    for _ in range(2):
        assert_same(list(loader), list(reference))
    assert (ran(loader)[Event.CACHE_HIT] >= 4) == (name in CACHED)
    write(folder, 1)
    assert_same(list(loader), list(reference))


DAMAGE = {
    "none": lambda plain, packed: packed,
    "cut short": lambda plain, packed: packed[: len(packed) * 9 // 10],
    "wrong checksum": lambda plain, packed: packed[:-8] + bytes(4) + packed[-4:],
    "two members": lambda plain, packed: gzip.compress(plain[:2000]) + gzip.compress(plain[2000:]),
    "padded": lambda plain, packed: packed + bytes(16),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_libdeflate_reads_only_intact_files(name, tmp_path, monkeypatch):
    voxels = np.random.default_rng(0).integers(999, size=(40, 30, 20), dtype=np.int16)
    plain, path = nib.Nifti1Image(voxels, np.eye(4)).to_bytes(), tmp_path / "a.nii.gz"
    path.write_bytes(DAMAGE[name](plain, gzip.compress(plain)))
    monkeypatch.setattr("stoker.cache.keys.SETTLE_SECONDS", 0)
    results, inflate = [], inflating._inflated
    monkeypatch.setattr(
        inflating, "_inflated", lambda *a: results.append(inflate(*a)) or results[-1]
    )

    def sample(index):
        try:
            return np.asanyarray(nib.load(path).dataobj)
        except (EOFError, OSError) as error:
            return repr(error)

    assert_same(list(stoker.DataLoader(Calls(sample, 1), collate_fn=list)), [[sample(0)]])
    assert [each is not None for each in results] == [name == "none"]


def test_the_spot_check_reads_one_slice(tmp_path, monkeypatch):
    write(tmp_path, 0)
    monkeypatch.setattr("stoker.spot_checks.is_due", lambda path: True)
    shapes, layout = [], ((20, 16, 6), np.dtype(np.int16))

    def from_file(shape, *others):
        shapes.append(shape)
        return nib.volumeutils.array_from_file(shape, *others)

    with nib.openers.ImageOpener(tmp_path / "scaled.nii.gz") as file:
        got = inflating.read(from_file, file, *layout, 352, "F")
    assert shapes == [(20, 16, 1)]
    assert np.array_equal(got, nib.load(tmp_path / "scaled.nii.gz").dataobj.get_unscaled())
