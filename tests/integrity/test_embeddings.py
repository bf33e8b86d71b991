"""`--embeddings`, with the real default model. It is skipped where that can't be downloaded."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from stoker.cli import main
from stoker.integrity.files.suspects import DEFAULT_MODEL

IMAGES_A_CLASS = 15


@pytest.fixture(scope="module")
def downloaded_model():
    transformers = pytest.importorskip("transformers")
    try:
        transformers.AutoModel.from_pretrained(DEFAULT_MODEL, use_safetensors=True)
    except OSError as error:
        pytest.skip(f"needs {DEFAULT_MODEL}: {error}")


def drawn(shape, rng):
    """Circles or stripes, in colours that say nothing about which."""
    background, ink = rng.integers(0, 90, 3), rng.integers(150, 256, 3)
    image = Image.new("RGB", (96, 96), tuple(background.tolist()))
    draw, colour = ImageDraw.Draw(image), tuple(ink.tolist())
    if shape == "circles":
        for x, y, radius in rng.integers((10, 10, 6), (86, 86, 14), (7, 3)).tolist():
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill=colour)
    else:
        slant, gap = rng.integers((-40, 9), (40, 18)).tolist()
        for x in range(-40, 140, gap):
            draw.line((x, 0, x + slant, 96), fill=colour, width=4)
    return image


def test_an_image_in_the_wrong_folder_is_found(downloaded_model, tmp_path):
    rng, data = np.random.default_rng(0), tmp_path / "data"
    for shape in ("circles", "stripes"):
        (data / shape).mkdir(parents=True)
        for number in range(IMAGES_A_CLASS):
            drawn(shape, rng).save(data / shape / f"{number}.png")
    drawn("stripes", rng).save(wrong := data / "circles" / "wrong.png")

    main(["check", "--embeddings", "--json", str(tmp_path / "result.json"), str(data)])

    findings = json.loads((tmp_path / "result.json").read_text())["findings"]
    (suspects,) = [finding for finding in findings if finding["kind"] == "label-suspect"]
    assert suspects["samples"] == [[str(wrong)]]
    assert suspects["details"]["suggested"] == ["stripes"]
