"""Plain OpenCV code: stoker's kernels give its bytes, and leave it the calls that they can't do."""

import ctypes
import functools
import itertools
import mmap
import zlib

import cv2
import numpy as np
import pytest
import torch
from same_batches import assert_same, ran
from torch.utils import data
from toy_data import Calls

import stoker
from stoker import spot_checks
from stoker.adapters.cv2 import arguments, colours, geometry
from stoker.adapters.cv2.arguments import noise
from stoker.adapters.cv2.kernels import compiler, linear, pixels
from stoker.fallback import Event
from stoker.patching.copying import contiguous, copy_into

pytestmark = pytest.mark.skipif("avx2" not in compiler.features(), reason="needs AVX2")
needs_avx512 = pytest.mark.skipif(not pixels.has_table_instructions(), reason="needs AVX-512")


@pytest.fixture(autouse=True)
def one_thread():
    before = cv2.getNumThreads()
    cv2.setNumThreads(0)
    yield
    cv2.setNumThreads(before)


@pytest.fixture
def any_size(monkeypatch):
    """The kernels take the calls that they would leave to OpenCV only for speed."""
    monkeypatch.setattr(arguments, "LEAST_BYTES", 0)
    monkeypatch.setattr(geometry, "_LEAST_COVERED", 0)


def compared(function, count, **options):
    """What ran, once the samples have been found to be those of the plain function."""
    loader = stoker.DataLoader(Calls(function, count), batch_size=None, collate_fn=list, **options)
    assert_same(list(loader), [list(function(index)) for index in range(count)])
    return ran(loader)


def random_view(random, height, width, *channels, dtype=np.uint8):
    image = random.integers(0, 256, (height + 3, width + 5, *channels)).astype(dtype)
    image = image[2:-1, 1:-4] if random.random() < 0.5 else image[:height, :width].copy()
    return image[:: random.choice([1, 1, -1]), :: random.choice([1, 1, 1, -1])]


def resized(index):
    random = np.random.default_rng(index)
    channels = [(), (1,), (3,), (3,), (4,)][index % 5]
    width, height = map(int, random.integers(96, 150, 2))
    most = 4 if channels > (1,) else 2
    across = [1, 2, most * width, *random.integers(3, most * width, 4)][index % 7]
    image = random_view(random, random.choice([1, 2, 77, 401]), across, *channels)
    return [cv2.resize(image, (width, height))]


def test_linear_resizing_gives_opencvs_bytes(any_size):
    assert compared(resized, 105)[Event.FUSED_CALL] == 105


def test_the_kernels_for_processors_without_avx512_give_the_same(any_size, monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    narrow = frozenset(name for name in compiler.features() if name in ("avx", "avx2", "fma"))
    for module in (compiler, pixels):
        monkeypatch.setattr(module, "features", lambda: narrow)
    monkeypatch.setattr(geometry, "compiled", functools.cache(compiler.compiled.__wrapped__))
    monkeypatch.setattr(colours, "compiled", geometry.compiled)
    assert compared(resized, 35)[Event.FUSED_CALL] == 35
    assert compared(looked_up, 8)[Event.FUSED_CALL] == 4  # OpenCV keeps those with one table.


@needs_avx512
def test_masks_are_resized_exactly(any_size):
    def sample(index):
        random = np.random.default_rng(index)
        width, height = map(int, random.integers(96, 150, 2))
        across = [1, 2 * width, *random.integers(2, 2 * width, 3)][index % 5]
        dtype = [np.uint8, np.int32, np.float32][index % 3]
        mask = random_view(random, random.choice([1, 50, 333]), across, dtype=dtype)
        return [cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST)]

    assert compared(sample, 60)[Event.FUSED_CALL] == 60


def test_turning_warps_give_opencvs_bytes(any_size):
    def sample(index):
        random = np.random.default_rng(index)
        image = random_view(random, *random.integers(100, 130, 2), 3)
        matrix = cv2.getRotationMatrix2D((50, 60), random.uniform(1, 89), random.uniform(0.4, 2))
        if index % 3 == 0:  # Many places then lie halfway between two levels.
            matrix = np.array([[random.choice([1, 2.5, 5]), 0.1, 7], [0, 1, -3]], np.float32)
        colour = [0, 77, (114,) * 3, [3.0, 200.0, 9.0]][index % 4]
        return [cv2.warpAffine(image, matrix, (100 + index, 110), borderValue=colour)]

    tally = compared(sample, 60)
    if not tally[Event.FUSED_CALL] and "other values" in geometry.WARP._obstacle:
        pytest.skip("this build of OpenCV warps in another way")
    assert tally[Event.FUSED_CALL] == 60


