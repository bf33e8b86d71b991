import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageEnhance, ImageOps
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import stoker
from stoker.api.demo_images import write_images
from stoker.integrity.copy_findings import CopyMember, of_groups, softened_if_few
from stoker.integrity.files import classifier


def groups(result, kind):
    found = [group for f in result.findings if f.kind == kind for group in f.samples]
    return sorted(sorted(Path(path).name for path in group) for group in found)


@pytest.fixture
def splits(tmp_path):
    write_images(tmp_path / "all", 24)
    for number, path in enumerate(sorted((tmp_path / "all").glob("*/*"))):
        folder = tmp_path / "data" / ("val" if number % 3 == 0 else "train") / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)
    return tmp_path / "data"


def test_sound_folders_draw_nothing(splits):
    assert stoker.check(splits).findings == []


def test_bad_files_each_get_a_reason(splits):
    folder, good = splits / "train" / "class0", next(splits.glob("val/*/*")).read_bytes()
    (folder / "empty.jpg").touch()
    (folder / "cut.jpg").write_bytes(good[:-3000])
    (folder / "page.jpg").write_text("<!DOCTYPE html><title>404</title>")
    (folder / "gone.jpg").symlink_to("nowhere")
    Image.new("1", (14_000, 14_000)).save(folder / "bomb.png")
    (finding,) = stoker.check(splits).findings
    reasons = {
        Path(g[0]).stem: r for g, r in zip(finding.samples, finding.details["reasons"], strict=True)
    }
    words = {
        "empty": "empty",
        "cut": "cut short",
        "page": "web page",
        "gone": "missing",
        "bomb": "bomb",
    }
    assert reasons.keys() == words.keys() and all(words[name] in reasons[name] for name in words)


def test_odd_but_valid_files_are_not_called_damaged(odd_images):
    with open(odd_images / "MANIFEST.csv") as file:
        invalid = [
            [Path(r["file"]).name] for r in csv.DictReader(file) if r["expected"] == "invalid"
        ]
    result = stoker.check(odd_images)
    assert groups(result, "unreadable") == sorted(invalid) != []
    odd = {group[0] for group in groups(result, "odd-image")}
    assert {"basn0g16.png", "Portrait_6.jpg", "interlaced.gif", "testorig12.jpg"} <= odd


CHANGES = {
    "same": lambda image: image,
    "small": lambda image: image.resize((32, 32), Image.Resampling.LANCZOS),
    "mirrored": ImageOps.mirror,
    "bright": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "cropped": lambda image: image.crop((50, 10, image.width - 20, image.height - 40)),
}


def test_copies_leaks_and_conflicts(splits):
    originals, wanted = sorted(splits.glob("train/*/*")), []
    for (name, change), path in zip(CHANGES.items(), originals, strict=False):
        change(Image.open(path)).save(splits / "val" / path.parent.name / f"{name}.jpg")
        wanted.append([path.name, f"{name}.jpg"])
    shutil.copy(originals[-1], splits / "train" / "class0" / "twin.jpg")
    result = stoker.check(splits)
    assert groups(result, "leakage") == sorted(wanted)
    assert groups(result, "duplicate") == groups(result, "label-conflict")
    assert groups(result, "duplicate") == [[originals[-1].name, "twin.jpg"]]
    recipe = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
    train, val = (datasets.ImageFolder(splits / name, recipe) for name in ("train", "val"))
    assert groups(stoker.check(DataLoader(train, 4, True), val), "leakage") == sorted(wanted)


def test_loose_matches_among_few_images_are_no_error():
    members = [CopyMember("a.png", "train", 3), CopyMember("b.png", "val", 3)]
    (loose,), (close,) = (of_groups([(members, score)], "image") for score in (0.88, 0.97))
    cases = (loose, 20), (loose, 2000), (close, 20)
    assert [softened_if_few(*case).severity for case in cases] == ["warning", "error", "error"]


def test_class_folders_that_shift_the_numbers(splits):
    shutil.rmtree(splits / "val" / "class1")
    assert "lacks class1" in stoker.check(splits).findings[0].evidence
    (splits / "train" / ".ipynb_checkpoints").mkdir()
    assert ".ipynb_checkpoints" in stoker.check(splits).findings[0].evidence


def test_a_second_scan_reads_only_what_changed(image_folder):
    stoker.check(image_folder)
    again = stoker.check(image_folder)
    assert (again.images, again.decoded) == (16, 0)
    assert stoker.check(image_folder, sample=5).images == 5


def write_table(path, rows, style):
    records = [{"path": name, "label": label} for name, label in rows]
    if style == "parquet":
        return pq.write_table(pa.Table.from_pylist(records), path)
    texts = {
        "csv": "path,label\n" + "".join(f"{name},{label}\n" for name, label in rows),
        "bare": "".join(f"{name}\t{label}\n" for name, label in rows),
        "spaces": "".join(f"{name} {label}\n" for name, label in rows),
        "jsonl": "\n".join(map(json.dumps, records)),
        "spreadsheet": "\ufeffOur photos;;\r\n;;\r\nNo;Class;File name\r\n"
        + "".join(
            f'{n};" {str(label).upper() if n > 20 else label}";'
            f"{name.upper().replace('/', chr(92))}\r\n;;\r\n"
            for n, (name, label) in enumerate(rows)
        ),
    }
    path.write_text(texts[style], newline="")


