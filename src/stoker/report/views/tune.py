"""The tuner's choice, and the trials behind it."""

from collections.abc import Iterator

from stoker import units
from stoker.report.blocks import Block, Code, Headline, Paragraph
from stoker.report.schema import TuneData
from stoker.report.views.bench import arguments, trials


def view(data: TuneData) -> Iterator[Block]:
    yield Headline(_answer(data))
    yield Code(f"DataLoader(..., {arguments(data['best'])})")
    if data["step"]:
        verb = "keep up" if data["keeps_up"] else "still can't keep up"
        yield Paragraph(f"They {verb} with a step of {units.duration(data['step'])}.")
    if data["stoker_speedup"]:
        yield Paragraph(
            f'stoker.DataLoader(num_workers="auto") ran at {data["stoker_speedup"]:.1f}x '
            "the speed of "
            "your settings. Its cache helps only from the second epoch on."
        )
    yield from trials(data)


def _answer(data: TuneData) -> str:
    if data["speedup"] is None:
        return f"{data['target']} failed as it is set. These settings work:"
    if data["before"].items() <= data["best"].items():
        return f"The settings of {data['target']} are the best that were found."
    spread = f" (±{data['spread']:.0%})" if data["spread"] else ""
    return f"These settings run {data['target']} at {data['speedup']:.1f}x its speed{spread}:"