@needs_avx512
def test_every_colour_goes_to_hsv_and_back_as_in_opencv():
    green, blue = np.indices((256, 256), np.uint8)

    def sample(red):
        image = np.dstack([np.full_like(green, red), green, blue])
        codes = cv2.COLOR_RGB2HSV, cv2.COLOR_HSV2BGR
        return [zlib.crc32(cv2.cvtColor(image, code)) for code in codes]

    assert compared(sample, 256)[Event.FUSED_CALL] == 512


@needs_avx512
def test_hsv_at_any_width_and_in_place():
    def sample(index):
        random = np.random.default_rng(index)
        image = random_view(random, 130, 128 + 13 * index, 3)
        hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
        back = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
        assert cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR, dst=hsv) is hsv
        return hsv, back

    assert compared(sample, 12)[Event.FUSED_CALL] == 36


def looked_up(index):
    random = np.random.default_rng(index)
    channels, shape = [((3,), (1, 256, 3)), ((4,), (256, 1, 4)), ((3,), (256,)), ((), (256,))][
        index % 4
    ]
    image = random_view(random, 99, 100 + index, *channels)
    return [cv2.LUT(image, random.integers(0, 256, shape, np.uint8))]


@needs_avx512
def test_tables_give_opencvs_bytes(any_size):
    assert compared(looked_up, 16)[Event.FUSED_CALL] == 16


def test_wide_median_filters_give_opencvs_bytes():
    def sample(index):
        random = np.random.default_rng(index)
        image = random_view(random, 75, 129 + index, *[(), (1,), (3,)][index % 3])
        return [cv2.medianBlur(image, [7, 7, 9, 15][index % 4])]

    assert compared(sample, 12)[Event.FUSED_CALL] == 12


@pytest.mark.skipif(not hasattr(mmap, "PROT_READ"), reason="needs mprotect")
def test_no_kernel_reads_outside_its_image(any_size):
    size = 32 * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for edge in (pages, pages[-mmap.PAGESIZE :]):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(edge.ctypes.data), mmap.PAGESIZE, 0)
    memory = pages[mmap.PAGESIZE : -mmap.PAGESIZE]
    memory[:] = noise(size)
    memory.flags.writeable = False
    shapes = itertools.product((1, 2, 67), (1, 5, 131), (1, 3, 4))
    for shape, at_end, down in itertools.product(shapes, (True, False), (1, -1)):
        count = np.prod(shape)
        image = (memory[-count:] if at_end else memory[:count]).reshape(shape)[::down]
        assert_same(geometry._resize(image, (71, 33))(), cv2.resize(image.copy(), (71, 33)))
        if shape[2] == 1 and pixels.has_table_instructions():
            got = geometry._resize(image[..., 0], (71, 33), interpolation=cv2.INTER_NEAREST)()
            assert_same(got, cv2.resize(image.copy(), (71, 33), interpolation=cv2.INTER_NEAREST))


def test_calls_that_opencv_does_sooner_are_left_to_it():
    small, image, photo = noise(32, 32, 3), noise(200, 200, 3), np.zeros((1200, 1600, 3), np.uint8)
    moved = cv2.getRotationMatrix2D((100, 100), 20, 1) + np.array([[0, 0, 150], [0, 0, 0]])

    def sample(index):
        return (
            cv2.resize(small, (96, 96)),
            cv2.resize(small, (48, 48), interpolation=cv2.INTER_CUBIC),
            cv2.cvtColor(noise(400, 60, 3), cv2.COLOR_HSV2RGB),
            cv2.warpAffine(image, cv2.getRotationMatrix2D((100, 100), 20, 0.5), (200, 200)),
            cv2.warpAffine(image, moved, (200, 200)),
            cv2.warpAffine(photo, cv2.getRotationMatrix2D((800, 600), 20, 1), (1600, 1200)),
        )

    tally = compared(sample, 2)
    assert not (tally[Event.FUSED_CALL] or tally[Event.CACHE_HIT] or tally.reasons)


def test_large_images_are_left_to_opencvs_threads():
    image = noise(300, 300, 3)
    cv2.setNumThreads(2)
    tally = compared(lambda _: [cv2.resize(image, (400, 400))], 2)
    assert tally.reasons == {"OpenCV's own threads are quicker for large images": 2}


@pytest.mark.parametrize(
    "replacement", [geometry.RESIZE, geometry.WARP, colours.LOOK_UP], ids=lambda each: each.path
)
def test_each_example_reaches_its_kernel(replacement):
    for args, kwargs in replacement._examples():
        is_nearest = kwargs.get("interpolation") == cv2.INTER_NEAREST
        assert replacement._work(args, kwargs) or (
            is_nearest and not pixels.has_table_instructions()
        )


