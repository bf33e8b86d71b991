"""Hugging Face's datasets and collators in whole batches, against the libraries themselves."""

import logging
import random
from collections import Counter
from collections.abc import Mapping
from functools import partial

import datasets
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from same_batches import assert_read_whole, assert_same, outcome, ran
from torch.utils import data
from transformers import (
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    DataCollatorForTokenClassification,
    DataCollatorWithPadding,
    DefaultDataCollator,
    default_data_collator,
)
from transformers.trainer_utils import RemoveColumnsCollator

import stoker
from stoker import spot_checks
from stoker.adapters.datasets import table
from stoker.adapters.transformers.padding import Padding
from stoker.fallback import Event
from stoker.loader.execution import row_copy

ROWS = 30
FORMATS = (None, "torch", "numpy")


def make_tokenizer(**settings):
    words = ["[UNK]", "[MASK]", "[CLS]", "[PAD]", *(f"w{n}" for n in range(46))]
    model = tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]")
    special = {f"{name}_token": f"[{name.upper()}]" for name in ("unk", "mask", "cls", "pad")}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(model), **special | settings
    )


def columns(names, seed=0, shortest=1, longest=20):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(shortest, longest + 1, ROWS)

    def tokens(below, sizes=lengths):
        return [rng.integers(below, size=size).tolist() for size in sizes]

    made = {
        "input_ids": tokens(50),
        "attention_mask": tokens(2),
        "token_type_ids": tokens(2),
        "special_tokens_mask": tokens(2),
        "labels": tokens(9),
        "label_ids": tokens(9, [3] * ROWS),
        "target": tokens(50, rng.integers(1, 9, ROWS)),
        "label": rng.integers(3, size=ROWS).tolist(),
        "score": rng.random(ROWS).tolist(),
        "scores": rng.random((ROWS, 2)).tolist(),
        "flag": (rng.random(ROWS) < 0.5).tolist(),
        "grid": rng.integers(9, size=(ROWS, 2, 3)).tolist(),
        "text": [f"row {n}" for n in range(ROWS)],
    }
    return {name.partition("=")[0]: made[name.rpartition("=")[2]] for name in names.split()}


def arrow(names, **options):
    return datasets.Dataset.from_dict(columns(names, **options))


def rearranged(dataset, rng):
    """In several record batches, and in another order."""
    if rng.random() < 0.7:
        parts = [dataset.select(range(start, start + 10)) for start in (10, 0, 20)]
        dataset = datasets.concatenate_datasets(parts)
    dataset = rng.choice([dataset, dataset.shuffle(seed=1), dataset.select(range(1, ROWS, 2))])
    dataset = dataset.with_format(rng.choice(FORMATS))
    return data.Subset(dataset, range(len(dataset) - 1, 1, -1)) if rng.random() < 0.3 else dataset


def plain(batches):
    return [(type(b), dict(b)) if isinstance(b, Mapping) else b for b in batches]


def compared(dataset, collator=lambda: None, size=4, edit=None, **options):
    """Gives stoker's loader. Each side gets a new collator, and two epochs."""
    loaders = []

    def run(kind):
        loaders.append(loader := kind(dataset, size, True, collate_fn=collator(), **options))
        batches = []
        for epoch in range(2):
            for number, batch in enumerate(loader):
                batches.append(batch)
                if edit and (epoch, number) == (0, 2):
                    edit(loader)
        return plain(batches)

    wanted = outcome(run, data.DataLoader)
    assert_same(outcome(run, stoker.DataLoader), wanted)
    return loaders[-1]


def explained(loader):
    return " ".join(loader.explain().split())


@pytest.fixture(autouse=True)
def unchecked_so_far(monkeypatch):
    monkeypatch.setattr(spot_checks, "_samples_left", Counter())
    monkeypatch.setattr(spot_checks, "_turned_off", {})


