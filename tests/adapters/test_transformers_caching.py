"""Tokenizers, image processors and feature extractors: cached item by item, and the same."""

import pickle
import random

import datasets
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from PIL import Image
from same_batches import assert_same, ran
from tokenizers import models, normalizers, pre_tokenizers, processors
from torch.utils import data
from toy_data import Calls

import stoker
from stoker.adapters.datasets.caching import decodes_media
from stoker.adapters.transformers import tokenizer_state
from stoker.compat.tokenizers import is_same_model
from stoker.fallback import Event
from stoker.inspection.survey import Survey
from stoker.patching.pure_calls import fingerprint, ledger

WORDS = ["the", "a", "cat", "Cat", "dogs", "sat", "on", "mats", "and", "ran", "é"]
_PIECES = "[UNK] [PAD] [CLS] [SEP] the a cat dog mat sat on and ran ##s e"
PIECES = _PIECES.split()


@pytest.fixture(autouse=True)
def all_is_costly(monkeypatch):
    """So that no test depends on how long a call takes."""
    monkeypatch.setattr(ledger, "HIT_SECONDS", -1.0)


def compare(make, items, batch_size=3, edits=(list, list, list)):
    """`make` gets shuffled batches of items. Gives the count of hits, and the reasons."""
    dataset = Calls(items.__getitem__, len(items))
    loaders = [
        kind(dataset, batch_size, shuffle=True, collate_fn=make)
        for kind in (stoker.DataLoader, data.DataLoader)
    ]
    for number, edit in enumerate(edits):
        edit()
        ours, theirs = (torch.manual_seed(number) and list(loader) for loader in loaders)
        assert list(map(described, ours)) == list(map(described, theirs))
    return ran(loaders[0])[Event.CACHE_HIT], list(ran(loaders[0]).reasons)


def described(batch):
    """Types, values and strides, and all that a tokenizer's `Encoding`s hold."""
    if type(batch) is list:
        return list(map(described, batch))
    if type(batch) is transformers.BatchEncoding:
        encodings = pickle.loads(pickle.dumps(batch)).encodings
        return fingerprint(batch.data), batch.n_sequences, list(map(spelled, encodings))
    digest = fingerprint(batch)
    assert digest
    return digest


def spelled(encoding):
    names = "ids type_ids tokens offsets word_ids sequence_ids attention_mask special_tokens_mask"
    return [getattr(encoding, name) for name in names.split()], [
        *map(spelled, encoding.overflowing)
    ]


def new_tokenizer(model=None, **options):
    vocabulary = {piece: number for number, piece in enumerate(PIECES)}
    backend = tokenizers.Tokenizer(model or models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="[PAD]", unk_token="[UNK]", **options
    )


def sentences(count=9):
    pick = random.Random(0)
    return [" ".join(pick.choices(WORDS, k=length)) for length in range(1, count + 1)]


def random_call(pick):
    settings = {"padding": pick.choice([False, True, "max_length"])}
    if settings["padding"] == "max_length" or pick.random() < 0.5:
        settings |= {"truncation": True, "max_length": pick.choice([8, 12, 40])}
    if settings["padding"]:
        settings["return_tensors"] = pick.choice([None, "pt", "np"])
        settings["pad_to_multiple_of"] = pick.choice([None, 4])
    for name in ("add_special_tokens", "return_token_type_ids", "return_special_tokens_mask"):
        settings[name] = pick.random() < 0.6
    return settings | {"is_split_into_words": pick.random() < 0.3}


@pytest.mark.parametrize("seed", range(24))
def test_any_usual_call_is_cached_text_by_text(seed):
    pick = random.Random(seed)
    tokenizer = new_tokenizer(padding_side=pick.choice(["left", "right"]))
    settings, is_pair, is_batch = random_call(pick), pick.random() < 0.4, seed % 3
    texts = [it.split() if settings["is_split_into_words"] else it for it in sentences()]

    def make(batch):
        columns = [batch, [it[:3] for it in batch]][: 1 + is_pair]
        calls = [columns] if is_batch else zip(*columns, strict=True)
        made = [tokenizer(*call, **settings) for call in calls]
        # Encodings that are used in the fetch are stored. The others are made afterwards.
        return described(made) if seed % 4 else made

    hits, reasons = compare(make, texts)
    assert hits >= len(texts) and not reasons