def test_other_calls_and_errors_are_opencvs():
    image = noise(120, 130, 3)

    def sample(index):
        with pytest.raises(cv2.error):
            cv2.resize(image, (0, 100))
        with pytest.raises(cv2.error):
            cv2.resize(None, (100, 100))
        with pytest.raises(cv2.error):
            cv2.resize(image)
        target = np.zeros((100, 100, 3), np.uint8)
        cv2.resize(image, (100, 100), target)
        return (
            target,
            cv2.resize(image, None, fx=1.5, fy=1.2),
            cv2.resize(image.astype(np.float32), (100, 100)),
            cv2.resize(image, (20, 20)),
            cv2.cvtColor(image, cv2.COLOR_BGR2RGB),
            cv2.LUT(image, np.arange(256, dtype=np.float32)),
        )

    assert not compared(sample, 2)[Event.FUSED_CALL]


def test_a_slow_resize_of_a_whole_image_is_cached():
    image = noise(500, 600, 3)
    tally = compared(lambda _: [cv2.resize(image, (99, 77), interpolation=cv2.INTER_AREA)], 4)
    assert tally[Event.CACHE_HIT] == 3


def test_a_version_with_other_values_keeps_its_own_code(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(geometry.RESIZE, "_obstacle", None)
    monkeypatch.setattr(linear, "_ONE", 2047)
    monkeypatch.setattr(geometry, "compiled", functools.cache(compiler.compiled.__wrapped__))
    loader = stoker.DataLoader(Calls(resized, 2))
    assert_same(list(loader), list(data.DataLoader(loader.dataset)))
    assert "cv2.resize runs as written: this version gives" in " ".join(loader.explain().split())


def test_a_difference_while_running_turns_the_kernel_off(any_size, monkeypatch):
    compared(resized, 1)
    monkeypatch.setenv("STOKER_STRICT", "0")
    monkeypatch.setattr(spot_checks, "_turned_off", {})
    monkeypatch.setattr(geometry, "_resized", lambda *_: np.zeros(1))
    spot_checks.try_again("cv2.resize")
    with pytest.warns(UserWarning, match="code for cv2.resize"):
        tally = compared(resized, 3)
    assert not tally[Event.FUSED_CALL]


def test_imread_with_a_target_still_fills_it(image_folder):
    path = str(image_folder / "class2" / "small.png")

    def sample(index):
        target = np.zeros((70, 90, 3), np.uint8)
        cv2.imread(path, target, cv2.IMREAD_COLOR)
        return [target]

    assert not compared(sample, 3)[Event.CACHE_HIT]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,), (5,)])
def test_copies_of_turned_and_mirrored_images(dtype, channels):
    whole = noise(101, 97, *channels).astype(dtype)
    for image, turn, down, across, order in itertools.product(
        (whole, whole[3:, 2:-1], whole[::2]), (0, 1), (1, -1), (1, -1), (1, -1)
    ):
        view = image.swapaxes(0, turn)[::down, ::across][..., ::order]
        assert_same(contiguous(view), np.ascontiguousarray(view))
        assert contiguous(view).flags.c_contiguous
        planes = np.moveaxis(view, -1, 0)
        assert_same(copy_into(np.empty(planes.shape, dtype), planes), planes)


@pytest.mark.parametrize("collate_fn", [None, torch.stack])
def test_images_with_their_channels_moved_first_are_stacked_as_in_torch(collate_fn):
    images = torch.rand(5, 120, 130, 3)
    dataset = Calls(lambda index: images[index].permute(2, 0, 1), 5)
    got, wanted = (
        list(kind(dataset, 3, collate_fn=collate_fn))
        for kind in (stoker.DataLoader, data.DataLoader)
    )
    assert_same(got, wanted)


@pytest.mark.parametrize("switch", [cv2.setUseOptimized, cv2.ipp.setUseIPP])
def test_opencvs_switches_count_after_its_first_calls(switch):
    image, matrix = noise(400, 410, 3), cv2.getRotationMatrix2D((200, 200), 17.3, 1.1)

    def sample(index):
        return [
            cv2.resize(image, (700, 690), interpolation=cv2.INTER_CUBIC),
            cv2.resize(image, (333, 222)),
            cv2.warpAffine(image, matrix, (400, 400)),
            cv2.cvtColor(image, cv2.COLOR_HSV2RGB),
        ]

    loaders = []  # They keep their entries in the cache.
    try:
        for is_on in (True, False, True):
            switch(is_on)
            loaders.append(stoker.DataLoader(Calls(sample, 4), batch_size=None, collate_fn=list))
            assert_same(list(loaders[-1]), [sample(index) for index in range(4)])
    finally:
        switch(True)
    assert ran(loaders[0])[Event.FUSED_CALL] and ran(loaders[1])[Event.CACHE_HIT]
