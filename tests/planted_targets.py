"""Detectors, segmenters, text and series with a planted fault, and honest code that looks like one.

A function in FAULTS takes `sound`, and is then its own twin. Each gives the arguments of `check`.
"""

import random
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset, random_split
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import functional as F
from torchvision.transforms import v2
from toy_data import Calls, Made

FAULTS, HONEST = {}, {}
N, SIDE = 24, 48
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def fault(kind, words):
    """The finding's text must hold `words`."""
    return lambda build: FAULTS.setdefault(build.__name__, (kind, words, build))[2]


def honest(build):
    return HONEST.setdefault(build.__name__, build)


def background(rng):
    blobs = Image.fromarray(rng.integers(0, 256, (7, 7, 3), np.uint8)).resize((SIDE, SIDE))
    return Image.fromarray(np.uint8(np.clip(blobs + rng.uniform(-40, 40, 3), 0, 255)))


def write_scenes(folder):
    """Images with two shapes on them, and masks that have them as classes 1 and 4."""
    rng = np.random.default_rng(0)
    for name in ("images", "masks"):
        (folder / name).mkdir()
    for n in range(N):
        image, mask = background(rng), Image.new("L", (SIDE, SIDE))
        for colour, number in (("white", 1), ("black", 4)):
            x, y = rng.integers(0, SIDE * 0.55, 2)
            box = x, y, x + SIDE * 0.42, y + SIDE * 0.33
            ImageDraw.Draw(image).ellipse(box, colour)
            ImageDraw.Draw(mask).ellipse(box, number)
        image.save(folder / "images" / f"{n}.png")
        mask.save(folder / "masks" / f"{n}_mask.png")


def scene(folder, n):
    return Image.open(folder / f"images/{n}.png"), Image.open(folder / f"masks/{n}_mask.png")


def classes(mask):
    return torch.from_numpy(np.array(mask)).long()


def train(dataset, **options):
    return {"train": DataLoader(dataset, 8, **{"shuffle": True} | options)}


def splits(first, second):
    return train(first) | {"val": DataLoader(second, 8)}


def scenes(folder, prepare, collate_fn=None, **held):
    dataset = Made(lambda _, n: prepare(*scene(folder, n)), N, prepare=prepare, **held)
    return train(dataset, collate_fn=collate_fn)


# Masks


@fault("target-mismatch", "different names")
def lists_are_sorted_apart(sound, folder):
    """1.png comes before 10.png, but 1_mask.png after 10_mask.png."""
    import cv2

    order = (lambda path: int(Path(path).stem.split("_")[0])) if sound else str
    images, masks = (
        sorted(map(str, folder.glob(f"{n}/*")), key=order) for n in ("images", "masks")
    )
    return train(Calls(lambda n: (F.to_tensor(cv2.imread(images[n])), cv2.imread(masks[n], 0)), N))


@fault("target-mismatch", "RandomRotation")
def transform_is_called_twice(sound, folder):
    turn, jitter = T.RandomRotation(40), T.ColorJitter(0.4, 0.4, 0.4, 0.1)

    def prepare(image, mask):
        seed = np.random.randint(1 << 30)
        (torch.manual_seed if sound else random.seed)(seed)
        image = jitter(turn(image))
        (torch.manual_seed if sound else random.seed)(seed)
        return F.to_tensor(image), classes(turn(mask))

    return scenes(folder, prepare)


@fault("target-mismatch", "moves the image")
def only_the_image_is_flipped(sound, folder):
    crop = v2.RandomCrop(40)

    def prepare(image, mask):
        if random.random() < 0.5:
            image, mask = F.hflip(image), F.hflip(mask) if sound else mask
        image, mask = crop(image, mask)
        return F.to_tensor(image) + 0.02 * torch.randn(3, 40, 40), classes(mask)

    return scenes(folder, prepare)


@fault("target-mismatch", "no longer line up")
def albumentations_is_called_twice(sound, folder):
    import albumentations as A

    steps = [A.RandomBrightnessContrast(), A.Affine(rotate=(-45, 45)), A.CoarseDropout()]
    augment = A.Compose([*steps, A.GaussNoise((0.02, 0.1)), A.Blur(3), A.VerticalFlip()], seed=0)

    def prepare(image, mask):
        image, mask = np.array(image), np.array(mask)
        done = augment(image=image, mask=mask)
        return done["image"], (done if sound else augment(image=image, mask=mask))["mask"]

    return scenes(folder, prepare)


