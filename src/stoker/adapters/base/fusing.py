"""Which of a library's transforms the loader runs in its own kernels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch
    from stoker.transforms.builder import Translator


class Fusing(NamedTuple):
    """Stand-ins that run transforms in stoker's kernels."""

    patches: Sequence["Patch"] = ()
    #: For `explain()`: one sentence each.
    notes: Sequence[str] = ()
    #: Whether the kernels that render lazy images have been loaded for these.
    renders: bool = True


class Fuses:
    #: By name, its transforms that run as written, and whose work on a Pillow image is fused.
    lazy_transforms: frozenset[str] = frozenset()

    @property
    def fuses(self) -> bool:
        """Whether the loader runs this library's transforms in its own kernels."""
        return type(self).translator is not Fuses.translator

    def fusing(self, survey: "Survey") -> Fusing:
        """May raise NotKnown."""
        return Fusing()

    def translator(self, transform: Any) -> "Translator | None":
        """For one of the library's transforms, a function from its input's `Form` to operations.

        None if the transform is not known. The function raises NotKnown, with the reason, for
        parameters or an input that the operations don't reproduce.
        """
        return None
