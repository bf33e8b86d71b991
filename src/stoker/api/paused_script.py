"""Runs a script's set-up, and pauses it for good at the first loop over a loader.

This runs in a disposable child process, so nothing that is patched here is put back.
"""

import inspect
import linecache
import os
import re
import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import DataLoader, Dataset, RandomSampler

from stoker import overlay
from stoker.adapters import registry
from stoker.api.launchers import become_only_rank, launcher_of
from stoker.api.looks import is_look
from stoker.api.target import Target, TargetData
from stoker.errors import StokerError
from stoker.inspection.code import is_user_file, short_path
from stoker.inspection.datasets import MAX_ITEMS, attributes
from stoker.processes.detach import detach
from stoker.processes.isolate import finish, isolated
from stoker.processes.start_methods import can_fork
from stoker.script import Script
from stoker.splits import Role, role_of

_BUILDS_LOADER = re.compile(r"(?!\s*(class|def) )[^#]*DataLoader\(")
#: If a first batch takes longer, the script is stopped where it asks for it.
LOOK_SECONDS = 30.0


@dataclass(frozen=True)
class _Built:
    loader: DataLoader
    place: str
    function: str
    role: Role | None = None


def run_until_iteration(words: list[str], work: Callable[[Target], Any]) -> NoReturn:
    """Run the script, call `work` where it pauses, and end the process with that result."""
    launcher = launcher_of(words)
    script = Script.parse(become_only_rank(words) if launcher else words)
    pause = _Pause(script, launcher, work)
    pause.install()
    try:
        script.run()
    except SystemExit as exit:
        if exit.code and not pause.looked_at:
            raise StokerError(
                f"{pause.text} exited before it used a loader ({exit.code})."
            ) from None
    except StokerError:
        raise
    except Exception as error:
        _print_traceback(error)
        why = f"{type(error).__name__}: {error}".partition("\n")[0]
        if pause.looked_at:
            _tell(f"{pause.text} failed after its look at a batch, so it is stopped there: {why}")
            pause.stop()
        if not launcher and re.search("RANK|WORLD_SIZE|init_process_group", why):
            why = f"{why.rstrip('.')}. If it needs a launcher, put torchrun before it."
        raise StokerError(f"{pause.text} failed before it used a loader: {why}") from None
    pause.stop()


def _tell(text: str) -> None:
    print(f"stoker: {text}", file=sys.stderr)


def _print_traceback(error: Exception) -> None:
    """As Python would print it without stoker."""
    shown, own = traceback.TracebackException.from_exception(error), Path(__file__).parents[1]
    shown.stack[:] = [frame for frame in shown.stack if own not in Path(frame.filename).parents]
    shown.print()