@pytest.mark.parametrize(
    "call",
    [
        lambda it, text: it(text, return_offsets_mapping=True),
        lambda it, text: it(text, text_target=text[:5], return_tensors="pt"),
        lambda it, text: it(text, max_length=6, truncation=True, return_overflowing_tokens=True),
        lambda it, text: it.encode(text, return_tensors="pt"),
    ],
)
def test_any_other_call_is_cached_whole(call):
    tokenizer = new_tokenizer()
    assert compare(lambda batch: [call(tokenizer, it) for it in batch], sentences()) == (18, [])


EDITS = {
    "padding side": lambda it: setattr(it, "padding_side", "left"),
    "pad token": lambda it: setattr(it, "pad_token", "[SEP]"),
    "a list, in place": lambda it: it.model_input_names.remove("attention_mask"),
    "a new token": lambda it: it.add_tokens(["dogs"]),
    "a known word as a token": lambda it: it.add_tokens(["a"]),
    "normalizer": lambda it: setattr(it.backend_tokenizer.normalizer, "lowercase", False),
    "model": lambda it: setattr(it.backend_tokenizer.model, "max_input_chars_per_word", 2),
    "post-processor": lambda it: setattr(it.backend_tokenizer, "post_processor", None),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_between_two_calls_of_one_fetch_shows(name):
    def make(batch):
        tokenizer = new_tokenizer(model_input_names=["input_ids", "attention_mask"])
        before = [tokenizer(batch, padding=True) for _ in range(3)]
        EDITS[name](tokenizer)
        after = [tokenizer(batch, padding=True) for _ in range(3)]
        assert described(before) != described(after)
        return before + after

    assert compare(make, sentences(), 9, [list])[0] == 18


def test_encodings_that_are_first_used_after_an_edit_are_those_of_their_call():
    tokenizer, texts = new_tokenizer(), sentences()
    wanted = [described(tokenizer(text)) for text in texts]
    loader = stoker.DataLoader(Calls(lambda i: tokenizer(texts[i]), 9), 9, collate_fn=list)
    (_,), (batch,) = list(loader), list(loader)
    tokenizer.add_tokens(["dogs"])
    assert described(batch) == wanted and ran(loader)[Event.CACHE_HIT] >= 7


@pytest.mark.parametrize("can_tell", [True, False])
def test_a_model_that_is_replaced_by_one_of_the_same_size_shows(can_tell, monkeypatch):
    if not can_tell:
        monkeypatch.setattr("stoker.compat.tokenizers._shows_models", lambda: False)
    tokenizer, pieces = new_tokenizer(), [*PIECES[:-3], *PIECES[:-4:-1]]
    other = models.WordPiece(dict(zip(pieces, range(99), strict=False)), unk_token="[UNK]")
    edits = list, list, lambda: setattr(tokenizer.backend_tokenizer, "model", other)
    assert compare(tokenizer, sentences(), edits=edits)[0]


def test_a_new_token_shows_among_many():
    tokenizer = new_tokenizer(additional_special_tokens=[f"<{n}>" for n in range(40)])
    edits = list, list, lambda: tokenizer.add_tokens(["dogs"]), lambda: tokenizer.add_tokens(["a"])
    assert compare(tokenizer, sentences(), edits=edits)[0]


def test_a_hit_leaves_its_settings_in_the_native_tokenizer():
    tokenizer = new_tokenizer()

    def make(batch):
        tokenizer(batch, padding=True)
        tokenizer(batch, truncation=True, max_length=5)
        return tokenizer.backend_tokenizer.truncation, tokenizer.backend_tokenizer.padding

    assert compare(make, sentences())[0]


def test_encodings_pass_for_a_list():
    def make(batch):
        made = tokenizer(batch).to("cpu")
        parts = made[:2], made.encodings + [], [] + made.encodings, made.encodings.copy()  # noqa: RUF005
        return isinstance(made.encodings, list), [type(it) is list for it in parts]

    tokenizer = new_tokenizer()
    assert compare(make, sentences())[0]


def test_a_tokenizer_that_keeps_changing_is_not_read_for_each_call(monkeypatch):
    def sample(index):
        tokenizer.src_lang = index % 7
        return tokenizer("a cat")["input_ids"]

    tokenizer, read, reads = new_tokenizer(), tokenizer_state.State, []
    monkeypatch.setattr(tokenizer_state, "State", lambda *args: reads.append(1) or read(*args))
    loader = stoker.DataLoader(Calls(sample, 40), 40, collate_fn=list)
    assert list(loader) == [[sample(0)] * 40] and len(reads) <= tokenizer_state.KEPT_STATES
    assert "keep changing" in "".join(ran(loader).reasons)


def test_threads_that_share_a_tokenizer_keep_their_own_settings():
    def sample(index):
        text = "a cat " * 200 + "e " * index
        return len(tokenizer(text, truncation=True, max_length=5 + index % 3)["input_ids"])

    tokenizer = new_tokenizer()
    loader = stoker.DataLoader(Calls(sample, 96), 96, collate_fn=list, threads=4)
    assert [*loader, *loader] == [[5, 6, 7] * 32] * 2 and ran(loader)[Event.CACHE_HIT]


def test_only_a_model_is_looked_into():
    model = models.BPE()
    assert is_same_model(model, model) and not is_same_model(None, None)


def test_bpe_dropout_is_not_cached():
    pieces = {piece: number for number, piece in enumerate([*PIECES[:4], "a", "aa"])}
    tokenizer = new_tokenizer(models.BPE(pieces, [("a", "a")], dropout=0.5))
    dataset = Calls(lambda i: tuple(tokenizer("a" * 40)["input_ids"]), 8)
    loader = stoker.DataLoader(dataset, 8, collate_fn=set)
    assert len(next(iter(loader))) > 2 and "BPE dropout" in "".join(ran(loader).reasons)


def pictures(kind="pil"):
    noise = np.random.default_rng(0)
    arrays = [noise.integers(256, size=(30 + 5 * n, 50, 3), dtype=np.uint8) for n in range(6)]
    return {"pil": list(map(Image.fromarray, arrays)), "array": arrays}[kind]


SQUARE, SHORT = {"height": 16, "width": 16}, {"shortest_edge": 20}
PROCESSORS = {
    "ViT": {"size": SQUARE},
    "CLIP": {"size": SHORT, "crop_size": SQUARE},
    "ConvNext": {"size": SHORT},
    "Siglip": {"size": SQUARE, "do_normalize": False},
}


@pytest.mark.parametrize("tensors", ["pt", "np", None])
@pytest.mark.parametrize("backend", ["", "Pil"])
@pytest.mark.parametrize("name", PROCESSORS)
def test_an_image_processor_is_cached_image_by_image(name, backend, tensors):
    processor = getattr(transformers, f"{name}ImageProcessor{backend}")(**PROCESSORS[name])
    edits = list, list, lambda: setattr(processor, "rescale_factor", 1 / 200)
    images = pictures("array" if tensors == "np" else "pil")
    hits, reasons = compare(lambda it: processor(it, return_tensors=tensors), images, edits=edits)
    assert hits >= len(images) and not reasons


@pytest.mark.parametrize(("threads", "first_with_zeros"), [(2, 0), (1, 4)])
def test_a_processor_that_edits_its_mask_does_so_each_time(threads, first_with_zeros):
    def sample(index):
        processor(images[index], mask := images[index][..., 0] % 3 + (index < first_with_zeros))
        return mask.tobytes()

    processor = transformers.SegformerImageProcessorPil(size=SQUARE, do_reduce_labels=True)
    images = pictures("array")
    loader = stoker.DataLoader(Calls(sample, 6), 6, collate_fn=list, threads=threads)
    assert [*loader, *loader] == [list(map(sample, range(6)))] * 2


@pytest.mark.parametrize("loads", [False, True])
def test_an_image_whose_result_is_in_the_cache_is_not_decoded(image_folder, loads):
    processor = transformers.ViTImageProcessor(size=SQUARE)
    paths = sorted(image_folder.glob("class1/0*.jpg"))

    def sample(index):
        image = Image.open(paths[index])
        if loads:
            assert image.load()  # It is then lazy only once the cache has it.
        return processor(image.convert("RGB"), return_tensors="pt").pixel_values

    loader = stoker.DataLoader(Calls(sample, len(paths)), 2)
    list(loader)
    ran(loader).clear()
    assert_same(list(loader), list(data.DataLoader(loader.dataset, 2)))
    assert ran(loader)[Event.CACHE_HIT] >= len(paths) and not ran(loader)[Event.PILLOW_DECODE]


@pytest.mark.parametrize("name", ["DetrImageProcessor", "DetrImageProcessorPil"])
def test_a_detector_is_cached_with_its_annotations(name):
    size, padded = {"max_height": 24, "max_width": 24}, {"height": 24, "width": 28}
    processor = getattr(transformers, name)(size=size, pad_size=padded)
    box = {"bbox": [2, 3, 9, 9], "category_id": 1, "area": 81}

    def one(image):
        annotations = {"image_id": 1, "annotations": [box]}
        return processor(images=image, annotations=annotations, return_tensors="pt")

    hits, reasons = compare(lambda batch: list(map(one, batch)), pictures())
    assert hits >= 12 and not reasons


def test_another_processor_is_cached_whole_and_one_that_draws_is_not():
    masking = transformers.SegformerImageProcessor(size=SQUARE)
    found = compare(lambda it: [masking(im, im.convert("L")) for im in it], pictures())
    assert found == (12, [])
    drawing = transformers.FlavaImageProcessor(return_image_mask=True)
    hits, reasons = compare(lambda it: random.seed(0) or drawing(it[0]), pictures(), edits=[list])
    assert not hits and "may draw random numbers" in reasons[0]


def test_a_processor_of_text_and_images_is_cached_by_its_parts():
    images = transformers.CLIPImageProcessor(**PROCESSORS["CLIP"])
    both = transformers.CLIPProcessor(image_processor=images, tokenizer=new_tokenizer())

    def make(batch):
        texts, images = map(list, zip(*batch, strict=True))
        return both(text=texts, images=images, padding=True, return_tensors="pt").data

    hits, reasons = compare(make, list(zip(sentences(6), pictures(), strict=True)))
    assert hits > 12 and not reasons


EXTRACTORS = {
    "Whisper": {"chunk_length": 1, "feature_size": 8},
    "AST": {"max_length": 30, "num_mel_bins": 8},
    "Wav2Vec2": {},
}


@pytest.mark.parametrize("name", EXTRACTORS)
def test_a_feature_extractor_is_cached_clip_by_clip(name):
    extractor = getattr(transformers, f"{name}FeatureExtractor")(**EXTRACTORS[name])
    clips = [np.random.default_rng(n).normal(size=4000 + n) for n in range(4)]
    settings = {"sampling_rate": 16_000, "return_tensors": "pt", "return_attention_mask": True}
    calls = [lambda batch: [extractor(clip, **settings) for clip in batch]]
    if name != "Wav2Vec2":
        calls.append(lambda batch: extractor(batch, **settings))
    for call in calls:
        hits, reasons = compare(call, clips, 2)
        assert hits >= 8 and not reasons


def test_only_a_column_of_sound_has_its_decoder_imported_early():
    rows = datasets.Dataset.from_dict({"file": [{"path": "a", "bytes": None}]})
    assert decodes_media(Survey(rows.cast_column("file", datasets.Audio())))
    assert not decodes_media(Survey(rows.cast_column("file", datasets.Image())))
