"""A fused pipeline: its steps, and the calls that draw for and render images."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.fallback import Fallback
from stoker.inspection.generators import mixed
from stoker.transforms import team
from stoker.transforms.kernels import interpreter, output
from stoker.transforms.kernels.interpreter import OPERATION_BYTES, append, step
from stoker.transforms.kernels.native import Routine, memmove
from stoker.transforms.team import address_of

Jobs = NDArray[np.void]


@dataclass(frozen=True)
class Step:
    routine: Routine
    #: Numbers, and the kernels that the routine may ask for.
    arguments: tuple[float | Routine, ...]
    random: bool = False
    #: The most operations that it writes.
    operations: int = 1
    #: Whether it may make the image smaller, so that its result is worth caching.
    shrinks: bool = False
    keeps_channels: bool = True
    #: False if the user's code may have drawn its arguments.
    repeats: bool = True
    #: Whether its bytes may differ from torchvision's, by one level.
    approximate: bool = False
    #: Whether it only moves pixels, so that it can't enlarge an earlier difference.
    only_moves: bool = False

    @property
    def n_bytes(self) -> int:
        return 8 * (2 + len(self.arguments))

    def words(self) -> list[float]:
        numbers = [a.address if isinstance(a, Routine) else a for a in self.arguments]
        return [self.routine.address, self.n_bytes, *numbers]


@step
def _always(draft: Any, arguments: Any) -> None:
    memmove(append(draft), draft.step - OPERATION_BYTES, OPERATION_BYTES)


def operation(kernel: Routine, *arguments: float) -> Step:
    """A step that runs a kernel with fixed arguments, and keeps the image's size."""
    padding = (0,) * (OPERATION_BYTES // 8 - 1 - len(arguments))
    return Step(_always, (kernel, *arguments, *padding))


@dataclass(frozen=True)
class Scaling:
    """Turns bytes into float32: `(byte / divisor * factor - mean) / deviation`."""

    divisor: float = 1.0
    factor: float = 1.0
    mean: tuple[float, ...] | None = None
    deviation: tuple[float, ...] | None = None

    def step(self) -> Step:
        mean, deviation = (self.mean or (0,)) * 3, (self.deviation or (1,)) * 3
        return operation(output.write_floats, self.divisor, self.factor, *mean[:3], *deviation[:3])

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        """The same, for a batch on any device."""
        images = pixels * self.factor if self.factor != 1 else pixels / self.divisor
        if self.mean is None or self.deviation is None:
            return images
        mean, deviation = _constants(self.mean, self.deviation, images.device)
        return images.sub_(mean).div_(deviation)


@lru_cache(maxsize=64)
def _constants(mean: Any, deviation: Any, device: torch.device) -> torch.Tensor:
    """Kept, because a copy from pageable memory would wait for the device."""
    return torch.tensor([mean, deviation], dtype=torch.float32, device=device).view(2, -1, 1, 1)


@dataclass(frozen=True)
class Form:
    """What torchvision would be holding at some point in a pipeline."""

    #: "image" is torchvision's tensor subclass, `tv_tensors.Image`.
    container: Literal["pil", "array", "tensor", "image"]
    channels: int
    #: None while the values are bytes. Kernels stay with bytes, and scale last.
    scaling: Scaling | None = None


@dataclass(frozen=True)
class FirstSteps:
    """The steps whose result is worth caching in place of the whole image."""

    steps: tuple[Step, ...]

    @cached_property
    def n_bytes(self) -> int:
        """Where in the program a cached image goes on."""
        return sum(step.n_bytes for step in self.steps)

    @cached_property
    def variant(self) -> int:
        """The same for the same steps, in any process. 0 if there are none."""
        return mixed(repr(self.steps).encode()) if self.steps else 0

    def program(self, channels: int) -> "Program":
        return Program(self.steps, Form("tensor", channels))


# Compared by identity, which is quick to look up.
@dataclass(frozen=True, eq=False)
class Program:
    steps: tuple[Step, ...]
    form: Form
    #: Steps that edit the finished output in place.
    retouches: tuple[Step, ...] = ()

    @cached_property
    def draws(self) -> bool:
        return any(step.random for step in self.steps + self.retouches)

    @cached_property
    def approximate(self) -> bool:
        return any(step.approximate for step in self.steps)

    @cached_property
    def level(self) -> float:
        """The most that one level of 255 amounts to in the output."""
        scaling = self.form.scaling or Scaling()
        return scaling.factor / scaling.divisor / min(map(abs, scaling.deviation or (1,)))

    @cached_property
    def outline(self) -> str:
        """The same for programs that differ only in their numbers."""
        steps = self.steps + self.retouches
        parts = [part for step in steps for part in (step.routine, *step.arguments)]
        return repr([self.form.container, *(part for part in parts if type(part) is Routine)])

    @cached_property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.form.scaling else torch.uint8

    def unscaled(self) -> "Program":
        return Program(self.steps, replace(self.form, scaling=None))

    @cached_property
    def first_steps(self) -> FirstSteps:
        """Those up to the last that shrinks the image before anything is random."""
        count = 0
        for number, each in enumerate(self.steps, 1):
            if each.random or not (each.keeps_channels and each.repeats):
                break
            count = number if each.shrinks else count
        return FirstSteps(self.steps[:count])

    def load(self) -> None:
        """Compile the kernels, or load them from disk, so that forked workers inherit them."""
        self.draw(0, 0, None)
        interpreter.place(0, 0, 0, 0)
        team.run(interpreter.render.address, 0, 0, 1)

    def draw(self, jobs: int, count: int, state: torch.Tensor | None) -> NDArray[np.uint8]:
        """Advance a generator's state. Keep what is returned until the jobs are rendered."""
        _, program, n_operations = self._code
        operations = np.empty((1 + count * n_operations) * OPERATION_BYTES, np.uint8)
        generator = 0 if state is None else state.data_ptr()
        if not interpreter.draw(jobs, count, program, generator, address_of(operations)):
            raise Fallback("the fused steps don't cover an image's size, or its random crop")
        return operations

    @cached_property
    def _code(self) -> tuple[NDArray[np.float64], int, int]:
        scaling = self.form.scaling
        as_bytes = output.write_pixels if self.form.container == "pil" else output.write_bytes
        last = scaling.step() if scaling else operation(as_bytes)
        steps = (*self.steps, last, *self.retouches)
        words = np.array([word for step in steps for word in step.words()] + [0], np.float64)
        return words, address_of(words), 1 + sum(step.operations for step in steps)
