"""Steps for grayscale, blur, sharpness, and the operations that map levels through a table."""

from typing import Any, NamedTuple

from stoker.compat.rounding import pillow_uses_fma
from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form
from stoker.transforms.kernels.arguments import unpack, write_call
from stoker.transforms.kernels.blur import BlurArgs, blur
from stoker.transforms.kernels.colour import BlendArgs, GreyArgs, blend, grey
from stoker.transforms.kernels.draws import uniform
from stoker.transforms.kernels.interpreter import append, step
from stoker.transforms.kernels.levels import LookUpArgs, look_up
from stoker.transforms.kernels.native import Routine
from stoker.transforms.operations import Arithmetic, Augmentation, Range
from stoker.transforms.steps.base import Step, check_sizes, fixed_step, lower, ordered

#: With a larger factor, a blended level may not fit an int32.
LARGEST_FACTOR = 2**20


def installed(arithmetic: Arithmetic) -> Arithmetic:
    """Replaces `PILLOW` with the arithmetic of the Pillow that is installed."""
    is_fused = arithmetic == Arithmetic.PILLOW and pillow_uses_fma()
    return Arithmetic.PILLOW_FMA if is_fused else arithmetic


def _grey_step(channels: int, arithmetic: Arithmetic, keeps_channels: bool) -> Step:
    need(channels in (1, 3), "its number of channels is not 1 or 3")
    return fixed_step(grey, GreyArgs(channels, arithmetic), keeps_channels=keeps_channels)


@lower.register
def _lower_grayscale(op: ops.Grayscale, form: Form) -> Step:
    return _grey_step(op.channels, op.arithmetic, op.channels == form.channels)


@lower.register
def _lower_set_channels(op: ops.SetChannels, form: Form) -> Step:
    return _grey_step(op.channels, Arithmetic.PILLOW, keeps_channels=False)


class _RandomBlurArgs(NamedTuple):
    kernel: Routine
    x_radius: int
    y_radius: int
    sigma: Range


@step
def _random_blur(draft: Any, words: Any) -> None:
    args = unpack(_RandomBlurArgs, words)
    draft.failed |= args.x_radius >= draft.width or args.y_radius >= draft.height
    sigma = uniform(draft.state, args.sigma.low, args.sigma.high)
    write_call(append(draft), args.kernel, BlurArgs(args.x_radius, args.y_radius, sigma))


@lower.register
def _lower_blur(op: ops.GaussianBlur, form: Form) -> Step:
    check_sizes(op.kernel_width, op.kernel_height)
    need(op.kernel_width % 2 and op.kernel_height % 2, "its size is even")
    need(ordered(op.sigma).low > 0, "its sigma is not positive")
    args = _RandomBlurArgs(blur, op.kernel_width // 2, op.kernel_height // 2, op.sigma)
    return Step(_random_blur, args, random=True, approximate=True)


@lower.register
def _lower_sharpness(op: ops.AdjustSharpness, form: Form) -> Step:
    need(abs(op.factor) <= LARGEST_FACTOR, "its factor is out of range")
    args = BlendArgs(Augmentation.SHARPNESS, op.factor, installed(Arithmetic.PILLOW))
    return fixed_step(blend, args)


@lower.register
def _lower_solarize(op: ops.Solarize, form: Form) -> Step:
    return fixed_step(look_up, LookUpArgs(Augmentation.SOLARIZE, op.threshold))


@lower.register
def _lower_invert(op: ops.Invert, form: Form) -> Step:
    return lower(ops.Solarize(0), form)


@lower.register
def _lower_posterize(op: ops.Posterize, form: Form) -> Step:
    need(type(op.bits) is int and 1 <= op.bits <= 8, "its number of bits is not from 1 to 8")
    return fixed_step(look_up, LookUpArgs(Augmentation.POSTERIZE, op.bits))


@lower.register
def _lower_autocontrast(op: ops.AutoContrast, form: Form) -> Step:
    return fixed_step(look_up, LookUpArgs(Augmentation.AUTOCONTRAST, 0))


@lower.register
def _lower_equalize(op: ops.Equalize, form: Form) -> Step:
    return fixed_step(look_up, LookUpArgs(Augmentation.EQUALIZE, 0))
