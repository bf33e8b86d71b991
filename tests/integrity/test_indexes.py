import numpy as np
import pytest
import torch

import stoker
from stoker.integrity.files.copies import indexes
from stoker.integrity.files.copies.inverted_file import InvertedFileIndex

IMAGES, COPIES = 2_200, 50


def unit_vectors(count):
    vectors = np.random.default_rng(count).standard_normal((count, 48), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def dataset():
    """The last images are noisy, mirrored copies of the first."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(IMAGES, 1, 10, 10, generator=generator)
    images = 250 * torch.nn.functional.interpolate(coarse, 32, mode="bilinear")
    noise = 5 * torch.rand(COPIES, 1, 32, 32, generator=generator)
    images[-COPIES:] = images[:COPIES].flip(-1) + noise
    return torch.utils.data.TensorDataset(images.byte())


@pytest.mark.parametrize("count", [10, 5_000])
def test_probing_every_cluster_gives_the_exact_neighbours(count):
    vectors, queries = unit_vectors(count), unit_vectors(300)
    index = InvertedFileIndex(queries, clusters=6, rounds=3, probes=6, min_score=0.1)
    index.add(vectors[4:], 4)
    index.add(vectors[:4], 0)
    scores, hits = index.search(queries, 8)
    exact = -np.sort(-queries @ vectors.T)[:, :8]
    assert np.array_equal(hits >= 0, exact > 0.1)
    assert np.allclose(scores[hits >= 0], exact[hits >= 0], atol=1e-5)
    assert np.allclose(np.einsum("qd,qkd->qk", queries, vectors[hits])[hits >= 0], exact[hits >= 0])


def test_identical_vectors_are_found():
    vectors = unit_vectors(1).repeat(500, axis=0)
    index = InvertedFileIndex(vectors, clusters=4, rounds=2, probes=2, min_score=0.5)
    index.add(vectors, 0)
    assert (index.search(vectors, 8)[1] >= 0).all()


@pytest.mark.parametrize("with_faiss", [False, True])
def test_a_large_scan_finds_the_same_copies_with_and_without_faiss(
    dataset, monkeypatch, with_faiss
):
    if with_faiss and not indexes._has_faiss():
        pytest.skip("needs faiss")
    if with_faiss:
        monkeypatch.setattr(indexes, "FAISS_NEEDED", 0)
    monkeypatch.setattr(indexes, "_has_faiss", lambda: with_faiss)
    findings = stoker.check(dataset).findings
    groups = sorted(group for f in findings if f.kind == "duplicate" for group in f.samples)
    assert groups == [[n, IMAGES - COPIES + n] for n in range(COPIES)]


def test_a_scan_that_needs_faiss_names_the_extra(dataset, monkeypatch):
    monkeypatch.setattr(indexes, "FAISS_NEEDED", 2_000)
    monkeypatch.setattr(indexes, "_has_faiss", lambda: False)
    with pytest.raises(ImportError, match=r"2,200 images.*more than 2,000.*\[large-scans\]"):
        stoker.check(dataset)
