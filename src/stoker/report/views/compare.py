"""Two runs side by side."""

from collections.abc import Iterator

from stoker import units
from stoker.diagnosis.schema import PARTS, CompareData, LoaderChange
from stoker.report.blocks import Block, Findings, Headline, Paragraph, Table

STAGES_SHOWN = 5


def view(data: CompareData) -> Iterator[Block]:
    yield Headline(_answer(data["loaders"][0]))
    for loader in data["loaders"]:
        rows = [("waiting", *(f"{share:.0%}" for share in loader["data_wait_fraction"]))]
        rows += [(f"{part} a batch", *map(units.duration, loader[part])) for part in PARTS]
        rows += [(name, *map(str, values)) for name, values in loader["settings"].items()]
        stages = sorted(loader["stages"].items(), key=lambda item: -max(s or 0 for s in item[1]))
        rows += [
            (f"{name}, a sample", *map(units.duration, s)) for name, s in stages[:STAGES_SHOWN]
        ]
        yield Table(loader["name"], ("", "first", "second"), rows)
    if data["gone"]:
        yield Paragraph(f"No longer found: {', '.join(data['gone'])}.")
    yield Findings(data["findings"])


def _answer(loader: LoaderChange) -> str:
    gain = loader["speedup"]
    change = f"The second run is {max(gain, 1 / gain):.2f}x {'faster' if gain >= 1 else 'slower'}"
    if loader["is_real"] is None:
        return f"{change}, but there are too few batches to tell that from noise."
    return (
        f"{change}, which is {'more than' if loader['is_real'] else 'within'} the noise "
        f"(±{loader['noise']:.0%})."
    )
