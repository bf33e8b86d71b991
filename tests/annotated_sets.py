"""Small, sound detection and segmentation sets, laid out as the usual tools export them."""

import json
from functools import cache
from typing import NamedTuple

import numpy as np
import yaml
from PIL import Image

WIDTH, HEIGHT = 96, 64
NAMES = ["cat", "dog", "train"]
SIZES = {"train": 12, "val": 6}


class Scene(NamedTuple):
    split: str
    #: Each split counts from 0.
    number: int
    image: Image.Image
    #: A class and x1, y1, x2, y2 for each object.
    objects: list[tuple[int, int, int, int, int]]

    @property
    def name(self):
        return f"{self.split[0]}{self.number:03}"

    @property
    def mask(self):
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for label, left, top, right, bottom in self.objects:
            mask[top:bottom, left:right] = label + 1
        return mask


@cache
def scenes():
    """The last of each split shows no object."""
    rng, found = np.random.default_rng(0), []
    for split, count in SIZES.items():
        for number in range(count):
            coarse = Image.fromarray(rng.integers(256, size=(8, 12, 3), dtype=np.uint8))
            objects = [
                (label, left, top, min(left + width, WIDTH), min(top + height, HEIGHT))
                for label in range(3 * (number < count - 1))
                for left, top, width, height in [
                    rng.integers((0, 0, 12, 12), (80, 50, 40, 30)).tolist()
                ]
            ]
            found.append(Scene(split, number, coarse.resize((WIDTH, HEIGHT)), objects))
    return found


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        return path.write_text(content)
    (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path)


def append(path, line):
    save(path, (path.read_text() if path.exists() else "") + line + "\n")


def rows(scene, task="detect"):
    lines = []
    for label, *box in scene.objects:
        x1, y1, x2, y2 = np.divide(box, (WIDTH, HEIGHT) * 2)
        centred = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
        numbers = {
            "detect": centred,
            "segment": [x1, y1, x2, y1, x2, y2, centred[0], y2, x1, centred[1]],
            "obb": [x1 - 0.05, y1, x2, y1 - 0.05, x2 + 0.05, y2, x1, y2 + 0.05],
            "pose": [*centred, x1, y1, 2, 0, 0, 0],
        }[task]
        lines.append(" ".join([str(label), *(f"{number:.6f}" for number in numbers)]))
    return "\n".join(lines)


def ultralytics(root, task="detect", **settings):
    for scene in scenes():
        save(root / "images" / scene.split / f"{scene.number}.jpg", scene.image)
        save(root / "labels" / scene.split / f"{scene.number}.txt", rows(scene, task))
    paths = {"path": "../datasets/ours", "train": "images/train", "val": "images/val", "test": None}
    save(root / "data.yaml", yaml.safe_dump(paths | {"names": dict(enumerate(NAMES))} | settings))


def bare_yolo(root):
    ultralytics(root, "pose")
    (root / "data.yaml").unlink()
    save(root / "labels" / "train" / "classes.txt", "\n".join(NAMES))


def roboflow(root):
    for scene in scenes():
        folder = root / scene.split.replace("val", "valid")
        for version in range(2 if scene.split == "train" else 1):
            name = f"{scene.number}_jpg.rf.{scene.name}e{version}"
            save(
                folder / "images" / f"{name}.jpg", scene.image.point(lambda v, n=version: v + 9 * n)
            )
            save(folder / "labels" / f"{name}.txt", rows(scene))
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    save(root / "data.yaml", f"{paths}\nnc: 3\nnames: {NAMES}\nroboflow:\n  version: 1\n")
    save(root / "README.roboflow.txt", "Exported with 2 versions of each source image")


def kaggle(root):
    ultralytics(
        root / "ours", path=None, train="/kaggle/input/x/images/train", val="C:\\x\\images\\val"
    )
    for name in ("val_batch0_labels.jpg", "val_batch0_pred.jpg"):
        save(root / "runs" / "detect" / "val" / name, scenes()[0].image)


def cvat_yolo(root):
    for scene in scenes():
        path = f"obj_{scene.split}_data/{scene.number}"
        save(root / f"{path}.PNG", scene.image)
        save(root / f"{path}.txt", rows(scene))
        append(root / f"{scene.split}.txt", f"data/{path}.PNG")
    save(root / "obj.names", "\n".join(NAMES))
    save(root / "obj.data", "classes = 3")


