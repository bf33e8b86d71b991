"""Asks stoker's planner about a loader that runs on torch's, for the forecast of `--fast`."""

from typing import Any

from stoker import adapters
from stoker.inspection.survey import Survey
from stoker.inspection.wrappers import exact_type, inner_datasets
from stoker.loader.planning import planner
from stoker.record.schema import Facts
from stoker.resources import Resources

#: The planner is asked only about a loader that waits for this share of the time. Whole
#: batches of anything but images are a gain only where samples are this quick.
LEAST_WAIT_SHARE, MOST_SAMPLE_SECONDS = 0.1, 0.005


def ask(dataset: Any, collate_fn: Any, sample_seconds: float = 0.0) -> Facts:
    """Whether stoker's loader would build no sample. The stacks tell if it knows the transforms."""
    if collate_fn is None:  # It makes no batches.
        return {"whole_batches": False}
    survey = Survey(dataset, collate_fn)
    fusing = {adapter.library for adapter in adapters.loaded() if adapter.fuses}
    if not (survey.packages & {"PIL", *fusing} or any(map(survey.callables_of, fusing))):
        if sample_seconds >= MOST_SAMPLE_SECONDS:
            return {}
        return {"whole_batches": _has_plan(dataset, Resources(), collate_fn)}
    if any(hasattr(type(inner), "batch_reader") for inner in inner_datasets(dataset, exact_type)):
        return {}  # Its reader would load the kernels.
    return {"whole_images": _has_plan(dataset, Resources(renders=False), collate_fn)}


def _has_plan(dataset: Any, resources: Resources, collate_fn: Any) -> bool:
    try:
        planner.whole_batches(dataset, resources, collate_fn)
    except Exception:  # stoker's loader would fetch sample by sample too.
        return False
    return True
