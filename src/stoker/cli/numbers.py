"""Types for numeric options."""

import argparse
import math


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def counts(text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not parts or not all(map(str.isdecimal, parts)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of whole numbers, such as 0,2,4")
    return list(map(int, parts))


def seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def share(text: str) -> float:
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share, such as 0.2 or 20%")
    return value
