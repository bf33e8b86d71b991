import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import annotated_sets as sets
import numpy as np
import pytest
from annotated_sets import append, save
from PIL import Image

import stoker
from stoker.integrity.annotations import pictures

#: How each is written, and its numbers of images, boxes and masks.
SOUND = {
    "ultralytics": (sets.ultralytics, 18, 48, 0),
    "segments": (partial(sets.ultralytics, task="segment"), 18, 48, 0),
    "rotated": (partial(sets.ultralytics, task="obb"), 18, 48, 0),
    "poses": (partial(sets.ultralytics, task="pose", kpt_shape=[2, 3]), 18, 48, 0),
    "no yaml": (sets.bare_yolo, 18, 48, 0),
    "roboflow": (sets.roboflow, 30, 81, 0),
    "kaggle": (sets.kaggle, 18, 48, 0),
    "cvat": (sets.cvat_yolo, 18, 48, 0),
    "lists": (sets.listed_yolo, 18, 48, 0),
    "coco": (sets.coco, 18, 48, 0),
    "coco beside": (
        partial(sets.coco, images="{split}/{number}.jpg", file="{split}/_annotations.coco.json"),
        *(18, 48, 0),
    ),
    "coco in one": (partial(sets.coco, images="images/{name}.jpg", file="{split}.json"), 18, 48, 0),
    "voc": (sets.voc, 18, 48, 18),
    "xml beside": (sets.beside_xml, 18, 48, 0),
    "cityscapes": (sets.cityscapes, 18, 0, 54),
    **{
        mask: (partial(sets.masks, image=image, mask=mask, paint=paint), 18, 0, 18)
        for image, mask, paint in [
            ("images/{split}/{number}.jpg", "masks/{split}/{number}.png", None),
            ("{split}/images/{number}.jpg", "{split}/labels/{number}.png", sets.coloured),
            ("{split}/{number}.jpg", "{split}_masks/{number}_mask.gif", sets.binary),
            ("{split}/{number}.tif", "{split}/{number}_mask.tif", sets.binary),
            ("{split}/{number}.png", "{split}annot/{number}.png", None),
            ("{split}/imgs/img_{number}.png", "{split}/gt/gt_{number}.png", lambda m: m > 0),
            ("{split}/images/{number}_scan.tif", "{split}/1st_manual/{number}_manual1.gif", None),
            ("{split}/{name}/images/{name}.png", "{split}/{name}/masks/f3a.png", sets.binary),
        ]
    },
}


@pytest.fixture(autouse=True)
def few_examples(monkeypatch):
    monkeypatch.setattr(pictures, "EXAMPLES", 2)


def raised(result):
    """Each error's and warning's kind, words, and the names of its files."""
    return [
        (f.kind, f.evidence, [Path(group[0]).name for group in f.samples])
        for f in result.findings
        if f.severity != "note"
    ]


def only(root, kind, words, names=None):
    ((found, evidence, named),) = raised(result := stoker.check(root))
    assert found == kind and words in evidence and (names is None or named == names)
    return result


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_set_is_read_whole(tmp_path, name):
    write, images, boxes, masks = SOUND[name]
    write(tmp_path)
    result = stoker.check(tmp_path)
    assert result.findings == []
    counts = result.counts
    assert (result.images, counts.get("box", 0), counts.get("mask", 0)) == (images, boxes, masks)
    assert result.examples and "Checked:" in result.summary()


@pytest.mark.parametrize("name", ["roboflow", "coco in one"])
def test_a_copy_across_splits_is_a_leak(tmp_path, name):
    SOUND[name][0](tmp_path)
    by_scene = {}
    for scene in (s for s in sets.scenes() if s.number == 1):
        by_scene[scene.split] = min(
            (p for p in tmp_path.rglob("*.*") if p.suffix.lower() in (".jpg", ".png", ".tif")),
            key=lambda p, s=scene: np.abs(np.int16(Image.open(p).convert("RGB")) - s.image).sum(),
        )
    shutil.copy(by_scene["train"], by_scene["val"])
    assert {kind for kind, _, _ in raised(stoker.check(tmp_path))} == {"leakage"}


