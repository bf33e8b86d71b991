"""Self-supervised views: DINO's recipe (2 global + 8 local crops, Pillow's blur) and SimCLR's."""

import random
import shutil
from pathlib import Path

from PIL import ImageFilter, ImageOps
from torch.utils.data import Subset
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from benchmarks.stacks.photos import PHOTOS


def build(root, n=320):
    for p in sorted(PHOTOS.glob("*/*"), key=lambda p: p.name)[:n]:
        (d := Path(root, p.parent.name)).mkdir(parents=True, exist_ok=True)
        shutil.copy(p, d)


class Blur:
    def __init__(self, p):
        self.p = p

    def __call__(self, img):
        return (
            img.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))
            if random.random() <= self.p
            else img
        )


class Solarize(Blur):
    def __call__(self, img):
        return ImageOps.solarize(img) if random.random() < self.p else img


class MultiCrop:
    def __init__(self):
        colour = T.Compose(
            [
                T.RandomHorizontalFlip(),
                T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
                T.RandomGrayscale(p=0.2),
            ]
        )
        norm = T.Compose([T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
        cubic = T.InterpolationMode.BICUBIC
        self.global1 = T.Compose(
            [T.RandomResizedCrop(224, (0.4, 1), interpolation=cubic), colour, Blur(1.0), norm]
        )
        self.global2 = T.Compose(
            [
                T.RandomResizedCrop(224, (0.4, 1), interpolation=cubic),
                colour,
                Blur(0.1),
                Solarize(0.2),
                norm,
            ]
        )
        self.local = T.Compose(
            [T.RandomResizedCrop(96, (0.05, 0.4), interpolation=cubic), colour, Blur(0.5), norm]
        )

    def __call__(self, image):
        return [self.global1(image), self.global2(image)] + [self.local(image) for _ in range(8)]


class Views:
    def __init__(self, transform, n=2):
        self.transform, self.n = transform, n

    def __call__(self, x):
        return [self.transform(x) for _ in range(self.n)]


def make(root):
    return Subset(ImageFolder(root, MultiCrop()), range(160)), {
        "batch_size": 8,
        "shuffle": True,
        "drop_last": True,
    }


def make_simclr(root):
    t = T.Compose(
        [
            T.RandomResizedCrop(224),
            T.RandomHorizontalFlip(),
            T.RandomApply([T.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
            T.RandomGrayscale(p=0.2),
            T.RandomApply([T.GaussianBlur(23)], p=0.5),
            T.ToTensor(),
            T.Normalize((0.5,), (0.5,)),
        ]
    )
    return Subset(ImageFolder(root, Views(t)), range(160)), {
        "batch_size": 8,
        "shuffle": True,
        "drop_last": True,
    }
