"""The text of `explain()`."""

from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader

from stoker import units
from stoker.loader.engine.local import Kitchen
from stoker.torch_private import loading

if TYPE_CHECKING:
    from stoker.loader.engine.core import Engine


def explain(engine: "Engine", loader: DataLoader[Any]) -> list[str]:
    if loading.is_datapipe(loader.dataset):
        return ["A DataPipe goes through torch's own loader."]
    return describe(engine, engine.kitchen(loader))


def describe(engine: "Engine", kitchen: Kitchen) -> list[str]:
    lines = [_who(engine, kitchen), *kitchen.plan.notes]
    if engine.cache and engine.cache.used:
        held = units.count(engine.cache.entries, "entry", "entries")
        lines.append(f"The cache holds {held} in {units.size(engine.cache.used)}.")
    return lines


def _who(engine: "Engine", kitchen: Kitchen) -> str:
    settings = kitchen.settings
    if kitchen.reads_here:
        when = "ahead of the loop" if settings.workers else "when they are asked for"
        return f"Batches are made {when}, with no worker process and none of your code."
    if not settings.workers:
        return 'Batches are made in the training thread. num_workers="auto" would overlap them.'
    if not settings.auto or kitchen.recipe.stream:
        workers = units.count(settings.workers, "worker process", "worker processes")
        return f"Batches are made by {workers}, in shared buffers that are used again."
    if engine.pace.only_costs and not kitchen.needs_processes:
        return "Batches are made in the training thread, as they are quicker to make than to send."
    return f"Worker processes follow the work ({engine.pace.workers} now), with shared buffers."
