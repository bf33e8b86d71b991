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
