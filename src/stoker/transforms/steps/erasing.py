"""RandomErasing with a constant. It edits the finished output."""

from typing import Any

from stoker.compat import vision
from stoker.fallback import need
from stoker.transforms.kernels.draws import randint
from stoker.transforms.kernels.interpreter import append, step
from stoker.transforms.kernels.native import put
from stoker.transforms.kernels.output import erase_floats
from stoker.transforms.program import Step
from stoker.transforms.steps.builder import Builder, maybe, number, translates
from stoker.transforms.steps.geometry import draw_sides


@step
def _erase(draft: Any, arguments: Any) -> None:
    """Arguments: kernel, three values, and the ranges of scale and of the ratio's logarithm."""
    scale, log_ratio = (arguments[4], arguments[5]), (arguments[6], arguments[7])
    for _ in range(10):
        height, width = draw_sides(draft, scale, log_ratio)
        if height < draft.height and width < draft.width:
            top = randint(draft.state, draft.height - height + 1)
            left = randint(draft.state, draft.width - width + 1)
            values = arguments[1], arguments[2], arguments[3]
            put(append(draft), (arguments[0], top, left, height, width) + values)  # noqa: RUF005
            return


@translates("RandomErasing")
def _random_erasing(transform: Any, builder: Builder) -> None:
    value = transform.value
    need(builder.form.scaling, "its input is not floats")
    need(value is not None and not isinstance(value, str), "it fills with noise")
    values = list(map(number, value if isinstance(value, list | tuple) else [value]))
    need(len(values) in (1, builder.form.channels), "it has another number of channels")
    (least, most), (thin, wide) = map(number, transform.scale), map(number, transform.ratio)
    need(0 <= least <= most and 0 < thin <= wide, "its ranges are unusual")
    arguments: Any = (erase_floats, *(values * 3)[:3], least, most, *vision.log_ratio(transform))
    builder.retouches += maybe(transform.p, [Step(_erase, arguments, random=True)])
