import csv
import gzip
import io
import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from annotated_sets import scenes

import stoker
from stoker.cli import main
from stoker.integrity.copy_findings import CopyMember, of_groups
from stoker.integrity.pipeline import limits

FORMATS = ["jsonl", "csv", "tsv", "parquet", "json", "jsonl.gz"]


def reviews(count, seed):
    rng = random.Random(seed)
    return [
        {
            "id": f"{seed}-{number}",
            "text": " ".join(f"w{int(rng.paretovariate(0.3)) % 5000}" for _ in range(20))
            + ', "ok"',
            "label": ["good", "bad"][number % 2],
        }
        for number in range(count)
    ]


def write(folder, suffix, **splits):
    for split, rows in splits.items():
        path, text = folder / f"{split}.{suffix}", io.StringIO()
        if suffix == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
            continue
        if suffix in ("csv", "tsv"):
            writer = csv.DictWriter(text, list(rows[0]), delimiter="," if suffix == "csv" else "\t")
            writer.writeheader()
            writer.writerows(rows)
        else:
            text.write(
                json.dumps(rows)[:-1].replace("}, ", "},\n") + "]"
                if suffix == "json"
                else "\n".join(map(json.dumps, rows))
            )
        path.write_bytes(
            (gzip.compress if suffix.endswith("gz") else bytes)(text.getvalue().encode())
        )
    return folder


def found(result, suffix="jsonl"):
    """By kind, each group's indices."""
    first = 2 if suffix in ("csv", "tsv") else 1
    return {
        f.kind: [
            [n if type(n) is int else int(n.rpartition(":")[2]) - first for n in g]
            for g in f.samples
        ]
        for f in result.findings
    }


@pytest.mark.parametrize("suffix", FORMATS)
def test_text_in_each_format(tmp_path, suffix):
    train, val = reviews(300, 0), reviews(60, 1)
    train[0]["text"] = train[2]["text"] = val[0]["text"] = "Thanks!"
    test = [row | {"label": None} for row in reviews(20, 2)]
    result = stoker.check(write(tmp_path, suffix, train=train, validation=val, test=test))
    assert result.summary().startswith("Found nothing wrong in 380 rows.")
    assert result.unexamined == ["The values of the column id."]
    assert result.class_counts == {
        "train": {"bad": 150, "good": 150},
        "val": {"bad": 30, "good": 30},
    }
    val[4]["text"] = train[10]["text"]
    val[6]["text"] = f" {train[12]['text'].upper()}!"
    val[8]["text"] = "changed " + train[14]["text"].partition(" ")[2]
    train[21]["text"] = train[20]["text"]
    train[30]["text"], train[31]["text"], train[40]["label"] = " ", None, None
    result = stoker.check(write(tmp_path, suffix, train=train, validation=val))
    assert found(result, suffix) == {
        "leakage": [[10, 4], [12, 6], [14, 8]],
        "label-conflict": [[20, 21]],
        "duplicate": [[20, 21]],
        "bad-values": [[30], [31]],
        "bad-targets": [[40]],
    }
    (leak,) = (f for f in result.findings if f.kind == "leakage")
    assert (
        leak.details["similarity"][:2] == [1, 0.99] and 0.7 < leak.details["similarity"][2] < 0.95
    )


def test_near_copies_are_found_among_texts_of_one_template(tmp_path):
    opening = (
        "Below is an instruction that describes a task. Write a response that completes it. " * 2
    )
    train, val = reviews(3000, 0), reviews(300, 1)
    for number in range(100):
        words = train[number]["text"].split()
        words[number % 20] = "changed"
        val[number]["text"] = " ".join(words)
    chats = {
        split: [{"messages": [{"role": "user", "content": opening + row["text"]}]} for row in rows]
        for split, rows in (("train", train), ("test", val))
    }
    leaks = found(stoker.check(write(tmp_path, "jsonl", **chats)))["leakage"]
    assert len(leaks) >= 95 and all(first == second < 100 for first, second in leaks)


def test_rows_that_rightly_share_text(tmp_path):
    """One passage with several questions, and one sentence with a label for each aspect."""
    passages, questions = reviews(10, 0), reviews(40, 1)
    rows = [
        {"context": passages[n % 10]["text"], "question": q["text"]}
        for n, q in enumerate(questions)
    ]
    assert stoker.check(write(tmp_path, "jsonl", a=rows) / "a.jsonl").findings == []
    rows = [
        row | {"aspect": a, "label": a == "food"} for row in questions for a in ("food", "price")
    ]
    assert stoker.check(write(tmp_path, "csv", b=rows) / "b.csv").findings == []