def random_case(rng):
    """A collator's factory, and columns that suit it."""
    names = rng.choice([["input_ids"], ["input_ids", "attention_mask"]])
    tokenizer = make_tokenizer(padding_side=rng.choice(["left", "right"]), model_input_names=names)
    multiple = {"pad_to_multiple_of": rng.choice([None, 8])}
    padding = rng.choice([{}, {"padding": "longest"}, {"padding": "max_length", "max_length": 21}])
    kind, settings, labels = rng.choice(
        [
            (DataCollatorWithPadding, padding, ["", "label", "label=score", "label_ids"]),
            (DataCollatorForTokenClassification, padding, ["", "labels", "label=labels"]),
            (DataCollatorForSeq2Seq, padding, ["", "labels=target"]),
            (DataCollatorForLanguageModeling, {"mlm": rng.random() < 0.6}, [""]),
        ]
    )
    optional = [*names[1:], "token_type_ids", "special_tokens_mask", "scores", "flag", "grid"]
    chosen = ["input_ids", rng.choice(labels), *rng.sample(optional, rng.randrange(4))]
    rng.shuffle(chosen)
    return lambda: kind(tokenizer, **settings, **multiple), " ".join(chosen)


@pytest.mark.parametrize("seed", range(30))
def test_padded_batches_are_the_librarys(seed):
    collator, names = random_case(rng := random.Random(seed))
    dataset = rearranged(arrow(names, seed=seed), rng)
    assert_read_whole(compared(dataset, collator, rng.choice([1, 4, 13])))


@pytest.mark.parametrize("seed", range(16))
def test_unpadded_batches_are_the_librarys(seed):
    rng = random.Random(seed)
    label = rng.choice(["labels", "label", "label=score", "label=flag", "label_ids"])
    more = rng.sample(["score", "scores", "flag", "text", "attention_mask"], 3)
    dataset = rearranged(arrow(" ".join(["input_ids", label, *more]), shortest=20), rng)
    collator = rng.choice([default_data_collator, DefaultDataCollator(), None])
    assert_read_whole(compared(dataset, lambda: collator, rng.choice([1, 4, 13])))


@pytest.mark.parametrize("style", FORMATS)
def test_narrow_and_fixed_size_columns(style):
    values = columns("input_ids score grid scores", shortest=20)
    kinds = {
        "input_ids": datasets.Sequence(datasets.Value("uint8"), length=20),
        "score": datasets.Value("float32"),
        "grid": datasets.Array2D((2, 3), "int16"),
        "scores": datasets.LargeList(datasets.Value("float64")),
    }
    dataset = datasets.Dataset.from_dict(values, datasets.Features(kinds)).with_format(style)
    assert_read_whole(compared(dataset, lambda: default_data_collator))


def test_offsets_are_dropped_only_if_the_library_drops_them():
    dataset, tokenizer = arrow("input_ids offset_mapping=grid"), make_tokenizer()
    assert_read_whole(compared(dataset, lambda: DataCollatorForLanguageModeling(tokenizer, False)))


def test_filtered_rows_and_chosen_columns(monkeypatch):
    monkeypatch.setattr(table, "JOINED_INDICES", 0)
    monkeypatch.setattr(table, "ROWS_A_TAKE", 1)
    whole = datasets.concatenate_datasets([arrow("text label score grid", seed=n) for n in (0, 1)])
    dataset = whole.filter(lambda row: row["label"])
    for others in (False, True):
        dataset.set_format("torch", ["grid", "label"], output_all_columns=others)
        assert_read_whole(compared(dataset))


def test_a_partial_of_pad_is_a_collator():
    collator = partial(make_tokenizer().pad, pad_to_multiple_of=4, return_tensors="pt")
    assert_read_whole(compared(arrow("input_ids label"), lambda: collator))


@pytest.mark.parametrize("collator", [None, default_data_collator, list])
def test_empty_sets_give_no_batch(collator):
    dataset = arrow("label").with_format("torch")
    for empty in (data.Subset(dataset, []), dataset.filter(lambda row: False)):
        assert list(stoker.DataLoader(empty, 4, collate_fn=collator)) == []


def test_empty_rows_are_padded():
    values = columns("input_ids")
    values["input_ids"][3] = values["input_ids"][17] = []
    dataset, tokenizer = datasets.Dataset.from_dict(values), make_tokenizer()
    assert_read_whole(compared(dataset, lambda: DataCollatorWithPadding(tokenizer), 5))


@pytest.mark.parametrize("style", ["torch", "numpy"])
@pytest.mark.parametrize("names", ["input_ids text label flag", "scores grid target"])
def test_another_collate_fn_gets_the_librarys_samples(style, names):
    dataset = arrow(names).shuffle(seed=0).with_format(style)

    def copied(samples):
        return [{k: v.clone() if torch.is_tensor(v) else v for k, v in s.items()} for s in samples]

    tally = ran(compared(data.Subset(dataset, range(2, ROWS)), lambda: copied))
    assert tally[Event.WHOLE_FETCH] == tally[Event.SAMPLE_BATCH] > 0


