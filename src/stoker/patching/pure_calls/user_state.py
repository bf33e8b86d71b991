"""All that a call of the user's own function depends on, for its fingerprint.

That is its code and its arguments, the globals, closure and attributes that it reads, the same for
the user's code that it calls, and the files that its arguments name.
"""

import os
import random
import re
import stat
import sys
import threading
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from PIL.ImageFile import ImageFile
from torch.utils.data import get_worker_info

from stoker.cache.keys import key_of_file
from stoker.inspection.code import is_user_file, package_of
from stoker.inspection.generators import GENERATOR_TYPES
from stoker.patching.pure_calls import large_values, user_code
from stoker.patching.pure_calls.classes import Unsure, is_plain, is_users_class
from stoker.patching.pure_calls.fingerprints import fingerprint, has_rule, own_state
from stoker.patching.pure_calls.images import image_state

#: Longer text is not taken for a path, and a longer list's items are not.
_LONGEST_PATH, _MOST_PATHS = 4096, 64
#: Their objects change no result.
_INERT = ("logging.", "_thread.", "threading.", "multiprocessing.synchronize.", "tqdm.")
#: Their objects' state is in another process, and their pickles only name it.
_REMOTE = ("multiprocessing.managers", "multiprocessing.shared_memory")
#: These decode a JPEG at a smaller size, unless its pixels have been looked at.
_DRAFTING = frozenset({"draft", "thumbnail"})
_SPECIAL_METHODS = re.compile(r"__(init|post_init|call|getitem|getattr|len|iter|next|contains)__")
_attributes_read = lru_cache(maxsize=256)(user_code.attributes_read)