class _Pause:
    def __init__(self, script: Script, launcher: str, work: Callable[[Target], Any]) -> None:
        self.text = script.name
        self.script = None if script.is_module else Path(script.target).absolute()
        self.command = f"{launcher} {script.name}".lstrip() + " ARGS" * bool(script.args)
        self.work = work
        self.built: list[_Built] = []
        self.dataset_ids: set[int] = set()
        self.hooked: set[type] = set()
        self.looked_at: list[DataLoader] = []
        self.stopped = False
        #: Whether stoker itself is using a loader.
        self.lets_through = False

    def install(self) -> None:
        construct, assign = DataLoader.__init__, DataLoader.__setattr__

        @wraps(construct)
        def recording(loader: DataLoader, *args: Any, **kwargs: Any) -> None:
            construct(loader, *args, **kwargs)
            self._record(loader)

        def assigning(loader: DataLoader, name: str, value: Any) -> None:
            assign(loader, name, value)
            # torchdata's loader never calls torch's constructor, but ends its own in the same way.
            if name.endswith("__initialized") and value:
                self._record(loader)

        DataLoader.__init__ = recording  # type: ignore[method-assign, assignment]
        DataLoader.__setattr__ = assigning  # type: ignore[method-assign, assignment]
        # A script that trains without a loader must not get as far as a checkpoint either.
        register_optimizer_step_pre_hook(lambda *_: None if self.stopped else self.stop())
        torch.multiprocessing.spawn = torch.multiprocessing.start_processes = self._spawn

    def _spawn(
        self, fn: Callable[..., Any], args: Any = (), nprocs: int = 1, *_: Any, **__: Any
    ) -> None:
        if nprocs != 1:
            raise StokerError(
                f"{self.text} trains in {nprocs} new processes, where stoker can't pause it. "
                "Run it with one process, or name its loader as module:name."
            )
        fn(0, *args)

    def _record(self, loader: DataLoader) -> None:
        if self.stopped or (self.built and self.built[-1].loader is loader):
            return
        self._hook(type(loader))
        frame = next(_user_frames(), None)
        # Frameworks rebuild the user's loader; the one to report on is the one that they wrote.
        rebuilt = id(loader.dataset) in self.dataset_ids and any(
            f.f_globals.get("__name__", "").startswith(
                ("accelerate.", "lightning", "pytorch_lightning")
            )
            for f in _frames_below(frame)
        )
        if frame and not rebuilt:
            place = f"{short_path(frame.f_code.co_filename)}:{frame.f_lineno}"
            self.built.append(_Built(loader, place, frame.f_code.co_name))
            self.dataset_ids.add(id(loader.dataset))

    def _hook(self, kind: type[DataLoader]) -> None:
        if kind in self.hooked:
            return
        self.hooked.add(kind)
        iterate = kind.__iter__

        @wraps(iterate)
        def pausing(loader: DataLoader) -> Any:
            # Lightning checks a few validation batches before it builds the training loader.
            is_checking = any(f.f_code.co_name == "_run_sanity_check" for f in _frames_below(None))
            if self.stopped or self.lets_through or is_checking:
                return iterate(loader)
            if self._may_look(loader):
                return self._look(loader)
            self.stop(loader)

        kind.__iter__ = pausing  # type: ignore[method-assign]

    def _may_look(self, loader: DataLoader) -> bool:
        """A script gets one batch of each loader, if that lets it go on to build others."""
        frame = next(_user_frames(), None)
        is_new = all(loader is not other for other in self.looked_at)
        return bool(is_new and frame and any(_later_loaders()) and is_look(frame) and can_fork())

    def _look(self, loader: DataLoader) -> Iterator[Any]:
        def trial() -> None:
            detach(loader.dataset)
            next(iter(loader))

        self.lets_through = True
        try:
            # A loader that fails, crashes or hangs is for the command to report.
            isolated(trial, LOOK_SECONDS)
            batches = [next(iter(loader))]
        except Exception:
            self.stop(loader)
        self.lets_through = False
        self.looked_at.append(loader)
        # With a batch in hand, a script could train without an optimizer.
        torch.autograd.backward = self._before_backward(torch.autograd.backward)
        yield batches.pop()
        self.stop(loader)

    def _before_backward(self, backward: Callable[..., None]) -> Callable[..., None]:
        return lambda *args, **kwargs: backward(*args, **kwargs) if self.stopped else self.stop()

    def _build_later_loaders(self) -> None:
        """A framework builds each loader when it first needs it."""
        stack = list(_frames_below(None))
        for adapter in registry.loaded():
            for role, build in adapter.later_loaders(stack):
                count = len(self.built)
                try:
                    build()
                    if any(item.loader.dataset is None for item in self.built[count:]):
                        raise ValueError("its dataset is not set up")
                except Exception as error:  # A subclass's code.
                    del self.built[count:]
                    _tell(f"the {role} loader of {self.text} can't be built yet: {error!r}")
                self.built[count:] = [replace(item, role=role) for item in self.built[count:]]

    def stop(self, iterated: DataLoader | None = None) -> NoReturn:
        self.lets_through = True
        self._build_later_loaders()
        self.stopped = True
        overlay.end_set_up()
        finish(lambda: self._work(iterated))

    def _work(self, iterated: DataLoader | None) -> Any:
        variables = list(_variables())
        sources = _loaders(self.built, variables, iterated) or _datasets(variables)
        if not sources:
            raise StokerError(
                f"{self.text} built no DataLoader and no dataset. Check its arguments, or name "
                "the loader as module:name."
            )
        if later := ", ".join(_later_loaders()):
            _tell(
                f"{self.text} is stopped before it trains, so the loaders that it would build "
                f"later are left out: {later}"
            )
        return self.work(Target(self.command, lambda: sources, script=self.script))


