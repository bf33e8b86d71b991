from stoker.integrity.files.file_findings import unreadable


def test_reasons_are_counted_in_plain_words():
    reasons = ["it is a web page"] * 12 + ["it can't be read: Permission denied"] * 2
    reasons.append("it is empty")
    assert unreadable("train", list(range(15)), reasons, 100).evidence == (
        "15 of 100 files can't be used: 12 are web pages; "
        "2 can't be read: Permission denied; 1 is empty."
    )
