"""Figures as people read them."""

NOT_MEASURED = "n/a"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOT_MEASURED
    for unit, scale in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)):
        if seconds >= scale * (2 if scale > 1 else 1):
            return f"{figure(seconds / scale)} {unit}"
    return f"{figure(seconds * 1e6)} µs"


def size(n_bytes: float | None) -> str:
    if n_bytes is None:
        return NOT_MEASURED
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(n_bytes) >= scale:
            return f"{figure(n_bytes / scale)} {unit}"
    return f"{n_bytes:.0f} B"


def figure(value: float | None) -> str:
    """One decimal below 10, and none from there on."""
    if value is None:
        return NOT_MEASURED
    return f"{value:.1f}" if abs(value) < 9.95 else f"{value:,.0f}"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