def test_chinese_text_and_a_column_of_splits(tmp_path):
    rng = random.Random(0)
    rows = [
        {"句子": "".join(chr(rng.randrange(0x4E00, 0x5200)) for _ in range(30)), "split": split}
        for split in ["train"] * 30 + ["dev"] * 10
    ]
    rows[35]["句子"] = rows[3]["句子"][:-1] + "好。"
    assert found(stoker.check(write(tmp_path, "jsonl", all=rows))) == {"leakage": [[3, 35]]}


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    rows = reviews(30, 0)
    lines = [f"{r['text'].partition(',')[0]};{r['label'].upper()}" for r in (*rows, rows[3])]
    text = "\ufeffOur reviews;\r\n;\r\n Text ;Label\r\n" + "\r\n;\r\n".join(lines) + "\r\na;b;c"
    (tmp_path / "a.csv").write_text(text, newline="")
    result = stoker.check(tmp_path / "a.csv")
    names = {f.kind: [Path(name).name for name in f.samples[0]] for f in result.findings}
    assert names == {"unreadable": ["a.csv:65"], "duplicate": ["a.csv:10", "a.csv:64"]}
    assert result.bad_files == [] and result.counts == {"row": 31}


def test_quotation_marks_that_are_only_text(tmp_path):
    lines = [f'"{row["text"]}\t{row["label"]}\n'.replace('"ok"', "") for row in reviews(9, 0)]
    (tmp_path / "a.tsv").write_text("".join(lines))
    result = stoker.check(tmp_path / "a.tsv", label_column="column 2")
    assert (result.findings, result.counts) == ([], {"row": 9})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b'text,label\na,b\n"c,d\ne,f\n', "line 3 .* never closed"),
        ("a.csv", "text\ncafé".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", b"\n", "has no rows"),
        ("a.jsonl.gz", gzip.compress(b"{}\n" * 99, mtime=0)[:-9], "cut short"),
        ("a.parquet", b"PAR1", "is damaged"),
        ("a.arrow", b"ARROW1", "is damaged"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(stoker.StokerError, match=cause):
        stoker.check(tmp_path / name)


def test_the_command_takes_a_table_and_its_columns(tmp_path, capsys):
    rows = reviews(20, 0)
    path = write(tmp_path, "jsonl", a=[*rows, rows[0] | {"label": "bad"}]) / "a.jsonl"
    assert main(["check", str(path)]) == 1
    assert main(["check", "--columns", "text", str(path)]) == 0
    assert main(["check", "--columns", "txet", str(path)]) == 2
    assert "has no column txet" in capsys.readouterr().err


def test_hugging_face_images_and_recordings(tmp_path):
    def stored(save):
        save(file := io.BytesIO())
        return {"bytes": file.getvalue(), "path": None}

    def sound(seed):
        noise = np.random.default_rng(seed).uniform(-0.5, 0.5, 800) * bool(seed)
        return stored(lambda file: soundfile.write(file, noise, 8000, format="WAV"))

    rows = [
        {"image": stored(lambda f, s=s: s.image.save(f, "PNG")), "audio": sound(n), "label": n % 2}
        for n, s in enumerate(scenes())
    ]
    rows[14]["image"] = stored(lambda file: scenes()[2].image.save(file, "JPEG"))
    rows[15]["image"]["bytes"] = rows[15]["image"]["bytes"][:200]
    features = {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    for name, own in (
        ("train-0-of-2", rows[:2]),
        ("train-1-of-2", rows[2:12]),
        ("test-0-of-1", rows[12:]),
    ):
        table = pa.Table.from_pylist(own).replace_schema_metadata(notes)
        pq.write_table(table, tmp_path / f"{name}.parquet", row_group_size=4)
    result = stoker.check(tmp_path)
    assert found(result) == {"leakage": [[2, 2]], "unreadable": [[3]], "bad-values": [[0]]}
    assert result.class_counts["train"] == {"cat": 6, "dog": 6} and "test 2" in result.thumbnails
    assert (result.images, result.counts) == (18, {"row": 18, "recording": 18})


@pytest.mark.parametrize("suffix", ["parquet", "npz"])
def test_numbers_are_read_past_the_samples_that_are_fetched(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SAMPLES", 50)
    x = np.random.default_rng(0).random((30_000, 8))
    x[24_321, 3], x[29_000] = np.nan, x[21_000]
    y, path = np.arange(len(x)) % 2, tmp_path
    if suffix == "npz":
        splits = {
            "x_train": x[:25_000],
            "y_train": y[:25_000],
            "x_test": x[25_000:],
            "y_test": y[25_000:],
        }
        np.savez(path := tmp_path / "a.npz", **splits)
    else:
        table = pa.table({f"f{n}": x[:, n] for n in range(8)} | {"y": y})
        pq.write_table(table[:25_000], tmp_path / "train.parquet")
        pq.write_table(table[25_000:], tmp_path / "test.parquet")
    result = stoker.check(path)
    assert found(result) == {"bad-values": [[24_321]], "leakage": [[21_000, 4000]]}
    assert result.class_counts["train"] == {"0": 12_500, "1": 12_500}
    assert not any("all but" in line for line in result.skipped)


def test_rows_of_few_values_are_not_copies(tmp_path):
    rng = np.random.default_rng(0)
    rows = [{"age": int(rng.integers(70)), "floor": int(rng.integers(30))} for _ in range(900)]
    result = stoker.check(write(tmp_path, "csv", train=rows[:700], test=rows[700:]))
    assert result.findings == [] and "equal by chance" in result.skipped[0]


def test_exact_copies_stay_apart_from_near_ones():
    members = [("a", "train", 0), ("a2", "val", 0), ("b", "train", 1)]
    group = [CopyMember(name, split, None, content) for name, split, content in members]
    leak, duplicate = of_groups([(group, 0.8)], "image")
    assert (leak.samples, leak.details["similarity"]) == ([["a", "a2"], ["a2", "b"]], [1, 0.8])
    assert (duplicate.samples, duplicate.details["similarity"]) == ([["a", "b"]], [0.8])


def test_the_image_column_of_a_dataset_in_memory_and_saved(tmp_path):
    datasets = pytest.importorskip("datasets")
    images = [scene.image for scene in scenes()]
    whole = datasets.Dataset.from_dict({"image": [*images, images[2].resize((72, 48))]})
    splits = {"train": whole.select(range(1, 12)), "val": whole.select(range(12, 19))}
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    for result in (stoker.check(**splits), stoker.check(tmp_path)):
        assert found(result)["leakage"] == [[1, 6]] and result.images == 18
    assert result.counts == {"row": 18} and len(result.findings) == 1


def test_labels_in_a_column_with_no_telling_name_and_several_in_a_cell(tmp_path):
    rows = [{"v1": row["label"], "v2": row["text"]} for row in reviews(60, 0)]
    result = stoker.check(write(tmp_path, "csv", a=rows) / "a.csv")
    assert list(result.class_counts.values()) == [{"bad": 30, "good": 30}]
    rows[0]["v1"] = "good, bad"
    assert stoker.check(write(tmp_path, "csv", a=rows) / "a.csv").class_counts == {}


def test_texts_that_are_all_short_are_compared(tmp_path):
    rows = [{"text": f"name{number}"} for number in range(30)]
    result = stoker.check(write(tmp_path, "jsonl", train=rows[:20], test=rows[19:]))
    assert found(result) == {"leakage": [[19, 0]]}


@pytest.mark.parametrize("shape", ["array", "columns", "under a key"])
def test_a_json_document_on_one_line(tmp_path, shape):
    rows = reviews(30, 0)
    rows[7]["text"] = rows[3]["text"]
    columns = {name: {n: row[name] for n, row in enumerate(rows)} for name in rows[0]}
    shapes = {"array": rows, "columns": columns, "under a key": {"version": 1, "examples": rows}}
    name = "reviews.json" if shape == "array" else "train.json"
    (tmp_path / name).write_text(json.dumps(shapes[shape]))
    result = stoker.check(tmp_path)
    assert (result.counts, found(result)) == ({"row": 30}, {"duplicate": [[3, 7]]})


def test_a_split_with_no_rows(tmp_path):
    (finding,) = stoker.check(write(tmp_path, "jsonl", train=reviews(9, 0), test=[])).findings
    assert (finding.kind, finding.samples) == ("missed-samples", [[str(tmp_path / "test.jsonl")]])


def test_parquet_has_its_split_and_its_labels_in_range(tmp_path):
    rows = [row | {"label": n % 3} for n, row in enumerate(reviews(30, 0))]
    rows[4]["label"] = -1
    result = stoker.check(write(tmp_path, "parquet", a=rows) / "a.parquet")
    assert result.splits == [{"name": "train", "role": "train", "samples_seen": 30}]
    assert found(result) == {"bad-values": [[4]]} and list(result.class_counts) == ["train"]
    assert result.summary().startswith("Found 1 warning in 30 rows.")
    signed = [row | {"label": n % 3 - 1} for n, row in enumerate(rows)]
    result = stoker.check(write(tmp_path, "parquet", a=signed))
    assert [finding.severity for finding in result.findings] == ["note"]
