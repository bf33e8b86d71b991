"""Planted copies and wrong labels, the scan's speed beside its peers, and large sets."""

import contextlib
import io
import itertools
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from torch.utils.data import TensorDataset

import stoker
from benchmarks.common import copied_photos, photos, report, wanted

RNG = random.Random(0)
#: The photos hold this one twice, once with a colour filter. The scan finds that.
REAL_COPY = "19177263840_6a316ea639.jpg"


def cropped(image):
    left, top, right, bottom = (RNG.uniform(0, 0.15) for _ in range(4))
    return image.crop(
        (
            left * image.width,
            top * image.height,
            (1 - right) * image.width,
            (1 - bottom) * image.height,
        )
    )


def reprocessed(image):
    move = [RNG.uniform(-0.04, 0.04) * image.width for _ in range(2)]
    matrix = (RNG.uniform(0.94, 1.06), 0, move[0], 0, RNG.uniform(0.94, 1.06), move[1])
    moved = image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    return ImageEnhance.Color(moved).enhance(RNG.uniform(0.6, 1.4))


CHANGES = {
    "re-encoded": lambda image: image,
    "resized": lambda image: image.resize([max(32, side // 2) for side in image.size]),
    "mirrored": ImageOps.mirror,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "cropped": cropped,
    "reprocessed": reprocessed,
}


def pairs_in(result):
    groups = [g for f in result.findings if f.kind in ("duplicate", "leakage") for g in f.samples]
    return {pair for group in groups for pair in itertools.combinations(sorted(map(str, group)), 2)}


def copies(name, originals, folder):
    folder.mkdir()
    sorts = {}
    for number, (image, sort) in enumerate(zip(originals, itertools.cycle(CHANGES), strict=False)):
        image.save(first := f"{folder}/{number}_a.png")
        CHANGES[sort](image).save(second := f"{folder}/{number}_b.jpg", quality=75)
        sorts[first, second] = sort
    found = pairs_in(stoker.check(folder))
    for sort in CHANGES:
        hits = [pair in found for pair in sorts if sorts[pair] == sort]
        report(f"{name}: {sort} copies found", 100 * np.mean(hits), at_least=95, unit="%")
    report(
        f"{name}: false pairs in 1,000 images",
        500 * len(found - sorts.keys()) / len(sorts),
        at_most=1,
        unit="",
    )


def page(number):
    image, rng = Image.new("L", (420, 560), 255), random.Random(number)
    draw = ImageDraw.Draw(image)
    draw.rectangle((20, 20, 400, 70), fill=90)
    for line in range(28):
        words = ("".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 9))) for _ in range(10))
        draw.text((24, 90 + 16 * line), " ".join(words), fill=0)
    return image


def speed(times):
    from cleanvision import Imagelab
    from imagededup.methods import PHash

    with copied_photos(times) as folder:
        for number, path in enumerate(sorted(folder.glob("*/*"))):
            cropped(Image.open(path)).rotate(number * 37).resize((500, 375)).save(path, quality=92)
        runs = {
            "stoker": lambda: stoker.check(folder),
            "imagededup": lambda: PHash(verbose=False).find_duplicates(folder, recursive=True),
            "cleanvision": lambda: Imagelab(str(folder)).find_issues(verbose=False),
        }
        speeds = {}
        for name, run in runs.items():
            start = time.perf_counter()
            with (
                contextlib.redirect_stdout(io.StringIO()),
                contextlib.redirect_stderr(io.StringIO()),
            ):
                run()
            speeds[name] = (number + 1) / (time.perf_counter() - start)
    detail = ", ".join(f"{name} {value:,.0f}/s" for name, value in speeds.items())
    report(
        f"Whole scan of {number + 1:,} against the faster peer",
        speeds.pop("stoker") / max(speeds.values()),
        at_least=2,
        detail=detail,
    )


