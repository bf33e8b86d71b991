"""Takes credentials out of text that is saved or shown.

Results never hold a script's arguments or environment as such. But an error's message, a line of
source or a sample's name may quote them.
"""

import os
import re
import sys
from functools import lru_cache
from itertools import pairwise
from typing import Any

MASK = "***"
#: A shorter value is as likely to be an ordinary word or number of the report.
MIN_LENGTH = 6

_WORDS = r"token|secret|pass(?:word|wd|phrase)|credentials?|auth(?:orization)?"
_NAME = rf"(?:{_WORDS}|(?:api|access|secret|private|account|wandb)[_-]?key(?:[_-]id)?)"
_SECRET_NAME = re.compile(rf"(?:{_NAME}|[_.-](?:pass|pwd|pat))$", re.IGNORECASE)
#: `--key` may as well name a column, so its value must look like a key.
_KEY_NAME, _KEY = re.compile(r"key$", re.IGNORECASE), re.compile(r"(?=.*\d)\S{16,}")
_USER = re.compile(r"(?<=://)(?:[^\s/@:]*:(?!\d+/)[^\s\"']*?@|[^\s/\"']+@)(?![^\s/\"']*@)")
_QUERY = re.compile(r"(://[^\s?\"']*\?|\burl: /[^\s?]*\?)([^\s\"')]+)")
_LITERAL = re.compile(rf"""({_NAME}["']?\]?\s*[:=]\s*[bfr]?(["']))(?!\2).+?(?=\2|$)""", re.I)
_TOKEN = re.compile(
    r"\b(Bearer |hf_(?=[A-Za-z]{34})|gh[pos]_(?=\w{36})|sk-(?=[\w-]{32}))[\w.~+/=-]{8,}"
)


def redact(text: str) -> str:
    return _redact(text, _secrets())


def redacted(value: Any) -> Any:
    """The same for every text in what JSON can hold."""
    return _walk(value, _secrets())


def _walk(value: Any, secrets: tuple[str, ...]) -> Any:
    if isinstance(value, str):
        return _redact(value, secrets)
    if isinstance(value, dict):
        return type(value)({_walk(k, ()): _walk(item, secrets) for k, item in value.items()})
    if isinstance(value, list | tuple) and not set(map(type, value)) <= {int, float}:
        return [_walk(item, secrets) for item in value]
    return value


def _redact(text: str, secrets: tuple[str, ...]) -> str:
    if text.startswith("data:image/"):
        return text
    clean = text
    if "/" in text and ("@" in text or "?" in text):
        clean = _USER.sub(f"{MASK}@", clean)
        clean = _QUERY.sub(lambda url: url[1] + re.sub(r"=[^&]+", f"={MASK}", url[2]), clean)
    if '"' in text or "'" in text or "Bearer " in text:
        clean = _TOKEN.sub(rf"\1{MASK}", _LITERAL.sub(rf"\1{MASK}", clean))
    for secret in secrets:
        clean = clean.replace(secret, MASK)
    return text if clean == text or os.path.exists(text) else clean


def _secrets() -> tuple[str, ...]:
    return _secrets_in(tuple(getattr(sys, "argv", ())), tuple(os.environ.items()))


@lru_cache(1)
def _secrets_in(words: tuple[str, ...], variables: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    """The values of options and variables that are named like a credential, longest first."""
    options = [(name, value) for name, value in pairwise(words) if name.startswith("-")]
    assignments = [word.partition("=")[::2] for word in words]
    found = {
        value
        for name, value in (*options, *assignments, *variables)
        if _SECRET_NAME.search(name) or (_KEY_NAME.search(name) and _KEY.fullmatch(value))
        if len(value) >= MIN_LENGTH and not value.startswith("--") and not os.path.exists(value)
    }
    return tuple(sorted(found, key=len, reverse=True))