class Made(data.Dataset):
    """Its code is not known."""

    def __init__(self, values, hold):
        self.values, self.hold = values, hold

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        random.random()
        return {name: self.hold(column[index]) for name, column in self.values.items()}


@pytest.mark.parametrize("seed", range(12))
def test_samples_of_other_code_are_collated_as_by_the_library(seed):
    collator, names = random_case(rng := random.Random(seed))
    hold = rng.choice([lambda value: value, torch.tensor, lambda value: np.array(value)[()]])
    values = columns(names.replace("grid", "").replace("=score", ""))
    tally = ran(compared(Made(values, hold), collator))
    assert tally[Event.WHOLE_COLLATION] == tally[Event.SAMPLE_BATCH] > 0


@pytest.mark.parametrize("by_key", [False, True])
def test_a_collate_fn_that_calls_pad_gets_the_same(by_key):
    tokenizer = make_tokenizer(padding_side="left")

    def collate(samples):
        inputs = {key: [each[key] for each in samples] for key in samples[0]} if by_key else samples
        return tokenizer.pad(inputs, padding="longest", pad_to_multiple_of=8, return_tensors="pt")

    tally = ran(compared(arrow("input_ids score token_type_ids"), lambda: collate, 5))
    assert tally[Event.FUSED_CALL] == 12


def test_a_streams_batches_are_collated():
    stream, tokenizer = arrow("input_ids").to_iterable_dataset(), make_tokenizer()
    loaders = [
        kind(stream, 8, collate_fn=DataCollatorWithPadding(tokenizer))
        for kind in (stoker.DataLoader, data.DataLoader)
    ]
    assert_same(*map(plain, loaders))
    assert ran(loaders[0])[Event.WHOLE_COLLATION] == 4


class Encoded(data.Dataset):
    def __init__(self, encodings, labels):
        self.encodings, self.labels = encodings, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        item = {key: torch.tensor(values[index]) for key, values in self.encodings.items()}
        item["label"] = self.labels[index]
        return item


def test_the_trainers_wrapper_drops_and_logs_columns(caplog):
    dataset = Encoded(columns("input_ids token_type_ids", shortest=20), list(range(ROWS)))
    log, kept = logging.getLogger("trainer"), ["input_ids", "label"]
    with caplog.at_level(logging.INFO, "trainer"):
        loader = compared(
            dataset, lambda: RemoveColumnsCollator(default_data_collator, kept, log, "Model")
        )
    assert_read_whole(loader)
    assert [record.name for record in caplog.records] == ["trainer"] * 2


@pytest.mark.parametrize(("workers", "seed"), [(0, 5), (2, None), (2, 5)])
def test_masks_are_drawn_as_by_the_library(workers, seed):
    tokenizer = make_tokenizer()
    loader = compared(
        arrow("input_ids"),
        lambda: DataCollatorForLanguageModeling(tokenizer, seed=seed),
        num_workers=workers,
    )
    assert ran(loader)[Event.WHOLE_BATCH] >= 12


def test_auto_draws_the_same_masks_as_with_the_librarys_collator():
    collator, dataset = DataCollatorForLanguageModeling(make_tokenizer()), arrow("input_ids")

    def run(collate_fn):
        return plain(stoker.DataLoader(dataset, 4, collate_fn=collate_fn, num_workers="auto"))

    assert_same(outcome(run, collator), outcome(run, lambda samples: collator(samples)))


def test_a_model_shifts_the_labels():
    sizes = {"d_model": 4, "d_ff": 4, "d_kv": 2, "num_layers": 1, "num_heads": 1, "vocab_size": 50}
    config = transformers.T5Config(decoder_start_token_id=2, **sizes)
    model, tokenizer = transformers.T5ForConditionalGeneration(config), make_tokenizer()
    dataset = arrow("input_ids labels=target")
    assert_read_whole(compared(dataset, lambda: DataCollatorForSeq2Seq(tokenizer, model)))


