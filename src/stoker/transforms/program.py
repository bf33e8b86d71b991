"""A fused pipeline: its steps, and the calls that draw for and render images."""

from array import array
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.computed_once import computed_once
from stoker.fallback import Fallback
from stoker.inspection.generators import mixed
from stoker.transforms import launch
from stoker.transforms.form import Form, Scaling
from stoker.transforms.kernels import interpreter
from stoker.transforms.kernels.interpreter import OPERATION_BYTES
from stoker.transforms.kernels.native import Routine
from stoker.transforms.launch import address_of
from stoker.transforms.steps.base import Step
from stoker.transforms.steps.output import write_step

Jobs = NDArray[np.void]
_IS_RANDOM, _IS_APPROXIMATE = attrgetter("random"), attrgetter("approximate")


@dataclass(frozen=True)
class FirstSteps:
    """The steps whose result is worth caching in place of the whole image."""

    steps: tuple[Step, ...]

    @computed_once
    def n_bytes(self) -> int:
        """The offset in the program at which a cached image continues."""
        return sum(step.n_bytes for step in self.steps)

    @computed_once
    def variant(self) -> int:
        """The same for the same steps, in any process. 0 if there are none."""
        return mixed(repr(self.steps).encode()) if self.steps else 0

    def program(self, channels: int) -> "Program":
        return Program(self.steps, Form("tensor", channels))


NO_STEPS = FirstSteps(())


# Compared by identity, which is quick to look up.
@dataclass(frozen=True, eq=False)
class Program:
    steps: tuple[Step, ...]
    form: Form
    #: Steps that edit the finished output in place.
    retouches: tuple[Step, ...] = ()
    #: Whether a Pillow image loses its `info` in a step that calls no kernel.
    drops_info: bool = False

    @computed_once
    def draws(self) -> bool:
        return any(map(_IS_RANDOM, self.steps + self.retouches))

    @computed_once
    def approximate(self) -> bool:
        return any(map(_IS_APPROXIMATE, self.steps))

    @computed_once
    def level(self) -> float:
        """The largest change in the output that one level of 255 causes."""
        scaling = self.form.scaling or Scaling()
        return scaling.factor / scaling.divisor / min(map(abs, scaling.deviation or (1,)))

    @computed_once
    def outline(self) -> str:
        """The same for programs that differ only in their numbers."""
        steps = self.steps + self.retouches
        parts = [part for step in steps for part in (step.routine, *step.values)]
        return repr([self.form.container, *(part for part in parts if type(part) is Routine)])

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.form.scaling else torch.uint8

    def unscaled(self) -> "Program":
        return Program(self.steps, replace(self.form, scaling=None))

    @computed_once
    def first_steps(self) -> FirstSteps:
        """The steps up to the last one that shrinks the image before any random step."""
        count = 0
        for number, each in enumerate(self.steps, 1):
            if each.random or not (each.keeps_channels and each.repeats):
                break
            count = number if each.shrinks else count
        return FirstSteps(self.steps[:count]) if count else NO_STEPS

    def load(self) -> None:
        """Compile the kernels, or load them from disk, so that forked workers inherit them."""
        self.draw(0, 0, None)
        interpreter.place(0, 0, 0, 0)
        launch.run(interpreter.render.address, 0, 0, 1)

    def draw(self, jobs: int, count: int, state: torch.Tensor | None) -> NDArray[np.uint8]:
        """Advance a generator's state. Keep what is returned until the jobs are rendered."""
        _, program, n_operations = self._code
        operations = np.empty((1 + count * n_operations) * OPERATION_BYTES, np.uint8)
        generator = 0 if state is None else state.data_ptr()
        if not interpreter.draw(jobs, count, program, generator, address_of(operations)):
            raise Fallback("the fused steps don't cover an image's size, or its random crop")
        return operations

    @computed_once
    def _code(self) -> tuple["array[float]", int, int]:
        steps = (*self.steps, write_step(self.form), *self.retouches)
        words, calls = array("d"), 1
        for step in steps:
            words.fromlist(step.words())
            calls += step.max_calls
        words.append(0)
        return words, words.buffer_info()[0], calls