@fault("target-mismatch", "sample['hr']")
def pair_is_cropped_apart(sound, folder):
    crop = v2.RandomCrop(32)

    def prepare(image, _):
        pair = F.gaussian_blur(image, 3), image
        low, high = crop(*pair) if sound else map(crop, pair)
        return {"lr": F.to_tensor(low), "hr": F.to_tensor(high)}

    return scenes(folder, prepare)


@fault("target-mismatch", "differs in size")
def mask_has_its_sides_swapped(sound, folder):
    size = (32, 40)[:: -1 if sound else 1]
    return scenes(
        folder, lambda i, m: (F.to_tensor(F.resize(i, (32, 40))), classes(m.resize(size, 0)))
    )


@fault("bad-targets", "INTER_NEAREST")
def interpolation_is_given_as_dst(sound, folder):
    import cv2

    how = {"interpolation": cv2.INTER_NEAREST} if sound else {"dst": None}
    return scenes(
        folder,
        lambda i, m: (np.array(i.resize((40, 40))), cv2.resize(np.array(m), (40, 40), **how)),
    )


@fault("bad-targets", "No mask has two values")
def mask_goes_through_to_tensor(sound, folder):
    convert = classes if sound else F.to_tensor
    return scenes(folder, lambda image, mask: (F.to_tensor(image), convert(mask).long()))


@fault("bad-targets", "divided by 255")
def mask_is_left_in_fractions(sound, folder):
    return scenes(folder, lambda i, m: (F.to_tensor(i), F.to_tensor(m) * (255 if sound else 1)))


def volumes(*steps):
    from monai import data, transforms

    rng, grid = np.random.default_rng(0), np.indices((20, 20, 20))
    rows = []
    for _ in range(8):
        near = [np.linalg.norm(grid.T - rng.uniform(5, 15, 3), axis=-1) < 5 for _ in range(2)]
        label = np.where(near[0], 1, 2 * near[1])[None].astype(np.float32)
        rows.append({"image": np.float32(label / 3 + rng.random(label.shape) / 9), "label": label})
    return train(data.Dataset(rows, transforms.Compose(steps).set_random_state(0)))


@fault("bad-targets", "nearest")
def monai_resizes_labels_like_images(sound, folder):
    from monai.transforms import Resized

    mode = "trilinear", "nearest" if sound else "trilinear"
    return volumes(Resized(("image", "label"), (24, 24, 24), mode=mode))


@fault("target-mismatch", "Flip")
def monai_flips_one_key(sound, folder):
    from monai import transforms as M

    keys = "image", "label"
    return volumes(
        M.RandFlipd(keys if sound else "image", 0.5, 1),
        M.RandAffined(keys, prob=0.5, rotate_range=0.3, mode=("bilinear", "nearest")),
        M.RandGaussianNoised("image", 0.5),
    )


@honest
def colours_change_and_the_mask_stays(folder):
    both = v2.Compose([v2.RandomResizedCrop(40, (0.5, 1)), v2.RandomHorizontalFlip()])
    colours = [T.ColorJitter(0.8, 0.8, 0.8, 0.5), T.RandomGrayscale(0.5), T.RandomSolarize(128)]
    change = T.Compose(
        [*colours, T.GaussianBlur(5), T.ToTensor(), T.RandomErasing(1, value="random")]
    )

    def prepare(image, mask):
        image, mask = both(image, tv_tensors.Mask(mask))
        return change(image), mask

    return scenes(folder, prepare)


@honest
def background_is_replaced(folder):
    def prepare(image, mask):
        other = background(np.random.default_rng(np.random.randint(1 << 30)))
        return np.where(np.array(mask)[..., None], image, other), classes(mask)

    return scenes(folder, prepare)


@honest
def holes_are_drawn_for_inpainting(folder):
    crop = T.RandomCrop(32)

    def prepare(image, _):
        hole, (x, y) = torch.zeros(32, 32), np.random.randint(16, size=2)
        hole[y : y + 12, x : x + 9] = 1
        return {"image": F.to_tensor(crop(image)), "mask": hole}

    return scenes(folder, prepare)