def test_wrong_yolo_rows(tmp_path):
    rows = {
        "3 0.5 0.5 0.1 0.1": "not in the list of classes",
        "0 0.5 0.5 0 0.1": "an empty box",
        "0 nan 0.5 0.1 0.1": "an empty box",
        "0 1.4 0.5 0.1 0.1": "mostly outside",
        "0 0.9 0.5 0.4 0.1": "reaches outside",
        "0 0.5 0.5 0.1": "malformed",
        "0 0,5 0,5 0,1 0,1": "malformed",
    }
    sets.ultralytics(tmp_path, test="test/images")
    for number, row in enumerate(rows):
        append(tmp_path / f"labels/train/{number}.txt", f"\n{row}")
    found = raised(result := stoker.check(tmp_path))
    said = {name: words for kind, words, names in found for name in names if kind == "bad-targets"}
    assert len(found) == 5 and len(said) == len(rows)
    assert all(words in said[f"{number}.jpg"] for number, words in enumerate(rows.values()))
    assert str(tmp_path / "images/train/2.jpg") in result.thumbnails
    result.save(tmp_path / "page.html")
    assert result.examples[0][0] in (tmp_path / "page.html").read_text()


def test_yolo_rows_in_pixels(tmp_path):
    sets.ultralytics(tmp_path)
    for scene in (scene for scene in sets.scenes() if scene.split == "val"):
        text = "\n".join(" ".join(map(str, each)) for each in scene.objects)
        save(tmp_path / f"labels/val/{scene.number}.txt", text)
    assert only(tmp_path, "bad-targets", "fit x1, y1, x2, y2 in pixels").findings[0].where == "val"


def test_backgrounds_are_a_note_and_lost_labels_a_warning(tmp_path):
    sets.ultralytics(tmp_path)
    (tmp_path / "labels/train/11.txt").unlink()
    (note,) = stoker.check(tmp_path / "data.yaml").findings
    assert (note.severity, Path(note.samples[0][0]).name) == ("note", "11.jpg")
    (tmp_path / "images/val/3.jpg").unlink()
    only(tmp_path, "target-mismatch", "with no image", ["3.txt"])
    shutil.rmtree(tmp_path / "labels/val")
    only(tmp_path, "target-mismatch", "5 images with no annotation")


def test_faults_in_a_data_yaml(tmp_path):
    sets.ultralytics(tmp_path, val="images/train")
    assert [kind for kind, _, _ in raised(stoker.check(tmp_path))] == ["leakage"]
    sets.ultralytics(tmp_path, nc=4)
    only(tmp_path, "class-mismatch", "nc is 4")
    sets.ultralytics(tmp_path, val="images/valid")
    only(tmp_path, "missed-samples", "images/valid")
    save(tmp_path / "data.yaml", "train: [images")
    only(tmp_path, "unreadable", "not valid YAML")
    with pytest.raises(stoker.StokerError, match="not valid YAML"):
        stoker.check(tmp_path / "data.yaml")


def test_a_data_yaml_that_lies_elsewhere(tmp_path, monkeypatch):
    sets.ultralytics(tmp_path / "datasets" / "ours")
    (tmp_path / "project").mkdir()
    shutil.move(tmp_path / "datasets/ours/data.yaml", tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    result = stoker.check("data.yaml")
    assert (result.findings, result.images, result.counts["box"]) == ([], 18, 48)


def as_corners(whole):
    for each in whole["annotations"]:
        each["bbox"][2:] = np.add(each["bbox"][:2], each["bbox"][2:]).tolist()


def renumbered(whole):
    whole["categories"][0]["id"], whole["categories"][1]["id"] = 3, 1


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (as_corners, "bad-targets", "another convention"),
        (renumbered, "class-mismatch", "Class cat is 3 here"),
        (lambda whole: whole["annotations"][4].update(category_id=2), "bad-targets", "id is 2"),
        (lambda whole: whole["annotations"][4].update(id=0), "bad-targets", "used twice"),
        (lambda whole: whole["annotations"][4].update(bbox=[1, 2]), "bad-targets", "four numbers"),
        (lambda whole: whole["annotations"][4].update(image_id=99), "target-mismatch", "id 99"),
        (lambda whole: whole["images"][1].update(width=192), "target-mismatch", "says 192x64"),
        (lambda whole: whole["images"].pop(), "target-mismatch", "no annotation"),
    ],
)
def test_a_wrong_coco_file(tmp_path, change, kind, words):
    sets.coco(tmp_path)
    file = tmp_path / "annotations/instances_val2017.json"
    change(whole := json.loads(file.read_text()))
    save(file, json.dumps(whole))
    only(tmp_path, kind, words)


