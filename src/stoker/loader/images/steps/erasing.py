"""RandomErasing with a constant. It edits the finished output."""

import math
from typing import Any

from numba import float32

from stoker.loader.images.kernels.draws import randint, uniform
from stoker.loader.images.kernels.interpreter import append, step
from stoker.loader.images.kernels.native import put
from stoker.loader.images.kernels.output import erase_floats
from stoker.loader.images.program import Step
from stoker.loader.images.steps.builder import Builder, maybe, need, number, translates
from stoker.torch_private import vision


@step
def _erase(draft: Any, arguments: Any) -> None:
    """Arguments: kernel, three values, and the ranges of scale and of the ratio's logarithm."""
    for _ in range(10):
        area = draft.height * draft.width * uniform(draft.state, arguments[4], arguments[5])
        ratio = float32(math.exp(uniform(draft.state, arguments[6], arguments[7])))
        height, width = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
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