class UserCall:
    def __init__(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], package: str | None
    ) -> None:
        """`package` is the user's own, even if it is installed."""
        self._function, self._args, self._kwargs = function, args, kwargs
        self._indices = [
            it for it in (*args, *kwargs.values()) if isinstance(it, int | str | np.integer)
        ]
        self._package = package
        self._seen: dict[int, tuple[int, Any]] = {}
        #: Whether the value that is being described was passed to it, other than as `self`.
        self._is_argument = False
        self._may_draft = False
        #: Those that it can reach. Their states are not in the key, as it must not draw from them.
        self.generators: list[Any] = []
        #: The globals under which its code knows functions, each as a module and a name.
        self.aliases: list[tuple[Any, str]] = []
        #: Whether the key has a file in it.
        self.names_a_file = False
        #: Whether its code may make a generator with no seed.
        self.omits_seed = False
        #: Why it has no fingerprint.
        self.problem = "stoker can't see all that it depends on"

    def fingerprint(self) -> bytes | None:
        try:
            is_method = self._function.__code__.co_varnames[:1] in (("self",), ("cls",))
            self._is_argument = not is_method
            args = (self._first(self._args[0]), *self._args[1:]) if self._args else ()
            files = self._files([*self._args, *self._kwargs.values()])
            self._is_argument = False
            state = fingerprint((self._function, args[:is_method]), self._describe)
            self._is_argument = True
            given = state, args[is_method:], self._kwargs, files
            return state and fingerprint(given, self._describe)
        except Exception:  # Looking at the user's objects runs their code, which torch never would.
            return None

    def _first(self, value: Any) -> Any:
        """A dataset holds much that one method never reads, such as its random transforms."""
        kind: Any = type(value)
        names = is_users_class(kind) and is_plain(kind) and _attributes_read(self._function, kind)
        if names is None or names is False:
            return value
        own = vars(value)
        held = {name: self._held(own[name]) for name in names if name in own}
        return "self", kind.__qualname__, held, [self._members(kind, name) for name in names]

    def _members(self, kind: type, name: str) -> list[Any]:
        return list(map(self._held, user_code.members(kind, name)))

    def _held(self, value: Any) -> Any:
        """For state that is not an argument, and may be as large as the dataset."""
        items = large_values.items_at(value, self._indices)
        files = self._files(items)
        if not large_values.is_large(value):
            return value, files
        return self._once(value), items, files

    def _once(self, value: Any) -> bytes:
        def read() -> tuple[tuple[bytes | None, list[Any]], bool]:
            alone = UserCall(self._function, (), {}, self._package)
            alone._is_argument = self._is_argument
            digest = fingerprint(value, alone._describe)
            self.problem = alone.problem
            return (digest, alone.generators), True

        digest, generators = large_values.remembered(value, read, self._is_argument)
        self.generators += generators
        if digest is None:
            raise Unsure
        return digest

    def _files(self, values: Any, depth: int = 2) -> list[Any]:
        found = []
        for value in values:
            if isinstance(value, str | PurePath):
                found.append(self._file(os.fspath(value)))
            elif depth and type(value) in (list, tuple, dict) and len(value) <= _MOST_PATHS:
                found += self._files(value.values() if type(value) is dict else value, depth - 1)
        return found

    def _file(self, path: str) -> bytes | None:
        if len(path) < _LONGEST_PATH:
            with suppress(OSError, ValueError):
                if stat.S_ISREG((status := os.stat(path)).st_mode):
                    self.names_a_file = True
                    return key_of_file(status) or self._unseen("a file was written a moment ago")
        return None

    def _unseen(self, problem: str) -> Any:
        self.problem = problem
        raise Unsure

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, GENERATOR_TYPES):
            if isinstance(value, random.SystemRandom):
                self._unseen("it holds a SystemRandom")
            self.generators.append(value)
            return "generator"
        if kind is FunctionType or isinstance(value, type):
            return self._again(value) or self._code(user_code.unwrapped(value))
        if kind is ModuleType:
            return self._again(value) or self._module(value, list(vars(value)))
        if kind is torch.nn.Parameter:
            return value.detach()
        if isinstance(value, np.ndarray):
            return large_values.array_state(value, self._is_argument)
        if isinstance(value, ImageFile):
            return self._image(value)
        if has_rule(value):
            return NotImplemented
        return self._again(value) or self._object(value)

    def _image(self, image: ImageFile) -> Any:
        if getattr(image, "is_animated", False) or (self._may_draft and image.format == "JPEG"):
            self._unseen("it may read an image's file again; pass the path as an argument")
        return image.format, getattr(image, "filename", None), image_state(image)

    def _again(self, value: Any) -> Any:
        """Ends cycles. The value is kept, so that its id is not used again."""
        if seen := self._seen.get(id(value)):
            return "again", seen[0]
        self._seen[id(value)] = len(self._seen), value
        return None

    def _code(self, value: Any) -> Any:
        if isinstance(value, type):
            bases = [base for base in value.__mro__ if is_users_class(base)]
            names = [name for base in bases for name in vars(base) if _is_used(name)]
            home = None if bases else value.__module__
            return home, value.__qualname__, {it: self._members(value, it) for it in names}
        if type(value) is not FunctionType:
            return value
        code = value.__code__
        if not self._is_own(code.co_filename, package_of(value)):
            return _library_name(value) or (code.co_qualname, _cells(value))
        digest, reads, _, imports, omits_seed = user_code.read(code)
        self.omits_seed |= omits_seed
        self._may_draft |= not _DRAFTING.isdisjoint(reads)
        found = {name: value.__globals__[name] for name in reads if name in value.__globals__}
        module = sys.modules.get(value.__globals__.get("__name__", ""))
        self.aliases += [(module, name) for name, it in found.items() if callable(it)]
        found |= {f"import {name}": sys.modules.get(name) for name in imports if self._owns(name)}
        found |= {name: it for name, it in _cells(value).items() if name in reads}
        held = {name: self._named(it, reads) for name, it in found.items()}
        environment = sorted(os.environ.items()) if "environ" in reads or "getenv" in reads else ()
        own = {name: it for name, it in vars(value).items() if name != "__wrapped__"}
        defaults = value.__defaults__, value.__kwdefaults__
        reads_seed = "initial_seed" in reads or ("get_worker_info" in reads and "seed" in reads)
        seeds = reads_seed and (torch.initial_seed(), getattr(get_worker_info(), "seed", None))
        return digest, held, defaults, environment, seeds, self._attributes(own)

    def _is_own(self, file: str, package: str) -> bool:
        return is_user_file(file) or package == self._package

    def _owns(self, name: str) -> bool:
        module = sys.modules.get(name)
        return isinstance(module, ModuleType) and self._is_own_module(module)

    def _named(self, value: Any, reads: Any) -> Any:
        if not isinstance(value, ModuleType):
            return self._held(value)
        own, package = vars(value), value.__name__.partition(".")[0]
        if self._is_own_module(value) or package in sys.stdlib_module_names:
            return self._module(value, reads)
        # A library may hold the program's settings, as `wandb.config` does.
        found = {name: own[name] for name in reads if name in own and not callable(own[name])}
        data = {name: it for name, it in found.items() if not isinstance(it, ModuleType)}
        return value.__name__, self._attributes(data)

    def _is_own_module(self, module: Any) -> bool:
        """Also one that the program has built, which no import would give."""
        file, name = vars(module).get("__file__"), module.__name__
        is_built = not file and name.partition(".")[0] not in sys.modules
        return is_built or self._is_own(file or "<frozen", name.partition(".")[0])

    def _module(self, module: Any, names: Any) -> Any:
        own = vars(module)
        if not self._is_own_module(module):
            return module.__name__
        named = {it: own[it] for it in names if it in own and not it.startswith("__")}
        rest = [it for it in names if not isinstance(own.get(it), ModuleType)]  # Ends cycles.
        return {name: self._named(it, rest) for name, it in named.items()}

    def _object(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind.__module__ in _REMOTE or kind is threading.local:
            self._unseen(f"stoker can't see the state of its {kind.__name__}")
        if f"{kind.__module__}.".startswith(_INERT):
            return kind.__qualname__, kind.__name__ == "Event" and value.is_set()
        if kind.__module__ == "multiprocessing.sharedctypes":
            return bytes(value.get_obj())
        if kind in (staticmethod, classmethod) or kind.__name__ == "_lru_cache_wrapper":
            return (value.__wrapped__,)
        if kind is cached_property:
            return (value.func,)
        if isinstance(value, torch.nn.Module):
            own, *parts = own_state(value)
            return kind, list(map(self._attributes, (own, *parts)))
        if is_plain(kind) and (is_users_class(kind) or not _pickles_itself(kind)):
            return kind, self._attributes(vars(value))
        return kind, self._pickled(value)

    def _attributes(self, own: dict[str, Any]) -> dict[str, Any]:
        return {name: self._held(each) for name, each in own.items()}

    def _pickled(self, value: Any) -> bytes:
        digest = large_values.pickled(value, self._is_argument)
        return digest or self._unseen(f"stoker can't see the state of its {type(value).__name__}")


def _is_used(name: str) -> bool:
    """Whether a class's member can bear on a result. The rest is Python's own bookkeeping."""
    return bool(_SPECIAL_METHODS.fullmatch(name)) or not name.startswith(("__", "_abc_"))


def _cells(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    return found


def _library_name(function: Any) -> tuple[str, str] | None:
    """None for one that was made at run time, as a wrapper of the user's function is."""
    home = sys.modules.get(function.__module__)
    is_exported = user_code.unwrapped(getattr(home, function.__name__, None)) is function
    is_library = not is_user_file(getattr(home, "__file__", None) or "")
    return (function.__module__, function.__name__) if is_exported and is_library else None


def _pickles_itself(kind: type) -> bool:
    names = ("__getstate__", "__reduce__", "__reduce_ex__")
    return any(getattr(kind, name) is not getattr(object, name) for name in names)