def test_coco_files_without_their_images(tmp_path):
    sets.coco(tmp_path)
    (tmp_path / "val2017/2.jpg").unlink()
    result = only(tmp_path / "annotations/instances_val2017.json", "unreadable", "missing")
    assert (result.bad_files, result.images) == ([str(tmp_path / "val2017/2.jpg")], 6)
    assert "segmentation" in result.unexamined[0]
    shutil.rmtree(tmp_path / "train2017")
    sets.coco(tmp_path, images="{split}2017/{name}.jpg")
    shutil.rmtree(tmp_path / "val2017")
    result = stoker.check(tmp_path)
    assert (result.findings, result.images, result.counts["box"]) == ([], 12, 48)
    assert "instances_val2017.json, as none" in result.skipped[0]
    save(tmp_path / "annotations/instances_val2017.json", '{"images": [{"id"')
    only(tmp_path, "unreadable", "JSON is not valid")


@pytest.mark.parametrize(
    ("file", "old", "new", "kind", "words"),
    [
        ("Annotations/t002.xml", "<name>cat", "<name>Cat", "bad-targets", "elsewhere cat"),
        ("Annotations/t002.xml", "<width>96", "<width>0", "target-mismatch", "says 0x64"),
        ("Annotations/t002.xml", "</annotation>", "", "unreadable", "XML is not valid"),
        ("Annotations/t002.xml", None, None, "target-mismatch", "no annotation"),
        ("SegmentationClass/t001.png", None, None, "target-mismatch", "no mask"),
        ("ImageSets/Main/val.txt", "v001", "v001\nt001", "leakage", "more than one split"),
        ("ImageSets/Main/val.txt", "v001", "v001\nv077", "unreadable", "missing"),
    ],
)
def test_a_wrong_voc_set(tmp_path, file, old, new, kind, words):
    sets.voc(tmp_path)
    path = tmp_path / "VOCdevkit/VOC2012" / file
    save(path, path.read_text().replace(old, new)) if old else path.unlink()
    only(tmp_path, kind, words)


def smoothed(image):
    return image.resize((192, 128), Image.Resampling.NEAREST).resize(
        (96, 64), Image.Resampling.BILINEAR
    )


@pytest.mark.parametrize(
    ("paint", "change", "kind", "words"),
    [
        (None, lambda mask: mask.resize((48, 32), 0), "target-mismatch", "mask is 48x32"),
        (None, lambda mask: mask.point(lambda v: v * (40 if v == 3 else 1)), "bad-targets", "120"),
        (None, lambda mask: mask.convert("RGB"), "bad-targets", "has colours"),
        (sets.binary, lambda mask: mask.point(bool), "bad-targets", "has 0 and 1"),
        (sets.binary, smoothed, "bad-targets", "interpolation"),
        (sets.coloured, smoothed, "bad-targets", "interpolation"),
    ],
)
def test_a_wrong_mask(tmp_path, paint, change, kind, words):
    sets.masks(tmp_path, paint=paint)
    save(path := tmp_path / "masks/train/2.png", change(Image.open(path)))
    assert str(path) in only(tmp_path, kind, words, ["2.png"]).thumbnails


def test_class_numbers_that_were_all_interpolated(tmp_path):
    sets.masks(
        tmp_path,
        paint=lambda mask: smoothed(Image.fromarray(np.array([0, 4, 2, 6], np.uint8)[mask])),
    )
    only(tmp_path, "bad-targets", "interpolation")


def test_jpeg_masks_are_a_note_only_in_black_and_white(tmp_path):
    for name, paint in (("note", sets.binary), ("warning", sets.coloured)):
        sets.masks(tmp_path / name, mask="GroundTruthMasks/{split}/{number}.jpg", paint=paint)
        assert [finding.severity for finding in stoker.check(tmp_path / name).findings] == [name]