@pytest.mark.parametrize("style", ["csv", "bare", "spaces", "jsonl", "spreadsheet", "parquet"])
def test_tables_as_people_save_them(splits, style):
    paths = sorted(splits.glob("*/*/*"))
    rows = [(str(path.relative_to(splits)), path.parent.name) for path in paths[1:]]
    write_table(table := splits.parent / f"labels.{style}", [*rows, ("gone.jpg", "class0")], style)
    result = stoker.check(splits, labels=table)
    assert [group[0].lower() for group in groups(result, "unreadable")] == ["gone.jpg"]
    assert groups(result, "missed-samples") == [[paths[0].name]]
    assert result.class_counts["val"] == {f"class{n}": 2 for n in range(4)}


def test_an_unclear_label_column_is_not_guessed(splits):
    rows = [f"{path.name},{n % 2},{n % 3}" for n, path in enumerate(splits.glob("*/*/*"))]
    (table := splits / "labels.csv").write_text("\n".join(["file,colour,size", *rows]))
    with pytest.raises(stoker.StokerError, match="--label-column one of: colour, size"):
        stoker.check(labels=table)
    assert len(stoker.check(labels=table, label_column="Size").class_counts["train"]) == 3


@pytest.mark.parametrize("shift", [0, 1])
def test_labels_that_slipped_by_a_row(tmp_path, shift):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=120)
    for number, label in enumerate(labels):
        pixels = rng.integers(120, size=(32, 32, 3)) + 130 * np.eye(3, dtype=int)[label]
        Image.fromarray(pixels.astype("u1")).save(tmp_path / f"{number}.png")
    rows = [
        (f"{number}.png", label) for number, label in enumerate(np.roll(labels, shift).tolist())
    ]
    write_table(tmp_path / "labels.csv", rows, "csv")
    findings = stoker.check(labels=tmp_path / "labels.csv").findings
    assert [(f.kind, f.details["shift"]) for f in findings] == [("label-suspect", 1)] * shift


def check_table(folder, name, text):
    rng = np.random.default_rng(0)
    for number in range(4):
        Image.fromarray(rng.integers(256, size=(32, 32), dtype="u1")).save(folder / f"{number}.png")
    (folder / name).write_text(text, encoding="utf-8")
    return stoker.check(labels=folder / name)


def test_spellings_are_joined_but_letters_keep_their_case(tmp_path):
    rows = ["0.png,A,Café", "1.png,a,cafe\u0301", "2.png,cat,train", "3.png,\uff43at,\uff54rain"]
    result = check_table(tmp_path, "a.csv", "\n".join(["path,label,split", *rows]))
    assert result.class_counts == {"Café": {"A": 1, "a": 1}, "train": {"cat": 2}}


def test_one_object_of_labels_by_path(tmp_path):
    text = json.dumps({f"{number}.png": number % 2 for number in range(4)})
    assert list(check_table(tmp_path, "a.json", text).class_counts.values()) == [{"0": 2, "1": 2}]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "\n", "a.csv is empty"),
        ("a.csv", "path,label,note\n0.png,,x\n1.png,,y", "column label of .* is empty"),
        ("a.csv", "path,split\n0.png,train\n1.png,val", "no column of labels"),
        ("a.csv", 'path,label\n0.png,a\n1.png,"b\n2.png,c\n', "line 3 .* never closed"),
        ("a.csv", "path,label\n0.png,a\n1.png,seal, grey\n2.png,c", "line 3 .* has 3 cells"),
        ("a.jsonl", '# Ours\n{"path": "0.png", "label": 1}', "not valid JSON Lines.* line 1"),
    ],
)
def test_a_faulty_table_gets_its_cause(tmp_path, name, text, cause):
    with pytest.raises(stoker.StokerError, match=cause):
        check_table(tmp_path, name, text)


def test_images_beside_the_splits_are_named_as_not_checked(splits):
    assert stoker.check(splits).skipped == []
    shutil.copytree(splits / "val", splits / "train_extra")
    (splits / "annotations").mkdir()
    assert stoker.check(splits).skipped == ["Images outside the splits: train_extra."]


def test_a_missing_file_is_not_taken_for_its_namesake(splits, monkeypatch):
    monkeypatch.chdir(splits)
    rows = [(str(path), path.parent.name) for path in sorted(Path().glob("*/*/*"))]
    gone = rows[0][0].replace("train", "val")
    write_table(Path("labels.csv"), [*rows, (gone, "class0")], "csv")
    result = stoker.check(labels="labels.csv")
    assert [(f.kind, f.where, f.samples) for f in result.findings] == [
        ("unreadable", "val", [[gone]])
    ]


def test_handwritten_digits_are_not_copies_but_a_copy_among_them_is(tmp_path):
    digits = pytest.importorskip("sklearn.datasets").load_digits().images
    for number, pixels in enumerate(digits):
        Image.fromarray((pixels * 15).astype("u1")).save(tmp_path / f"{number}.png")
    Image.open(tmp_path / "5.png").save(tmp_path / "copy.jpg", quality=95)
    assert groups(stoker.check(tmp_path), "duplicate") == [["5.png", "copy.jpg"]]


def test_the_classifier_doubts_a_wrong_label_when_it_works_in_parts(monkeypatch):
    monkeypatch.setattr(classifier, "MAX_SCORES", 100)
    truth = np.arange(100) % 4
    labels = np.where(np.arange(100) == 9, 3, truth)
    own, best, guessed = classifier.cross_validated(np.eye(4)[truth], labels)
    assert own.argmin() == 9 and best[9] > 0.5 and (guessed == truth).all()