EDITS = [
    lambda loader: setattr(loader.collate_fn.tokenizer, "padding_side", "left"),
    lambda loader: setattr(loader.collate_fn.tokenizer, "pad_token", "[CLS]"),
    lambda loader: setattr(loader.collate_fn, "pad_to_multiple_of", 32),
    lambda loader: setattr(loader.collate_fn.tokenizer, "pad", lambda samples, **_: {"n": 1}),
    lambda loader: loader.dataset.set_format(columns=["input_ids"]),
]


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("workers", [0, 1])
def test_edits_show_when_they_would_in_torch(edit, workers):
    dataset = arrow("input_ids label")

    def collator():
        dataset.reset_format()
        return DataCollatorWithPadding(make_tokenizer())

    options = {"num_workers": workers, "persistent_workers": workers > 0}
    loader = compared(dataset, collator, edit=edit, **options)
    assert ran(loader)[Event.WHOLE_BATCH] >= 3
    assert ("no worker process" in explained(loader)) == bool(workers)


def test_workers_take_over_from_slow_reads(monkeypatch):
    monkeypatch.setattr(row_copy, "SNAPSHOT_READ_SECONDS", 0)
    collator = DataCollatorWithPadding(make_tokenizer())
    loader = compared(arrow("input_ids"), lambda: collator, 2, num_workers=1)
    assert_read_whole(loader)
    assert "1 worker process" in explained(loader)


def test_the_librarys_warning_and_errors_are_kept():
    tokenizer, dataset = make_tokenizer(), arrow("input_ids")
    loader = stoker.DataLoader(dataset, 4, collate_fn=DataCollatorWithPadding(tokenizer, True, 8))
    with pytest.warns(UserWarning, match="`max_length` is ignored") as caught:
        assert len(list(loader)) <= len(caught)
    assert_read_whole(loader)
    for collator, message in [
        (DataCollatorWithPadding(tokenizer, "max_length", 2), "Unable to create tensor"),
        (DataCollatorWithPadding(make_tokenizer(pad_token=None)), "does not have a padding token"),
        (default_data_collator, "expected sequence of length"),
    ]:
        with pytest.raises(ValueError, match=message):
            list(stoker.DataLoader(dataset, 4, collate_fn=collator))


def test_missing_values_take_the_ordinary_way():
    values = columns("label score")
    values["score"][7] = None
    dataset = datasets.Dataset.from_dict(values).with_format("torch")
    assert any("missing values" in reason for reason in ran(compared(dataset)).reasons)


def test_subclasses_and_transforms_run_as_written():
    class Doubled(DataCollatorWithPadding):
        def __call__(self, features):
            return super().__call__(features * 2)

    tokenizer, dataset = make_tokenizer(), arrow("input_ids")
    assert "__call__ is overridden" in explained(compared(dataset, lambda: Doubled(tokenizer)))
    dataset.set_transform(lambda rows: {"input_ids": [ids[:5] for ids in rows["input_ids"]]})
    loader = compared(dataset, lambda: DataCollatorWithPadding(tokenizer))
    assert "has a transform" in explained(loader)
    assert ran(loader)[Event.WHOLE_COLLATION]


def test_a_difference_from_the_library_turns_the_path_off(monkeypatch):
    monkeypatch.setenv("STOKER_STRICT", "0")
    monkeypatch.setattr(Padding, "rounded", lambda self, length: length + 1)
    collator = DataCollatorWithPadding(make_tokenizer())
    with pytest.warns(UserWarning, match="the batches differ"):
        loader = compared(arrow("input_ids"), lambda: collator)
    assert any("differed from the library" in reason for reason in ran(loader).reasons)


def test_the_trainers_own_loader_reads_whole_batches(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, input_ids, attention_mask, labels):
            raise NotImplementedError

    trainer = transformers.Trainer(
        Model(),
        transformers.TrainingArguments(tmp_path, use_cpu=True, report_to=[]),
        DataCollatorWithPadding(make_tokenizer()),
        train_dataset=arrow("input_ids label text"),
    )
    wanted = plain(trainer.get_train_dataloader())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(data.DataLoader, "_get_iterator", data.DataLoader._get_iterator)
        patch.setattr("stoker.loader.swap._swapped", False)
        stoker.enable()
        assert_same(plain(loader := trainer.get_train_dataloader()), wanted)
    assert_read_whole(loader.base_dataloader)
