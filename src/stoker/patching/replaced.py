"""Notices when a program has put a function of its own in a library's place."""

import sys
from functools import partial, reduce
from types import MethodType
from typing import Any

_V2 = "torchvision.transforms.v2.functional"
#: For each library, the modules whose work stoker does itself: all their functions, or those named.
_BYPASSED: dict[str, dict[str, str]] = {
    "PIL": {
        "builtins": "open",
        "PIL.Image": "fromarray blend Image.convert Image.resize Image.crop Image.transpose "
        "Image.rotate Image.transform Image.point Image.filter Image.tobytes Image.load",
        "PIL.ImageFile": "ImageFile.load",
        "PIL.ImageOps": "expand invert solarize posterize equalize autocontrast",
        "PIL.ImageEnhance": "Brightness Contrast Color Sharpness _Enhance.enhance",
        "PIL.JpegImagePlugin": "JpegImageFile.load JpegImageFile._open JpegImageFile.convert",
        "PIL.PngImagePlugin": "PngImageFile.load PngImageFile._open PngImageFile.convert",
    },
    "torchvision": {
        "torch": "rand randint randperm",
        "torch.nn.functional": "interpolate",
        "torchvision.transforms.transforms": "Compose.__call__",
        "torchvision.transforms.autoaugment": "_apply_op",
        "torchvision.transforms.functional": "",
        "torchvision.transforms._functional_pil": "",
        "torchvision.transforms._functional_tensor": "",
        "torchvision.transforms.v2._container": "Compose.forward",
        **{f"{_V2}{part}": "" for part in ("", "._geometry", "._color", "._misc", "._augment")},
    },
}
_TRUSTED = {"PIL", "numpy", "stoker", "torch", "torchvision", *sys.stdlib_module_names} - {
    "unittest"
}


def is_genuine(value: Any, *packages: str) -> bool:
    """Whether a callable comes from one of these packages, or from stoker."""
    return _package_of(value) in (*packages, "stoker", "builtins")


def _package_of(value: Any) -> str:
    if type(value) in (partial, MethodType):
        return ""
    if hasattr(type(value), "__globals__"):  # A wrapper copies `__module__`, but not this.
        return value.__globals__.get("__name__", "").partition(".")[0]
    return (value if isinstance(value, type) else type(value)).__module__.partition(".")[0]


class _Library:
    def __init__(self, modules: dict[str, str]) -> None:
        self._modules = modules
        self._scan()

    def replaced(self) -> str | None:
        try:
            same = self._live == self._copied and not any(map(sys.modules.get, self._absent))
        except (RuntimeError, ValueError):  # An array has been replaced by another.
            same = False
        if not same:
            self._scan()
        return self._found

    def _scan(self) -> None:
        found, namespaces = [], {}
        absent = [name for name in self._modules if name not in sys.modules]
        for name in self._modules.keys() - absent:
            module = sys.modules[name]
            for path in self._modules[name].split() or list(vars(module)):
                *outer, last = path.split(".")
                owner = reduce(lambda at, part: getattr(at, part, module), outer, module)
                if not name.startswith("torch.") and name != "torch":  # Too large to compare often.
                    namespaces[id(owner)] = vars(owner)
                value = vars(owner).get(last)
                if callable(value) and _package_of(value) not in _TRUSTED:
                    found.append(f"{name}.{path}")
        live = list(namespaces.values())
        self._found = min(found, default=None)
        self._live, self._copied, self._absent = live, list(map(dict, live)), absent


_libraries: dict[str, _Library] = {}


def replaced_in(*libraries: str) -> str | None:
    """The name of a function that stoker would bypass, and that is no longer the library's own."""
    for name in libraries:
        if name not in _libraries:
            _libraries[name] = _Library(_BYPASSED[name])
        if found := _libraries[name].replaced():
            return found
    return None
