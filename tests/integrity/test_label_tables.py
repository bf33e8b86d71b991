"""Tables of labels as pandas, R and annotation tools save them."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import stoker
from stoker.integrity.files.labels.labelled import LabelOptions, from_table

IDS = [3, 0, 5, 1, 2, 4]
LABELS = ["cat", "cat", "sea lion", "cat", "sea lion", "dog"]
FRAME = pd.DataFrame({"id": IDS, "label": LABELS})
FILES = FRAME.assign(id=[f"{n}.png" for n in IDS]).rename(columns={"id": "file"})
WANTED = dict(zip(IDS, LABELS, strict=True))


@pytest.fixture
def table(tmp_path):
    for number in range(6):
        pixels = np.random.default_rng(number).integers(256, size=(32, 32), dtype="u1")
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    return tmp_path / "labels"


def read(table, text=None, **answers):
    if text is not None:
        table.write_text(text)
    items = from_table(table, table.parent, LabelOptions(**answers)).items
    return {int(item.name[-5]): item.label for item in items}


def lines(form):
    return "".join(form.format(n, label) + "\n" for n, label in WANTED.items())


TEXTS = {
    "index": FRAME.to_csv(),
    "index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "named index": FRAME.reset_index().to_csv(index=False),
    "ids as the index": FRAME.set_index("id").rename_axis(None).to_csv(),
    "numbers for heads": FRAME.set_axis([0, 1], axis=1).to_csv(),
    "index and any heads": FRAME.set_axis(["specimen", "animal"], axis=1).to_csv(),
    "ids and files": FILES.reset_index(names="id").to_csv(index=False),
    "one-hot": pd.get_dummies(FRAME, prefix="", prefix_sep="", dtype=float).to_csv(),
    "one-hot and totals": pd.get_dummies(FILES, columns=["label"]).to_csv() + ",Total,3,1,2",
    "ids with a point": FRAME.astype({"id": float}).to_csv(),
    "dummies": pd.get_dummies(FILES.assign(age=IDS), columns=["label"]).to_csv(index=False),
    "spaces": lines("{}.png {}"),
    "spaces and no suffix": lines("{} {}"),
    "spaces and a split": lines("{}.png {} train"),
    "points": "image,x,y,animal\n" + lines("{0}.png,{0}7,9{0},{1}"),
    "json": FRAME.to_json(),
    "json by file": FILES.set_index("file").to_json(),
    **{way: FRAME.to_json(orient=way) for way in ("index", "split", "table", "records")},
}


@pytest.mark.parametrize("name", TEXTS)
def test_each_image_gets_its_own_label(table, name):
    assert read(table, TEXTS[name]) == WANTED


def test_the_index_in_parquet_is_not_the_id(table):
    FRAME.set_axis([1, 0, 2, 4, 3, 5]).to_parquet(table := table.with_suffix(".parquet"))
    assert read(table) == WANTED


def test_the_index_does_not_stand_in_for_missing_files(table):
    for number in IDS[:4]:
        (table.parent / f"{number}.png").unlink()
    table.write_text(FRAME.to_csv())
    items = from_table(table, table.parent, LabelOptions()).items
    assert (items[-1].name[-5:], items[-1].label) == ("4.png", "dog")
    with pytest.raises(stoker.StokerError, match=r"column id .* names no image.*--path-column 1"):
        read(table, FRAME.assign(id=[f"img_{n}" for n in IDS]).to_csv())


@pytest.mark.parametrize(
    ("text", "asked", "answer", "first"),
    [
        ("image,x,y\n" + lines("{0}.png,{0}7,9{0}"), "label", "y", "93"),
        (FRAME.assign(image_id=range(6)).to_csv(), "path", "id", "cat"),
        (FRAME.to_csv(header=False), "path", "2", None),
        ("file,red,big\n3.png,1,1\n0.png,0,1\n1.png,1,0\n", "label", "red,big", "big, red"),
    ],
)
def test_two_readings_name_the_option(table, text, asked, answer, first):
    with pytest.raises(stoker.StokerError, match=f"--{asked}-column one of"):
        read(table, text)
    if first:
        assert read(table, **{f"{asked}_column": answer})[3] == first


def test_na_is_no_label_unless_the_user_says_so(table):
    table.write_text(FILES.to_csv().replace("dog", "NA"))
    result = stoker.check(labels=table)
    assert list(*result.class_counts.values()) == ["cat", "sea lion"]
    assert "NA" in result.findings[0].evidence and "--missing-labels" in result.findings[0].fix
    assert stoker.check(labels=table, missing_labels="").findings == []


@pytest.mark.parametrize("header", ["file,xmin,ymin,xmax,ymax,class\n", ""])
def test_a_row_for_each_box(table, header):
    boxes = lines("{0}.png,{0},1{0},2{0},3{0},{1}") + "3.png,1,2,8,9,dog\n3.png,2,2,8,9,cat\n"
    table.write_text(header + boxes)
    result = stoker.check(labels=table)
    assert (result.findings, result.images) == ([], 6)
    assert list(result.class_counts.values()) == [{"cat": 3, "dog": 2, "sea lion": 2}]


def test_two_labels_with_no_boxes_conflict_unless_the_user_says_so(table):
    table.write_text(lines("{}.png,{}") + "3.png,dog\n")
    findings = stoker.check(labels=table).findings
    assert findings[0].kind == "label-conflict" and "--multi-label" in findings[-1].fix
    assert stoker.check(labels=table, multi_label=True).findings == []
