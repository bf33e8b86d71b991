"""The pages, in a real browser."""

import shutil
from pathlib import Path

import pytest
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from toy_data import Calls, slowly

import stoker
from stoker.record.files import name_of

HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J$'\".jpg"
FIXTURES = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import Error, sync_playwright

    with sync_playwright() as playwright:
        try:
            yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
        except Error:
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")


def opened(browser, result, path):
    result.save(path)
    page, problems = browser.new_page(viewport={"width": 380, "height": 800}), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
    page.goto(path.as_uri())
    page.emulate_media(color_scheme="dark")
    assert page.locator(".chart .main-svg").count() >= page.locator(".chart").count() > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert not problems and path.stat().st_size < 10e6
    return page


def test_run(browser, tmp_path):
    with stoker.profile(quiet=True) as result:
        list(stoker.watch(map(slowly(0.02), range(20)), HOSTILE + "</script>"))
    page = opened(browser, result, tmp_path / "a.html")
    assert "time.sleep(seconds)" in page.inner_text("main") and "<img src=x" in page.inner_text(
        "main"
    )


def test_bench_and_formats(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.storage.comparing.READ_SECONDS", 0.01)
    for result in (
        stoker.bench(Calls(int, 999), [0, 1], 4),
        stoker.compare_formats(Calls(int), tmp_path),
    ):
        assert opened(browser, result, tmp_path / "a.html").locator(".chosen").count() == 1


def test_check(browser, tmp_path, image_folder):
    shutil.copytree(image_folder, tmp_path / "data")
    Image.open(image_folder / "class1" / "00001.jpg").save(tmp_path / "data" / "class1" / HOSTILE)
    recipe = transforms.Compose([transforms.RandomResizedCrop(32), transforms.ToTensor()])
    result = stoker.check(DataLoader(datasets.ImageFolder(tmp_path / "data", recipe), 4, True))
    page = opened(browser, result, tmp_path / "a.html")
    assert (
        page.locator(".finding img").count() >= 2 and page.locator("main > .pictures").count() == 5
    )
    assert "<img src=x" in page.inner_text("main") and "\x1b" not in result.summary()


def test_what_the_first_release_saved_still_opens():
    result = stoker.load(FIXTURES / "run-1.json")
    assert result.loaders[0].batches == 12 and "slow-read" in result.summary()
    for format in ("npy", "hdf5", "parquet", "tar"):
        packed = stoker.PackedDataset(FIXTURES / f"pack-1-{format}")
        assert [(x.tolist(), name) for x, name in packed] == [
            ([n] * n, f"row {n}") for n in range(3)
        ]


def test_what_the_first_release_recorded_still_opens():
    result = stoker.load(FIXTURES / "records-1")
    assert len(result.data_times) == 12 and result.findings[0].kind == "slow-read"


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "a.json").open("wb") as file:
        file.write(b"{")
        file.truncate(3 * 10**9)
    with pytest.raises(stoker.StokerError, match=r"up to 2\.0 GB"):
        stoker.load(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("text", "message"), [('{"schema": 99}', "newer"), ('{"sch', "damaged"), ("PK", "no JSON")]
)
def test_a_result_that_cannot_be_opened(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(stoker.StokerError, match=message):
        stoker.load(tmp_path / "a.json")


def test_a_folder_that_was_used_twice_gives_the_latest_run(tmp_path):
    (record,) = (FIXTURES / "records-1").iterdir()
    for launch, rank in ((10, 0), (11, 1), (20, 0), (21, 1)):
        shutil.copy(record, tmp_path / name_of(str(launch), launch, rank))
    assert len(stoker.load(tmp_path).processes) == 2