@honest
def two_views_of_a_flat_image(folder):
    view = T.Compose([T.RandomAffine(30, (0.2, 0.2), interpolation=Image.BILINEAR), T.ToTensor()])

    def get(n):
        image = Image.open(folder / f"masks/{n}_mask.png").point(lambda value: value * 60)
        return view(image), view(image)

    return train(Calls(get, N))


@honest
def borders_get_a_class_and_masks_are_smaller(folder):
    def prepare(image, mask):
        inside = np.array(mask)[::2, ::2] > 0
        return F.to_tensor(image), np.where(inside, 2, np.roll(inside, 1, 0)).astype(np.int64)

    return scenes(folder, prepare)


@honest
def captions_and_joints_in_space_stay(folder):
    flip = T.RandomHorizontalFlip()

    def prepare(image, mask):
        rng = np.random.default_rng(sum(mask.getbbox()))
        fields = {"labels": rng.integers(99, size=(8, 20)), "joints": rng.normal(size=(17, 3))}
        return {"image": F.to_tensor(flip(image)), **fields}

    return scenes(folder, prepare)


# Boxes


def detections(folder, change, name="boxes", **held):
    def prepare(image, mask):
        boxes = np.float32(
            [mask.point(lambda v, c=c: v == c).getbbox() or (1, 2, 9, 9) for c in (1, 4)]
        )
        image, boxes = change(image, boxes)
        return F.to_tensor(image), {name: boxes, "labels": torch.tensor([1, 2])}

    return scenes(folder, prepare, list, **held)


def xywh(boxes):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


@fault("bad-targets", "right as x, y, width, height")
def boxes_keep_cocos_convention(sound, folder):
    return detections(folder, lambda image, boxes: (image, boxes if sound else xywh(boxes)))


@fault("bad-targets", "outside")
def boxes_are_not_reduced(sound, folder):
    return detections(folder, lambda i, b: (i.reduce(2), (b / (1 + sound)).tolist()), "bboxes")


@fault("bad-targets", "enlarged")
def boxes_are_not_enlarged(sound, folder):
    return detections(folder, lambda i, b: (i.resize((2 * SIDE, 2 * SIDE)), b * (1 + sound)))


@fault("bad-targets", "no area")
def flip_leaves_corners_swapped(sound, folder):
    def change(image, boxes):
        if random.random() < 0.5:
            image, boxes[:, ::2] = F.hflip(image), SIDE - boxes[:, [2, 0] if sound else [0, 2]]
        return image, boxes

    return detections(folder, change, "bbox")


@fault("target-mismatch", "RandomHorizontalFlip")
def boxes_are_not_wrapped_for_v2(sound, folder):
    flip = v2.RandomHorizontalFlip()

    def change(image, boxes):
        wrapped = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(SIDE, SIDE))
        return flip(image, wrapped if sound else torch.from_numpy(boxes))

    return detections(folder, change)


@fault("target-mismatch", "leaves the image")
def flipped_image_is_dropped(sound, folder):
    def change(image, boxes):
        points = boxes.reshape(-1, 2)
        if np.random.random() < 0.5:
            image, points[:, 0] = F.hflip(image) if sound else image, SIDE - points[:, 0]
        return image, points

    return detections(folder, change, "keypoints")


@honest
def boxes_are_shares_of_the_sides(folder):
    def change(image, boxes):
        return image, np.hstack([boxes[:, :2] + boxes[:, 2:], 2 * xywh(boxes)[:, 2:]]) / 2 / SIDE

    return detections(folder, change)


@honest
def boxes_are_padded_jittered_and_have_a_class(folder):
    def change(image, boxes):
        rows = np.hstack([[[3], [0]], xywh(boxes) + np.random.uniform(-0.5, 0.5, (2, 4))])
        return image, np.vstack([rows, -np.ones((3, 5))])

    return detections(folder, change, "bboxes")


# Training against evaluation


