"""Text, graphs and token windows with no workers on either side, as the Trainer loads them."""

import random
import tempfile
from functools import partial

import datasets
import numpy as np
import tokenizers
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader.dataloader import Collater

import stoker
from benchmarks.common import epoch_seconds, later_epoch_seconds, report, wanted

ROWS, WORDS, WINDOW = 1600, 30_000, 1024


def compare(name, dataset, collate_fn=None, target=1, batch_size=32):
    if wanted(name):
        same = {"batch_size": batch_size, "shuffle": True, "collate_fn": collate_fn}
        loader = stoker.DataLoader(dataset, **same)
        first, later = epoch_seconds(loader), later_epoch_seconds(loader, 2)
        theirs = data.DataLoader(dataset, **same)
        torch_first, torch_later = epoch_seconds(theirs), epoch_seconds(theirs)
        detail = f"first epoch: {torch_first / first:.1f}x"
        report(name, torch_later / later, at_least=target, detail=detail)


class Rows(data.Dataset):
    def __init__(self, columns):
        self.columns = columns

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return {name: values[index] for name, values in self.columns.items()}


def padded_by_hand(samples):
    return pad_sequence([torch.as_tensor(each["input_ids"]) for each in samples], batch_first=True)


def text():
    words = tokenizers.models.WordLevel({str(n): n for n in range(WORDS)}, "1")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="0", mask_token="2"
    )
    rng = np.random.default_rng(0)
    ids = [rng.integers(WORDS, size=size).tolist() for size in rng.integers(30, 260, ROWS)]
    columns = {"input_ids": ids, "attention_mask": [[1] * len(row) for row in ids]}
    parts = [datasets.Dataset.from_dict(columns).shard(4, n).flatten_indices() for n in range(4)]
    table = datasets.concatenate_datasets(parts)
    labelled = table.add_column("labels", ids)
    padding = transformers.DataCollatorWithPadding(tokenizer)
    compare("Padded", table, padding, 8)
    compare("Padded, from a shuffled set in torch's format", _formatted(table), padding, 8)
    masked = partial(transformers.DataCollatorForLanguageModeling, tokenizer)
    compare("Causal language model", table, masked(mlm=False), 8)
    compare("Masked language model", table, masked(), 8)
    compare("Token labels", labelled, transformers.DataCollatorForTokenClassification(tokenizer), 8)
    compare("Seq2Seq", labelled, transformers.DataCollatorForSeq2Seq(tokenizer), 8)
    blocks = datasets.Dataset.from_dict({"input_ids": [row[:30] for row in ids], "y": [1] * ROWS})
    compare("Torch's format and collation", _formatted(blocks))
    compare("A partial of pad", table, partial(tokenizer.pad, return_tensors="pt"), 8)
    compare(
        "A collate_fn that calls pad",
        table,
        lambda s: tokenizer.pad(s, return_tensors="pt"),
    )
    compare("A collate_fn that pads by hand", table, padded_by_hand)
    compare("The same, in torch's format", _formatted(table), padded_by_hand)
    compare("Lists in a Dataset of your own, padded", Rows(columns), padding)


def _formatted(table):
    return table.shuffle(seed=0).with_format("torch")


def graphs():
    sizes = torch.randint(10, 40, (ROWS,)).tolist()
    listed = [
        Data(torch.randn(n, 9), torch.randint(n, (2, 2 * n)), y=torch.randn(1)) for n in sizes
    ]
    stored = InMemoryDataset()
    stored.data, stored.slices = stored.collate(listed)
    compare("Stored graphs", stored, Collater(None), 4, 128)
    compare("Stored graphs that have been cached", stored, Collater(None), 4, 128)
    compare("A list of graphs", listed, Collater(None), batch_size=128)


class Windows(data.Dataset):
    def __init__(self, path, is_random=False, maps_anew=False):
        self.path, self.is_random, self.maps_anew = path, is_random, maps_anew
        self.tokens = np.memmap(path, np.uint16, "r")

    def __len__(self):
        return 4 * ROWS

    def __getitem__(self, index):
        tokens = np.memmap(self.path, np.uint16, "r") if self.maps_anew else self.tokens
        start = random.randrange(len(tokens) - WINDOW) if self.is_random else index * WINDOW
        chunk = torch.from_numpy(tokens[start : start + WINDOW + 1].astype(np.int64))
        return chunk[:-1], chunk[1:]


def windows():
    with tempfile.NamedTemporaryFile() as file:
        np.ones(4 * ROWS * WINDOW + 1, np.uint16).tofile(file.name)
        compare("Windows of a mapped file", Windows(file.name), target=2.5)
        compare("Windows at random starts", Windows(file.name, is_random=True), target=2.5)
        compare("Windows, mapped for each sample", Windows(file.name, maps_anew=True), target=2.5)


def main():
    datasets.disable_progress_bars()
    text()
    graphs()
    windows()


if __name__ == "__main__":
    main()