def test_masks_and_images_that_lack_their_partner(tmp_path):
    sets.masks(tmp_path)
    (tmp_path / "masks/val/2.png").unlink()
    (tmp_path / "images/val/3.jpg").unlink()
    (tmp_path / "masks/train/4.png").write_bytes(b"")
    found = [(kind, names) for kind, _, names in raised(stoker.check(tmp_path))]
    assert found == [
        ("unreadable", ["4.png"]),
        ("target-mismatch", ["2.jpg"]),
        ("target-mismatch", ["3.png"]),
    ]


@pytest.mark.parametrize("classes", [("with_mask", "without_mask"), ("hat", "mask")])
def test_photos_of_masks_are_a_class(tmp_path, classes):
    for scene in sets.scenes():
        save(tmp_path / classes[scene.split == "val"] / f"{scene.number}.jpg", scene.image)
        save(tmp_path / classes[scene.split == "val"] / f"{scene.number}.txt", "a photo of 2 or 3")
    result = stoker.check(tmp_path)
    assert list(result.class_counts.values()) == [dict(zip(classes, (12, 6), strict=True))]
    assert result.unexamined[0].startswith("18 .txt files")


def test_splits_below_another_folder(tmp_path):
    sets.masks(tmp_path)
    shutil.rmtree(tmp_path / "masks")
    shutil.copy(tmp_path / "images/train/0.jpg", tmp_path / "images/val/0.jpg")
    only(tmp_path, "leakage", "more than one split")


def test_an_empty_list_of_training_images(tmp_path):
    sets.listed_yolo(tmp_path)
    save(tmp_path / "train.txt", "")
    only(tmp_path, "missed-samples", "none of the images", ["train.txt"])


def test_a_folder_is_checked_without_importing_torch(tmp_path):
    sets.voc(tmp_path)
    code = "import stoker, sys; stoker.check(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def test_annotated_images_beside_the_splits_are_checked_but_cannot_leak(tmp_path):
    sets.masks(tmp_path, "{split}/images/{name}.jpg", "{split}/masks/{name}.png")
    shutil.copytree(tmp_path / "val", tmp_path / "all")
    save(tmp_path / "config.yaml", "train: rows.csv")
    (tmp_path / "all/images/v001.jpg").write_bytes(b"")
    assert "config.yaml" in only(tmp_path, "unreadable", "1 of 24").unexamined[0]


def test_yolo_labels_that_training_would_not_get(tmp_path):
    sets.ultralytics(tmp_path)
    (tmp_path / "labels").rename(tmp_path / "annotations")
    only(tmp_path, "target-mismatch", "where YOLO does not look")
    (tmp_path / "annotations").rename(tmp_path / "labels")
    for file in tmp_path.glob("labels/train/*"):
        file.write_text("")
    only(tmp_path, "bad-targets", "no object in any image", ["train"])


def test_coco_with_a_null_box_or_with_no_annotations(tmp_path):
    sets.coco(tmp_path)
    whole = json.loads((file := tmp_path / "annotations/instances_train2017.json").read_text())
    whole["annotations"][0] |= {"bbox": None, "segmentation": []}
    whole["annotations"][1] |= {"bbox": []}
    file.write_text(json.dumps(whole))
    only(tmp_path, "bad-targets", "bbox is null")
    file.write_text(json.dumps(whole | {"annotations": []}))
    only(tmp_path, "bad-targets", "no object in any image", [file.name])


def test_a_blended_mask_does_not_hide_another_encoding(tmp_path):
    sets.masks(tmp_path, paint=sets.binary)
    ones, blended = (tmp_path / f"masks/train/{number}.png" for number in (1, 2))
    Image.open(ones).point(lambda value: value // 255).save(ones)
    mask = Image.open(blended)
    mask.resize((37, 29), Image.NEAREST).resize(mask.size, Image.BILINEAR).save(blended)
    assert sorted(names for _, _, names in raised(stoker.check(tmp_path))) == [["1.png"], ["2.png"]]
