"""What the diagnosis learns from the adapters, on a saved record with other stacks put in."""

from pathlib import Path

import pytest
import torch
from torch.utils.data import TensorDataset

import stoker
from stoker.adapters import adapter_for
from stoker.diagnosis.run import diagnose
from stoker.patching import pure_calls
from stoker.record.own_code import own_roles
from stoker.report import saved

(RECORD,) = (Path(__file__).parents[1] / "report/saved/records-1").iterdir()
SITE = "/venv/lib/python3.11/site-packages/"
PROMISES = ("stoker.DataLoader caches", "fills the cache", "Give the cache more memory")


def record_of(*calls, source="x = f(path)", libraries=None, engine="torch"):
    """The user's `__getitem__` computes in these calls, each a library's file and function."""
    record = saved.read(RECORD)
    loader = record.loaders[0]
    loader.facts["engine"] = engine
    loader.sources["/job/train.py:6"] = source
    loader.work.frames.extend([SITE + file, 1, name, 1, "", False] for file, name in calls)
    loader.work["stacks"] = [[list(range(len(loader.work.frames))), 1.0, 0.0]]
    loader.work.totals["cpu"] = loader.work.totals.probed_wall
    if libraries is not None:
        loader.work["libraries"] = libraries
    return record


def finding_in(record, kind):
    result = diagnose([record])
    (finding,) = (finding for finding in result["findings"] if finding.kind == kind)
    return finding, " ".join([finding.fix, *result["loaders"][0]["remarks"]])


def promises_cache(record):
    return any(promise in finding_in(record, "slow-decode")[1] for promise in PROMISES)


@pytest.mark.parametrize("engine", ["torch", "stoker"])
@pytest.mark.parametrize(
    ("library", "call"),
    [
        ("torchcodec", ("torchcodec/decoders/_video_decoder.py", "VideoDecoder.get_frame_at")),
        ("decord", ("decord/video_reader.py", "VideoReader.get_batch")),
        ("tifffile", ("tifffile/tifffile.py", "imread")),
        ("soundfile", ("soundfile.py", "read")),
        ("imageio", ("imageio/v3.py", "imread")),
        ("PIL", ("PIL/ImageFile.py", "ImageFile.load")),
        ("PIL", ("PIL/Image.py", "open")),
        ("PIL", ("PIL/Image.py", "Image.convert")),
    ],
)
def test_the_cache_is_promised_only_where_the_adapter_caches(library, call, engine):
    assert promises_cache(record_of(call, engine=engine)) == adapter_for(library).caches


def test_a_decoder_that_is_not_cached_is_named():
    finding, _ = finding_in(record_of(("torchcodec/_core/ops.py", "get_frame")), "slow-decode")
    assert "doesn't cache this call of torchcodec" in finding.fix


def test_only_the_calls_that_a_library_has_cached_are_promised():
    assert not promises_cache(record_of(("torchvision/io/video.py", "read_video")))
    assert promises_cache(record_of(("torchvision/io/image.py", "read_image")))
    assert promises_cache(record_of(source="cv2.VideoCapture(path)", libraries=["cv2"]))
    assert promises_cache(record_of(source="cv2.imread(path)", libraries=["cv2"]))


def test_a_cached_call_covers_the_decoder_that_it_uses():
    calls = ("librosa/core/audio.py", "load"), ("audioread/ffdec.py", "FFmpegAudioFile.read_data")
    assert promises_cache(record_of(*calls))


def test_a_native_decoder_counts_only_if_its_library_was_imported():
    assert finding_in(record_of(source="imread(path)", libraries=[]), "slow-dataset-code")
    assert finding_in(record_of(source="imread(path)"), "slow-decode")  # From an older stoker.


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (("pandas/core/indexing.py", "_LocationIndexer.__getitem__"), "out of the DataFrame"),
        (("h5py/_hl/files.py", "File.__init__"), "Open the file once"),
        (("zipfile/__init__.py", "ZipFile.__init__"), "Open the archive once"),
    ],
)
def test_advice_for_slow_code_is_the_librarys(call, advice):
    assert advice in finding_in(record_of(call), "slow-dataset-code")[0].fix


@pytest.mark.parametrize("libraries", [["cv2"], []])
def test_opencv_is_blamed_for_threads_only_if_it_was_imported(libraries):
    record = record_of(libraries=libraries)
    work = record.loaders[0].work
    work["native_threads"] = 4
    work.totals.update(cpu=0.3, queued=0.3, helper_cpu=0.3)
    assert ("cv2." in finding_in(record, "cpu-contention")[0].fix) == bool(libraries)


@pytest.mark.parametrize(("library", "fused"), [("torchvision", True), ("kornia", False)])
def test_fusing_is_promised_only_where_the_adapter_fuses(library, fused):
    record = record_of((f"{library}/transforms/transforms.py", "GaussianBlur.forward"))
    record.loaders[0].work.frames[-1][4] = "GaussianBlur"
    assert ("fuses" in finding_in(record, "slow-transform")[0].fix) == fused


def test_stokers_cached_decoders_are_known_by_their_mark_wherever_they_were():
    assert own_roles([pure_calls.__file__, stoker.__file__]) == {pure_calls.__file__: "cache"}
    record = record_of(("stoker/anywhere.py", "serve"), engine="stoker")
    record.loaders[0]["own_roles"] = {SITE + "stoker/anywhere.py": "decode"}
    assert promises_cache(record)


def test_stokers_kernels_are_named_in_a_live_profile():
    pytest.importorskip("torch_geometric")  # It wraps torch.index_select.
    loader = stoker.DataLoader(TensorDataset(torch.zeros(4096, 4096)), 512, shuffle=True)
    with stoker.profile(quiet=True) as result:
        for _ in range(20):
            list(loader)
    assert "stoker's kernels" in [stage.name for stage in result.loaders[0].stages]


def test_the_transforms_that_are_promised_are_those_with_a_translator():
    from stoker.adapters.torchvision import profiling, translators

    assert {*profiling.FUSED.split(), "Compose", "RandomApply"} == set(translators.TRANSLATORS)


def test_a_column_is_not_blamed_for_the_images_that_are_decoded_beside_it():
    record = record_of(
        ("datasets/formatting/formatting.py", "PythonFormatter.format_batch"),
        ("PIL/ImageFile.py", "ImageFile.load"),
    )
    record.loaders[0].work.frames[-2].append("'boxes' (nested lists)")
    assert "with_format" not in finding_in(record, "slow-decode")[0].fix
    record.loaders[0].work.stacks[0][0].pop()
    assert "with_format" in finding_in(record, "slow-dataset-code")[0].fix
