"""The rules. To add a finding, write its check in a module here, and list it in that `RULES`.

A new module is found by itself.
"""

import pkgutil
from functools import cache
from importlib import import_module

from stoker.diagnosis.rule import Rule


@cache
def all_rules() -> list[Rule]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return [rule for name in names for rule in import_module(f"{__name__}.{name}").RULES]
