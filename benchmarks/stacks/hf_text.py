"""Hugging Face text: tokenized and padded, packed, and tokenized on the fly."""

import random
from pydoc_data.topics import topics

import datasets
import torch
from transformers import AutoTokenizer, DataCollatorWithPadding, default_data_collator

datasets.disable_progress_bars()


def build(root, n=8000):
    words, r = " ".join(topics.values()).split(), random.Random(0)
    texts = [
        " ".join(words[(s := r.randrange(len(words) - 300)) : s + r.randint(20, 200)])
        for _ in range(n)
    ]
    tok = AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased")
    tok.save_pretrained(f"{root}/tok")
    raw = datasets.Dataset.from_dict({"text": texts, "label": [i % 2 for i in range(n)]})
    raw.save_to_disk(f"{root}/raw")
    done = raw.map(lambda b: tok(b["text"], truncation=True), batched=True, remove_columns=["text"])
    done.save_to_disk(f"{root}/tokenized")
    flat = [t for ids in done["input_ids"] for t in ids]
    blocks = [flat[i : i + 1024] for i in range(0, len(flat) - 1024, 1024)]
    datasets.Dataset.from_dict(
        {"input_ids": blocks, "attention_mask": [[1] * 1024] * len(blocks), "labels": blocks}
    ).save_to_disk(f"{root}/packed")


def make(root):
    tok = AutoTokenizer.from_pretrained(f"{root}/tok")
    return datasets.load_from_disk(f"{root}/tokenized"), {
        "batch_size": 32,
        "shuffle": True,
        "collate_fn": DataCollatorWithPadding(tok),
    }


def make_packed(root):
    return datasets.load_from_disk(f"{root}/packed"), {
        "batch_size": 8,
        "shuffle": True,
        "collate_fn": default_data_collator,
    }


class Reviews(torch.utils.data.Dataset):
    def __init__(self, texts, labels, tokenizer):
        self.texts, self.labels, self.tokenizer = texts, labels, tokenizer

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, i):
        enc = self.tokenizer(
            self.texts[i],
            max_length=256,
            padding="max_length",
            truncation=True,
            return_tensors="pt",
        )
        return {
            "input_ids": enc["input_ids"].flatten(),
            "attention_mask": enc["attention_mask"].flatten(),
            "labels": torch.tensor(self.labels[i]),
        }


def make_fly(root):
    raw = datasets.load_from_disk(f"{root}/raw")[:3200]
    return Reviews(raw["text"], raw["label"], AutoTokenizer.from_pretrained(f"{root}/tok")), {
        "batch_size": 32,
        "shuffle": True,
    }