def listed_yolo(root):
    for scene in scenes():
        save(root / "images" / f"{scene.name}.jpg", scene.image)
        save(root / "labels" / f"{scene.name}.txt", rows(scene))
        append(root / f"{scene.split}.txt", f"./images/{scene.name}.jpg")
    save(root / "data.yaml", f"path: .\ntrain: train.txt\nval: val.txt\nnames: {NAMES}")


def coco(root, images="{split}2017/{number}.jpg", file="annotations/instances_{split}2017.json"):
    for split in SIZES:
        categories = [{"id": 2 * n + 1, "name": name} for n, name in enumerate(NAMES)]
        whole = {"info": {}, "images": [], "annotations": [], "categories": categories}
        for scene in (scene for scene in scenes() if scene.split == split):
            path = root / images.format(split=split, number=scene.number, name=scene.name)
            save(path, scene.image)
            entry = {"id": scene.number, "file_name": path.name, "width": WIDTH, "height": HEIGHT}
            whole["images"].append(entry)
            for label, x1, y1, x2, y2 in scene.objects:
                crowd = {"counts": [5, 9], "size": [HEIGHT, WIDTH]}
                whole["annotations"].append(
                    {
                        "id": len(whole["annotations"]),
                        "image_id": scene.number,
                        "category_id": 2 * label + 1,
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                        "iscrowd": int(label == 2),
                        "segmentation": crowd if label == 2 else [[x1, y1, x2, y1, x2, y2]],
                    }
                )
        save(root / file.format(split=split), json.dumps(whole))


def xml(scene):
    """Counted from 1, and with a part that has a box of its own."""
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = "".join(
        f"<object><name>{NAMES[label]}</name><part><name>head</name>{box.format(1, 1, 1, 1)}</part>"
        f"{box.format(x1 + 1, y1 + 1, x2, y2)}</object>"
        for label, x1, y1, x2, y2 in scene.objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation><filename>old.jpg</filename>{size}{objects}</annotation>"


def voc(root):
    root = root / "VOCdevkit" / "VOC2012"
    for scene in scenes():
        save(root / "JPEGImages" / f"{scene.name}.jpg", scene.image)
        save(root / "Annotations" / f"{scene.name}.xml", xml(scene))
        append(root / "ImageSets" / "Main" / f"train_{scene.split}.txt", f"{scene.name} -1")
        for task in ("Main", "Segmentation")[: 1 + scene.number % 2]:
            for name in (scene.split, "trainval"):
                append(root / "ImageSets" / task / f"{name}.txt", scene.name)
        if scene.number % 2:
            mask = scene.mask
            mask[:, 1:][np.diff(mask) != 0] = 255
            mask = Image.fromarray(mask)
            mask.putpalette(bytes(range(256)) * 3)
            for folder in ("SegmentationClass", "SegmentationObject"):
                save(root / folder / f"{scene.name}.png", mask)


def beside_xml(root):
    for scene in scenes():
        save(root / scene.split / f"{scene.number}.jpg", scene.image)
        save(root / scene.split / f"{scene.number}.xml", xml(scene))


def masks(root, image="images/{split}/{number}.jpg", mask="masks/{split}/{number}.png", paint=None):
    for scene in scenes():
        words = {"split": scene.split, "number": scene.number, "name": scene.name}
        save(root / image.format(**words), scene.image)
        save(root / mask.format(**words), paint(scene.mask) if paint else scene.mask)


def coloured(mask):
    return np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0), (64, 0, 192)], np.uint8)[mask]


def binary(mask):
    return (mask > 0).astype(np.uint8) * 255


def cityscapes(root):
    stem = "{split}/bonn/bonn_{name}_000019"
    for kind, paint in (
        ("labelIds", lambda mask: np.array([7, 11, 24, 26], np.uint8)[mask]),
        ("instanceIds", lambda mask: np.array([7, 11, 24000, 26001], np.uint16)[mask]),
        ("color", coloured),
    ):
        masks(
            root, f"leftImg8bit/{stem}_leftImg8bit.png", f"gtFine/{stem}_gtFine_{kind}.png", paint
        )
    save(root / "gtFine" / "train" / "bonn" / "bonn_t000_000019_gtFine_polygons.json", "{}")
