"""Dates, durations, decimals and the like, as the text and numbers that they are stored as."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from stoker.errors import StokerError


def split(value: Any) -> tuple[str, list[Any]] | None:
    """The name of its type, and what `JOINERS` makes it from."""
    kind = type(value)
    name = kind.__name__
    is_pandas = kind.__module__.partition(".")[0] == "pandas"
    if isinstance(value, Path):
        return "path", [str(value)]
    if kind is complex:
        return name, [value.real, value.imag]
    if kind is date or kind is time:
        return name, [value.isoformat()]
    if kind is datetime:
        return name, [value.isoformat(), *_zone_of(value)]
    if kind is timedelta:
        return name, [value.days, value.seconds, value.microseconds]
    if kind is Decimal or kind is UUID:
        return name, [str(value)]
    if is_pandas and name == "Timestamp":
        return name, [value.isoformat(), value.unit, *_zone_of(value)]
    if is_pandas and name == "Timedelta":
        return name, [value.asm8.view("int64").item(), value.unit]
    if is_pandas and name in ("NaTType", "NAType"):
        return "missing", [name == "NaTType"]
    return None


def _zone_of(moment: datetime) -> list[str]:
    """zoneinfo's or pytz's name for it. A zone with no name is stored as its offset."""
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return [name] if isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w/+-]*", name) else []


def _in_zone(moment: Any, zone: str | None) -> Any:
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


def _pandas() -> Any:
    try:
        import pandas
    except ModuleNotFoundError:
        raise StokerError("this pack holds pandas' values. Run: pip install pandas") from None
    return pandas


JOINERS: dict[str, Callable[..., Any]] = {
    "path": Path,
    "complex": complex,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": lambda text, zone=None: _in_zone(datetime.fromisoformat(text), zone),
    "timedelta": timedelta,
    "Decimal": Decimal,
    "UUID": UUID,
    "Timestamp": lambda text, unit, zone=None: _in_zone(
        _pandas().Timestamp(text).as_unit(unit), zone
    ),
    "Timedelta": lambda count, unit: _pandas().Timedelta(count, unit).as_unit(unit),
    "missing": lambda is_time: _pandas().NaT if is_time else _pandas().NA,
}
