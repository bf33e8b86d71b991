"""The same loader with other settings."""

import inspect
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, default_collate, default_convert

from stoker.inspection.datasets import attributes

#: What torch accepts only with workers, and the value that it wants without them.
NO_WORKERS = {
    "prefetch_factor": None,
    "persistent_workers": False,
    "multiprocessing_context": None,
    "timeout": 0,
}


def arguments_of(loader: DataLoader) -> dict[str, Any]:
    """The arguments that would build this loader again. Samplers are shared, not copied."""
    loader = _unwrapped(loader)
    names = _parameters(_known_base(type(loader)))
    arguments = {name: getattr(loader, name) for name in names if hasattr(loader, name)}
    arguments.pop("shuffle", None)
    if loader.batch_size is None and loader.batch_sampler is not None:
        del arguments["batch_size"], arguments["sampler"], arguments["drop_last"]
    else:
        del arguments["batch_sampler"]
    if isinstance(loader.dataset, IterableDataset):
        arguments.pop("sampler", None)
    if arguments["collate_fn"] is (
        default_collate if loader.batch_sampler is not None else default_convert
    ):
        del arguments["collate_fn"]
    return arguments


def rebuild(loader: DataLoader, cls: type[DataLoader] | None = None, **changes: Any) -> DataLoader:
    """A new loader that differs from `loader` by `changes`, of its class or else of `cls`."""
    loader = _unwrapped(loader)
    base = cls or _known_base(type(loader))
    accepted = _parameters(base)
    arguments = {name: value for name, value in arguments_of(loader).items() if name in accepted}
    if "batch_sampler" in changes:
        for name in ("batch_size", "sampler", "drop_last"):
            arguments.pop(name, None)
    if "shuffle" in changes:
        arguments.pop("sampler", None)
    if changes.keys() & {"batch_size", "sampler", "shuffle"}:
        arguments.pop("batch_sampler", None)
    arguments |= changes
    if arguments["num_workers"] == 0:
        arguments |= NO_WORKERS
    if cls or type(loader) is base or holds_iterator(loader):
        return base(**arguments)
    # A subclass's constructor may take anything, so its attributes are copied instead.
    twin = object.__new__(type(loader))
    base.__init__(twin, **arguments)
    vars(twin).update(attributes(loader) | attributes(twin))
    return twin


def _unwrapped(loader: DataLoader) -> DataLoader:
    """accelerate's loaders only forward to the one that they hold."""
    return attributes(loader).get("base_dataloader", loader)


def _known_base(kind: type) -> type[DataLoader]:
    """stoker's loader or torch's, whichever `kind` derives from."""
    return next(
        k for k in kind.__mro__ if k is DataLoader or k.__module__ == "stoker.loader.dataloader"
    )


def _parameters(kind: type[DataLoader]) -> set[str]:
    return {
        name
        for constructor in (kind.__init__, DataLoader.__init__)
        for name, parameter in list(inspect.signature(constructor).parameters.items())[1:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def holds_iterator(loader: DataLoader) -> bool:
    """Endless subclasses start workers in their constructor; a copy would read from those."""
    return any(
        isinstance(value, Iterator) and not name.startswith("_")
        for name, value in attributes(loader).items()
    )
