"""Steps for operations whose parameters a library has drawn already."""

import math
from typing import Any, NamedTuple

import numpy as np

from stoker.compat.rounding import pillow_uses_fma
from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form
from stoker.transforms.kernels.arguments import unpack, write_call
from stoker.transforms.kernels.box_blur import BoxBlurArgs, box_blur
from stoker.transforms.kernels.colour import BlendArgs, blend
from stoker.transforms.kernels.interpreter import OPERATION_BYTES, append, step
from stoker.transforms.kernels.levels import TableArgs, apply_table
from stoker.transforms.kernels.native import Routine, memmove
from stoker.transforms.kernels.resize import TransposeArgs, transpose
from stoker.transforms.kernels.warp import WarpArgs
from stoker.transforms.launch import address_of
from stoker.transforms.steps.base import Step, fixed_step, lower
from stoker.transforms.steps.colour import LARGEST_FACTOR, installed
from stoker.transforms.steps.warps import warp_method

#: The kernel's time grows with sigma, and Pillow's doesn't.
LARGEST_SIGMA = 24


class _TransposeArgs(NamedTuple):
    kernel: Routine


@step
def _transpose(draft: Any, words: Any) -> None:
    write_call(append(draft), unpack(_TransposeArgs, words).kernel, TransposeArgs(0))
    draft.height, draft.width = draft.width, draft.height


@lower.register
def _lower_transpose(op: ops.Transpose, form: Form) -> Step:
    return Step(_transpose, _TransposeArgs(transpose), only_moves=True)


@lower.register
def _lower_affine(op: ops.Affine, form: Form) -> Step:
    method, (xx, xy, x0, yx, yy, y0) = warp_method(op.warp), op.matrix
    args = WarpArgs(xx, xy, x0, yx, yy, y0, method.fill, method.cubic)
    return fixed_step(method.kernel, args, repeats=False)


@lower.register
def _lower_enhance(op: ops.Enhance, form: Form) -> Step:
    need(abs(op.factor) <= LARGEST_FACTOR, "its factor is out of range")
    args = BlendArgs(op.kind, op.factor, installed(ops.Arithmetic.PILLOW))
    return fixed_step(blend, args, repeats=False)


@lower.register
def _lower_look_up(op: ops.LookUp, form: Form) -> Step:
    table = np.frombuffer(bytearray(op.table + bytes(3)), np.uint8)
    return fixed_step(apply_table, TableArgs(address_of(table)), repeats=False, memory=table)


@lower.register
def _lower_box_blur(op: ops.BoxBlur, form: Form) -> Step:
    need(math.isfinite(op.sigma) and 0 < op.sigma <= LARGEST_SIGMA, "its radius is out of range")
    need(not pillow_uses_fma(), "this build of Pillow rounds differently")
    return fixed_step(box_blur, BoxBlurArgs(op.sigma), repeats=False)


class _ReplayArgs(NamedTuple):
    calls: int
    n_bytes: int
    height: int
    width: int


@step
def _replay(draft: Any, words: Any) -> None:
    args = unpack(_ReplayArgs, words)
    memmove(draft.operation, args.calls, args.n_bytes)
    draft.operation += args.n_bytes
    draft.height, draft.width = args.height, args.width


@lower.register
def _lower_drawn(op: ops.Drawn, form: Form) -> Step:
    args = _ReplayArgs(address_of(op.calls), len(op.calls), op.height, op.width)
    count = len(op.calls) // OPERATION_BYTES
    return Step(_replay, args, max_calls=count, repeats=False, memory=op.calls)