def prepared(folder, first, second):
    def part(prepare, start):
        return Made(lambda _, n: (prepare(scene(folder, start + n)[0]), n % 2), N // 2, t=prepare)

    return splits(part(first, 0), part(second, N // 2))


def recipe(*statistics, augments=False):
    steps = [T.RandomResizedCrop(40, (0.5, 1)), T.ColorJitter(0.3, 0.3, 0.3)] * augments
    return T.Compose([*steps, T.ToTensor(), *([T.Normalize(*statistics)] if statistics else [])])


@fault("split-mismatch", "times as much")
def evaluation_is_not_normalised(sound, folder):
    return prepared(folder, recipe(*IMAGENET, augments=True), recipe(*IMAGENET * sound))


@fault("split-mismatch", "run from")
def another_mean_is_subtracted(sound, folder):
    return prepared(folder, recipe(0.5, 0.25), recipe(0.5 if sound else 0.4, 0.25))


@fault("split-mismatch", "run from")
def floats_are_scaled_apart(sound, folder):
    first = T.Compose(
        [T.ToTensor(), T.RandomResizedCrop(40), T.ColorJitter(0.3), T.Normalize(0.5, 0.5)]
    )
    second = T.Compose([T.ToTensor(), T.Resize(40), T.Normalize(*[(0, 1), (0.5, 0.5)][sound])])
    return prepared(folder, first, second)


@fault("split-mismatch", "normalised with")
def resized_floats_get_another_deviation(sound, folder):
    def steps(std):
        return T.Compose([T.ToTensor(), T.Resize(40), T.Normalize(0.5, std)])

    return prepared(folder, steps(0.2), steps(0.2 if sound else 0.25))


@fault("split-mismatch", "evaluation images BGR")
def evaluation_is_bgr(sound, folder):
    def second(image):
        return recipe(*IMAGENET)(np.array(image)[..., :: 1 if sound else -1].copy())

    return prepared(folder, recipe(*IMAGENET), second)


@honest
def training_is_heavily_augmented(folder):
    steps = [
        T.RandomResizedCrop(40),
        T.TrivialAugmentWide(),
        T.RandomGrayscale(),
        recipe(*IMAGENET),
    ]
    first = T.Compose([*steps, T.RandomErasing(1, value="random")])
    return prepared(folder, first, recipe(*IMAGENET))


def features(rows):
    return TensorDataset(torch.tensor(rows, dtype=torch.float32), torch.arange(len(rows)) % 2)


def standardised(rows, like):
    return (rows - like.mean(0)) / like.std(0)


ROWS = np.random.default_rng(0).gamma(2, 3, (200, 5))


@fault("split-mismatch", "typical feature")
def validation_rows_are_not_scaled(sound, folder):
    a, b = ROWS[:150], ROWS[150:]
    return splits(features(standardised(a, a)), features(standardised(b, a) if sound else b))


@fault("split-mismatch", "scaler of its own")
def scaler_is_fitted_again(sound, folder):
    a, b = ROWS[:150], ROWS[150:]
    return splits(features(standardised(a, a)), features(standardised(b, a if sound else b)))


# Leaks


@fault("leakage", "more than one split")
def short_rows_are_in_both_splits(sound, folder):
    return splits(features(ROWS[:150]), features(ROWS[150 if sound else 144 :]))


@fault("leakage", "stored samples")
def two_objects_are_split_with_two_seeds(sound, folder):
    images = [np.array(scene(folder, n)[0]) for n in range(N)]
    first, second = (
        Made(lambda self, n: self.t(self.images[n]), N, images=images, t=t)
        for t in (T.Compose([T.ToTensor(), T.RandomCrop(40)]), T.ToTensor())
    )
    cut = [
        random_split(d, (16, 8), torch.manual_seed(s)) for d, s in ((first, 0), (second, 1 - sound))
    ]
    return splits(cut[0][0], cut[1][1])


@honest
def recordings_share_a_sentence(folder):
    def part(seed):
        waves = torch.randn(48, 400, generator=torch.manual_seed(seed))
        return Made(lambda self, n: (waves[n], self.said[n]), 48, said=texts())

    return splits(part(0), part(1))


def windows(series, stride=1):
    return Calls(lambda n: (series[n * stride :][:24], series[n * stride + 24]), 570 // stride)


@fault("leakage", "windows")
def strided_windows_are_split_at_random(sound, folder):
    every = windows(torch.randn(600, 3, generator=torch.Generator().manual_seed(0)), 6)
    by_time = Subset(every, range(70)), Subset(every, range(70, 95))
    return splits(*by_time if sound else random_split(every, (70, 25), torch.manual_seed(0)))


@honest
def a_trend_is_cut_in_time_with_no_gap(folder):
    trend = torch.arange(600.0) / 100 + torch.randn(600, generator=torch.manual_seed(0)) / 5
    every = windows(trend.round(decimals=1))
    return splits(Subset(every, [*range(300), *range(360, 570)]), Subset(every, range(300, 360)))


@honest
def short_blocks_of_letters_recur(folder):
    rng = np.random.default_rng(0)
    words = rng.integers(26, size=(12, 5))[rng.integers(12, size=3000)]
    blocks = torch.tensor(words).flatten()[: 24 * 600].view(-1, 24)
    return splits(TensorDataset(blocks[:580]), TensorDataset(blocks[580:]))


def visits(column, groups, label=lambda n: n % 2):
    import pandas as pd

    table = pd.DataFrame({column: groups, "row": range(len(groups))})

    def get(self, n):
        return np.float32(ROWS[row := self.table.row.iloc[n]]), label(row)

    return lambda rows: Made(get, len(table[rows]), table=table[rows])


@fault("leakage", "patient_id")
def patients_are_on_both_sides(sound, folder):
    part, rows = visits("patient_id", np.arange(200) // 5), np.arange(200)
    held_out = rows >= 150 if sound else rows % 3 == 0
    return splits(part(~held_out), part(held_out))


@fault("leakage", "names")
def frames_of_one_video_are_on_both_sides(sound, folder):
    def part(rows):
        names = [f"clips/run{n // 10}_frame{n % 10}.jpg" for n in rows]
        return Made(lambda _, n: np.float32(ROWS[rows[n]]), len(rows), names=names)

    order = np.arange(200) if sound else np.random.default_rng(0).permutation(200)
    return splits(part(order[:150]), part(order[150:]))


@honest
def speakers_are_the_classes(folder):
    part, held_out = visits("speaker", np.arange(200) // 20, lambda n: n // 20), np.arange(200) % 4
    return splits(part(held_out > 0), part(held_out == 0))


@honest
def graphs_are_taken_apart(folder):
    from torch_geometric.data import Batch, Data

    graphs = [
        Data(torch.tensor(ROWS[n : n + 9]), torch.tensor([[0], [1]])) for n in range(0, 90, 9)
    ]
    return train(graphs, collate_fn=Batch.from_data_list)


# Order


class Buffered(IterableDataset):
    def __init__(self, labels, size):
        self.labels, self.size = labels, size

    def __iter__(self):
        buffer = []
        for label in self.labels:
            buffer.append({"cls": label})
            if len(buffer) > self.size:
                yield buffer.pop(random.randrange(len(buffer)))
        yield from random.sample(buffer, len(buffer))


@fault("not-shuffled", "close together")
def buffer_holds_a_few_classes(sound, folder):
    return train(
        Buffered([f"class{n // 50}" for n in range(1500)], 1500 if sound else 100), shuffle=None
    )


@honest
def each_batch_has_two_classes(folder):
    class Balanced:
        def __iter__(self):
            for _ in range(25):
                yield [
                    c * 20 + n
                    for c in random.sample(range(10), 2)
                    for n in random.sample(range(20), 12)
                ]

    rows = TensorDataset(torch.tensor(ROWS), torch.arange(200) // 20)
    return {"train": DataLoader(rows, batch_sampler=Balanced())}


@honest
def spectrograms_are_in_decibels(folder):
    from torchaudio import transforms

    steps = torch.nn.Sequential(transforms.Spectrogram(64), transforms.AmplitudeToDB())
    waves = torch.randn(16, 1, 2000, generator=torch.manual_seed(0)) * 9
    return train(Calls(lambda n: steps(waves[n]).clamp(min=0), 16))


# Streams, collate_fn and masks that are not classes


class Yields(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        yield from map(self.make, random.sample(range(N), N))


@fault("target-mismatch", "different names")
def stream_pairs_other_files(sound, folder):
    def make(n):
        image = Image.open(folder / f"images/{n}.png")
        mask = Image.open(folder / f"masks/{n if sound else n * 5 % N}_mask.png")
        return F.to_tensor(image), classes(mask)

    return train(Yields(make), shuffle=False)


@fault("target-mismatch", "moves the image")
def stream_flips_only_the_image(sound, folder):
    def make(n):
        image, mask = scene(folder, n)
        if random.random() < 0.5:
            image, mask = F.hflip(image), F.hflip(mask) if sound else mask
        return F.to_tensor(image), classes(mask)

    return train(Yields(make), shuffle=False)


@fault("target-mismatch", "different names")
def lists_were_loaded_in_other_orders(sound, folder):
    order = [n if sound else n * 5 % N for n in range(N)]
    pairs = [
        (F.to_tensor(scene(folder, n)[0]), classes(scene(folder, order[n])[1])) for n in range(N)
    ]
    names = {"images": [f"{n}.png" for n in range(N)], "masks": [f"{n}_mask.png" for n in order]}
    return train(Made(lambda _, n: pairs[n], N, **names))


def plain(image, mask):
    return F.to_tensor(image), classes(mask)


@fault("bad-targets", "along its edges")
def collate_blends_the_masks(sound, folder):
    def collate(rows):
        images, masks = map(torch.stack, zip(*rows, strict=True))
        mode = T.InterpolationMode.NEAREST if sound else T.InterpolationMode.BILINEAR
        return F.resize(images, [70, 70]), F.resize(masks.float(), [70, 70], mode).long()

    return scenes(folder, plain, collate)


@fault("target-mismatch", "moves the image")
def collate_flips_only_the_images(sound, folder):
    def collate(rows):
        images, masks = map(torch.stack, zip(*rows, strict=True))
        if random.random() < 0.5:
            images, masks = images.flip(-1), masks.flip(-1) if sound else masks
        return images, masks

    return scenes(folder, plain, collate)


@fault("bad-targets", "right as x, y, width, height")
def collate_does_not_convert_the_boxes(sound, folder):
    def prepare(image, _):
        return F.to_tensor(image), {"boxes": torch.tensor([[30.0, 28, 9, 12]]), "labels": [1]}

    def collate(rows):
        for _, target in rows if sound else ():
            target["boxes"][:, 2:] += target["boxes"][:, :2]
        return tuple(zip(*rows, strict=True))

    return scenes(folder, prepare, collate)


@fault("split-mismatch", "Training inputs run")
def only_collate_normalises(sound, folder):
    normalize = T.Normalize(*IMAGENET)

    def image(n):
        return F.to_tensor(scene(folder, n)[0])

    val = Calls(lambda n: normalize(image(12 + n)) if sound else image(12 + n), 12)
    first = train(Calls(image, 12), collate_fn=lambda rows: normalize(torch.stack(rows)))
    return first | {"val": DataLoader(val, 8)}


@honest
def several_crops_have_symmetric_masks(folder):
    def crop(n, is_first):
        mask = torch.zeros(SIDE, SIDE, dtype=torch.int64)
        mask[4 : 12 + n, 10 : SIDE - 10 if is_first else 20] = 1
        image = F.to_tensor(scene(folder, n)[0])
        axes = [-1] * (random.random() < 0.5 and not is_first)
        return {"image": image.flip(axes), "label": mask.flip(axes)}

    return train(Calls(lambda n: [crop(n, True), crop(n, False)], N))


@honest
def holes_for_inpainting_come_from_other_files(folder):
    def make(n):
        image = T.RandomHorizontalFlip()(F.to_tensor(Image.open(folder / f"images/{n}.png")))
        holes = classes(Image.open(folder / f"masks/{n * 5 % N}_mask.png")) > 0
        return {"image": image, "mask": holes.float(), "masked_image": image * ~holes}

    return train(Calls(make, N))


@honest
def evaluation_has_test_time_augmentation(folder):
    crop = T.RandomCrop(32)
    crops = Made(lambda _, n: F.to_tensor(crop(scene(folder, n)[0])), N, n_tta=4)
    return {"val": DataLoader(crops, 8)}


@fault("bad-values", "divided by 255 twice")
def grey_images_are_scaled_twice_beside_torchaudio(sound, folder):
    import torchaudio  # noqa: F401

    return scenes(folder, lambda image, _: F.to_tensor(image.convert("L")) / (1 if sound else 255))


@fault("duplicate", "more than once")
def rows_of_every_class_are_repeated(sound, folder):
    """The twin repeats only the rare class, on purpose."""
    rows, labels = torch.randn(200, 8, generator=torch.manual_seed(0)), torch.arange(200) % 4 == 0
    again = torch.cat([torch.arange(200), torch.arange(0, 200, 4 if sound else 5)])
    return train(TensorDataset(rows[again], labels[again].long()))


# Labels and text


@fault("bad-targets", "None or NaN")
def one_label_is_null(sound, folder):
    import datasets

    labels = [None if n == 77 and not sound else n % 2 for n in range(200)]
    return train(datasets.Dataset.from_dict({"x": ROWS, "label": labels}), collate_fn=list)


@fault("worker-hang", "batch['ids']")
def batch_holds_a_generator(sound, folder):
    def collate(rows):
        return {"x": torch.tensor(rows), "ids": (list if sound else iter)(n for n in rows)}

    return train(list(range(16)), collate_fn=collate, num_workers=1)


@cache
def tokenizer(pad="<pad>"):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = ["<pad>", "<s>", "</s>", "<turn>", *map(str, range(60))]
    inner = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<pad>"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"bos_token": "<s>", "eos_token": "</s>", "extra_special_tokens": ["<turn>"]}
    return PreTrainedTokenizerFast(tokenizer_object=inner, pad_token=pad, **special)


def texts(form="{} </s>", lengths=(10, 20), seed=0):
    rng = np.random.default_rng(seed)
    words = (rng.integers(60, size=rng.integers(*lengths)) for _ in range(48))
    return [form.format(" ".join(map(str, each))) for each in words]


def causal(rows, hide=lambda batch: batch["attention_mask"] == 0, pad="<pad>", **options):
    encode = tokenizer(pad)

    def collate(rows):
        batch = encode(rows, return_tensors="pt", **{"padding": True} | options)
        return {**batch, "labels": batch["input_ids"].masked_fill(hide(batch), -100)}

    return train(rows, collate_fn=collate)


@fault("bad-targets", "pad token of its own")
def end_token_is_hidden_as_padding(sound, folder):
    return causal(
        texts(), lambda b: b["attention_mask"] == 0 if sound else b["input_ids"] == 2, "</s>"
    )


@fault("bad-targets", "Append")
def texts_have_no_end(sound, folder):
    return causal(texts("{} <turn> 7" if sound else "{}"))


@fault("bad-targets", "every label is -100")
def answers_are_cut_off(sound, folder):
    def hide(batch):
        return ((batch["input_ids"] == 3).cumsum(1) == 0) | (batch["attention_mask"] == 0)

    return causal(texts("{} <turn> 5 </s>"), hide, truncation=True, max_length=32 if sound else 16)


@fault("bad-targets", "padding counts")
def padding_is_in_the_loss(sound, folder):
    return causal(texts(), lambda batch: batch["attention_mask"] < sound)


@fault("bad-targets", "padding counts")
def summaries_keep_their_padding(sound, folder):
    encode, options = (
        tokenizer(),
        {"padding": "max_length", "max_length": 24, "return_tensors": "pt"},
    )
    inputs, labels = (
        encode(texts(), **options),
        encode(texts(lengths=(6, 9)), **options)["input_ids"],
    )
    labels = labels.masked_fill((labels == 0) & sound, -100)
    fields = {**inputs, "labels": labels}
    return train(Made(lambda _, n: {k: v[n] for k, v in fields.items()}, 48, tokenizer=encode))


@fault("bad-values", "start token twice")
def start_token_is_added_again(sound, folder):
    return causal(texts("<s> " * (2 - sound) + "{} </s>"))


@fault("padding-waste", "longest would save")
def plain_rows_are_padded_to_a_fixed_length(sound, folder):
    rows = [torch.tensor(ids) for ids in tokenizer()(texts())["input_ids"]]
    padded = [(torch.nn.functional.pad(r, (0, (20 if sound else 128) - len(r))), 0) for r in rows]
    return train(padded)


@honest
def short_rows_are_masked_at_random(folder):
    from transformers import DataCollatorForLanguageModeling

    encode = tokenizer()
    encode.mask_token = "<turn>"
    rows = [dict(encode(text)) for text in texts(lengths=(5, 9))]
    return train(rows, collate_fn=DataCollatorForLanguageModeling(encode))


@honest
def running_text_is_cut_into_blocks(folder):
    return causal(texts("{}", (16, 17)))


@fault("leakage", "stored samples")
def texts_are_in_both_tables(sound, folder):
    import datasets

    def part(rows):
        table = datasets.Dataset.from_dict({"text": rows})
        return table.with_transform(lambda batch: {"length": list(map(len, batch["text"]))})

    return splits(part(texts()), part(texts(seed=1) + texts()[: 0 if sound else 3]))