def scale():
    seconds = []
    for count in (60_000, 600_000):
        images = torch.empty(count, 1, 32, 32, dtype=torch.uint8)
        for part in images.split(5000):
            part[:] = 255 * torch.nn.functional.interpolate(
                torch.rand(len(part), 1, 10, 10), 32, mode="bilinear"
            )
        start = time.perf_counter()
        result = stoker.check(TensorDataset(images))
        seconds.append(time.perf_counter() - start)
        assert result.images == count
    report("60,000 small images", seconds[0], at_most=60, unit=" s")
    report("Ten times as many", seconds[1] / seconds[0], at_most=15)
    peak = max(
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    report("Peak memory", peak / 2**20, at_most=4, unit=" GB")


def labels(folder):
    shutil.copytree(photos(), folder)
    paths, classes = (
        sorted(folder.glob("*/*.jpg")),
        sorted(p for p in folder.iterdir() if p.is_dir()),
    )
    flipped = set()
    for path in RNG.sample(paths, len(paths) // 20):
        flipped.add(
            str(path.rename(RNG.choice([c for c in classes if c != path.parent]) / path.name))
        )
    findings = stoker.check(folder, embeddings=True).findings
    flagged = {group[0] for f in findings if f.kind == "label-suspect" for group in f.samples}
    report(
        "Flipped labels found", 100 * len(flagged & flipped) / len(flipped), at_least=85, unit="%"
    )
    report(
        "Flagged labels that were flipped",
        100 * len(flagged & flipped) / (len(flagged) or 1),
        at_least=70,
        unit="%",
    )


def write_coco(folder, count):
    """As dense as COCO: seven annotations an image, each with a polygon of 24 points."""
    rng, images, annotations = np.random.default_rng(0), [], []
    (folder / "images").mkdir(parents=True)
    for number in range(count // 7 + 1):
        pixels = rng.integers(256, size=(9, 12, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((128, 96)).save(folder / "images" / f"{number}.jpg")
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 128, "height": 96})
    for number in range(count):
        numbers = rng.uniform(4, 48, 52).round(2).tolist()
        ids = {"id": number, "image_id": number // 7, "category_id": number % 80}
        rest = {"bbox": numbers[:4], "segmentation": [numbers[4:]], "area": 9.5, "iscrowd": 0}
        annotations.append(json.dumps(ids | rest))
    categories = [{"id": number, "name": f"class {number}"} for number in range(80)]
    head = json.dumps({"images": images, "categories": categories})[:-1]
    (folder / "instances.json").write_text(f'{head}, "annotations": [{", ".join(annotations)}]}}')


def write_text(folder, count):
    """Lines of 10 to 30 words by Zipf's law. A tenth are for validation, with 100 near copies."""
    rng, words = np.random.default_rng(0), np.array([f"w{n}" for n in range(50_000)], object)
    folder.mkdir()
    with open(folder / "train.jsonl", "w") as train, open(folder / "val.jsonl", "w") as val:
        for start in range(0, count, 10_000):
            drawn = words[(len(words) ** rng.random((10_000, 30))).astype(int)].tolist()
            for number, row in enumerate(drawn, start):
                line = '{{"id": {}, "text": "{}", "label": {}}}\n'.format
                text = " ".join(row[: 10 + number % 21])
                (train if number % 10 else val).write(line(number, text, number % 3))
                if number < 1000 and number % 10 == 1:
                    val.write(line(-number, f"{text} again", number % 3))


def cost_of_check(folder):
    """CPU seconds and peak GB of the command with its children, and its result."""
    # A child's peak starts from its parent's size, so a small process stands between.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "u = resource.getrusage(resource.RUSAGE_CHILDREN); print(u[0] + u[1], u[2] / 2**20)"
    )
    saved = folder.with_suffix(".json")
    command = [sys.executable, "-m", "stoker", "check", "--json", saved, folder]
    figures = subprocess.check_output([sys.executable, "-c", launcher, *command])
    return *map(float, figures.split()), stoker.load(saved)


def growth(name, write, count, folder):
    """STOKER_BENCH_SCALE=0.1 runs both sizes at a tenth."""
    count, seconds = int(count * float(os.environ.get("STOKER_BENCH_SCALE", 1))), []
    for size in (count, 10 * count):
        write(own := folder / f"{write.__name__}{size}", size)
        cpu, peak, result = cost_of_check(own)
        shutil.rmtree(own)
        seconds.append(cpu)
        assert max(result.counts.values()) >= size
        found = ", ".join(f"{len(f.samples)} {f.kind}" for f in result.findings) or "no finding"
        limits = (60, 2) if size == count else (None, None)
        report(f"{size:,} {name}: CPU time", cpu, at_most=limits[0], unit=" s", detail=found)
        report(f"{size:,} {name}: peak memory", peak, at_most=limits[1], unit=" GB")
    report(f"Ten times as many {name}", seconds[1] / seconds[0], at_most=12)


def main(folder):
    os.environ["STOKER_CACHE"] = str(folder / "cache")
    if wanted("copies"):
        paths = [path for path in sorted(photos().glob("*/*.jpg")) if path.name != REAL_COPY]
        originals = [Image.open(path).convert("RGB") for path in paths]
        copies("Photos", originals, folder / "large")
        copies("32x32", [image.resize((32, 32)) for image in originals], folder / "small")
        (folder / "pages").mkdir()
        for number in range(500):
            page(number).save(folder / "pages" / f"{number}.png")
        report(
            "False pairs among 500 pages of text",
            len(pairs_in(stoker.check(folder / "pages"))),
            at_most=0,
            unit="",
        )
    for name, part in (
        ("speed on few", lambda: speed(5)),
        ("speed on many", lambda: speed(12)),
        ("scale", scale),
        ("COCO", lambda: growth("COCO annotations", write_coco, 100_000, folder)),
        ("text", lambda: growth("lines of text", write_text, 1_000_000, folder)),
        ("labels", lambda: labels(folder / "flipped")),
    ):
        if wanted(name):
            part()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
