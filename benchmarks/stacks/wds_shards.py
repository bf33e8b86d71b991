"""webdataset: tar shards, decode("pil"), torchvision's recipe, batched in the dataset."""

from pathlib import Path

import webdataset as wds
from torchvision import transforms as T

from benchmarks.stacks.photos import PHOTOS


def build(root, n=640):
    Path(root).mkdir(parents=True, exist_ok=True)
    with wds.ShardWriter(f"{root}/train-%03d.tar", maxcount=n // 4, verbose=0) as sink:
        for p in sorted(PHOTOS.glob("*/*"), key=lambda p: p.name)[:n]:
            sink.write(
                {
                    "__key__": p.stem.replace(".", "_"),
                    "jpg": p.read_bytes(),
                    "cls": int(p.parent.name[-1]),
                }
            )


def make(root, seed=1):
    t = T.Compose(
        [
            T.RandomResizedCrop(224),
            T.RandomHorizontalFlip(),
            T.ToTensor(),
            T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )

    def make_sample(sample):
        return t(sample["jpg"]), sample["cls"]

    ds = wds.WebDataset(
        f"{root}/train-{{000..003}}.tar", shardshuffle=4, detshuffle=True, seed=seed
    )
    return ds.shuffle(100, seed=seed).decode("pil").map(make_sample).batched(32), {
        "batch_size": None
    }
