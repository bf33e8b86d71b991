"""Asks stoker's planner about a loader that runs on torch's, for the forecast of `--fast`."""

from typing import Any

from stoker import adapters
from stoker.inspection.survey import Survey
from stoker.loader.planning import planner
from stoker.resources import Resources

#: The planner is asked only about a loader that waits for this share of the time, and whose
#: samples are this quick: no other could gain from an answer.
LEAST_WAIT_SHARE, MOST_SAMPLE_SECONDS = 0.1, 0.005


def reads_whole_batches(dataset: Any, collate_fn: Any) -> bool | None:
    """None for images, as a plan for them loads the kernels. Their stacks tell enough."""
    if collate_fn is None:  # It makes no batches.
        return False
    survey = Survey(dataset, collate_fn)
    fusing = {adapter.library for adapter in adapters.loaded() if adapter.fuses}
    if survey.packages & {"PIL", *fusing} or any(map(survey.callables_of, fusing)):
        return None
    try:
        planner.whole_batches(dataset, Resources(), collate_fn)
    except Exception:  # stoker's loader would fetch sample by sample too.
        return False
    return True
