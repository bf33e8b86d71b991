"""Cuts text into words, so that letter case, spacing and punctuation don't hide a copy."""

import re
import unicodedata

#: Other signs stay, as they carry the meaning of code and of sums.
_PUNCTUATION = ".,!?;:\"'`"
_SPACED = bytes.maketrans(_PUNCTUATION.encode(), b" " * len(_PUNCTUATION))
#: Dashes, quotation marks, and the stops of Chinese and Japanese.
_WIDE_PUNCTUATION = re.compile("[\u2010-\u2027\u3001-\u3011\u00ab\u00bb\u200b\ufeff]")
#: Scripts that put no space between words. Each character counts as one.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")


def words_of(text: str) -> list[bytes]:
    if text.isascii():
        return text.encode().lower().translate(_SPACED).split()
    text = _WIDE_PUNCTUATION.sub(" ", unicodedata.normalize("NFKC", text).casefold())
    if _UNSPACED.search(text):
        text = " ".join(re.findall(f"{_UNSPACED.pattern}|[^{_UNSPACED.pattern[1:-1]}]+", text))
    return text.encode(errors="replace").translate(_SPACED).split()