def _later_loaders() -> Iterator[str]:
    """The lines that build a loader, and that the paused functions have yet to reach."""
    for frame in _user_frames():
        file = frame.f_code.co_filename
        for line in sorted({line or 0 for *_, line in frame.f_code.co_lines()}):
            if line > frame.f_lineno and _BUILDS_LOADER.match(linecache.getline(file, line)):
                yield f"{short_path(file)}:{line}"


def _loaders(
    built: list[_Built], variables: list[tuple[str, Any]], iterated: Any
) -> list[TargetData]:
    if iterated is not None and all(b.loader is not iterated for b in built):
        iterated = next((b.loader for b in built if b.loader.dataset is iterated.dataset), None)
    sources, names_of = [], defaultdict(list)
    for name, value in variables:
        names_of[id(value)].append(name)
    for item in built:
        loader = item.loader
        names = names_of[id(loader)]
        clues = [*names, *names_of[id(loader.dataset)]]
        if item.function.endswith(("loader", "loaders")):
            clues.insert(len(names), item.function)
        role = item.role or next(filter(None, map(role_of, clues)), None)
        variable = names[0] if names else None
        sources.append(
            TargetData(item.place, loader.dataset, loader, role, variable, loader is iterated)
        )
    taken = {source.role for source in sources}
    for number, source in enumerate(sources):
        if not source.role and (guess := _guess_role(source)) not in taken:
            sources[number] = replace(source, role=guess)
            taken.add(guess)
    return _named_apart(sources)


def _named_apart(sources: list[TargetData]) -> list[TargetData]:
    """One line may build several loaders, as a helper or a comprehension does."""
    for label in (lambda s, _: s.variable or s.role, lambda _, number: number):
        times = Counter(source.name for source in sources)
        sources = [
            replace(s, name=f"{s.name} ({own})")
            if times[s.name] > 1 and (own := label(s, n))
            else s
            for n, s in enumerate(sources, 1)
        ]
    return sources


def _guess_role(source: TargetData) -> Role | None:
    """Where names say nothing: by shuffling, or by what torchvision's datasets were asked for."""
    if isinstance(source.loader.sampler, RandomSampler):
        return "train"
    own = attributes(source.dataset)
    if isinstance(own.get("train"), bool):
        return "train" if own["train"] else "test"
    return role_of(str(own.get("split") or os.path.basename(str(own.get("root", "")))))


def _datasets(variables: list[tuple[str, Any]]) -> list[TargetData]:
    found = {
        id(v): TargetData(n, v, None, role_of(n), n)
        for n, v in reversed(variables)
        if issubclass(type(v), Dataset)
    }
    return list(found.values())[::-1]


def _variables() -> Iterator[tuple[str, Any]]:
    """The script's variables, outermost first, with what its small containers and objects hold."""
    scopes = [vars(sys.modules["__main__"]), *(f.f_locals for f in list(_user_frames())[::-1])]
    for scope in scopes:
        for name, value in list(scope.items()):
            yield name, value
            if issubclass(type(value), dict) and len(value) <= MAX_ITEMS:
                yield from ((f"{name}[{key!r}]", item) for key, item in dict.items(value))
            elif type(value) in (list, tuple) and len(value) <= MAX_ITEMS and role_of(name):
                yield from ((f"{name}[{place}]", item) for place, item in enumerate(value))
            elif not issubclass(type(value), (DataLoader, Dataset, type, type(sys))):
                yield from ((key, item) for key, item in attributes(value).items())


def _frames_below(last: FrameType | None) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame and frame is not last:
        yield frame
        frame = frame.f_back


def _user_frames() -> Iterator[FrameType]:
    """Frames of the user's own code, innermost first, past a loader subclass's constructor."""
    for frame in _frames_below(None):
        is_main = frame.f_globals is vars(sys.modules["__main__"])
        is_own = is_main or is_user_file(frame.f_code.co_filename)
        if is_own and not issubclass(type(frame.f_locals.get("self")), DataLoader):
            yield frame
