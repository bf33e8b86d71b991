"""docs/reference.md has every public name, parameter, field and flag, each in its own section."""

import argparse
import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest

import stoker
from stoker.api.profile import Profile
from stoker.api.result import Result
from stoker.api.run_result import CompareResult, RunResult
from stoker.cli import COMMANDS
from stoker.diagnosis.schema import LoaderSummary
from stoker.findings import Finding
from stoker.integrations.metrics import ProfilingCallback

_, *PARTS = re.split(
    r"^#+ (.+)$", (Path(__file__).parents[1] / "docs/reference.md").read_text(), flags=re.M
)
#: By heading, the words that its section has in code spans.
SECTIONS = {
    title: set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", text))))
    for title, text in zip(PARTS[::2], PARTS[1::2], strict=True)
}
#: What stoker's own packages call on public objects.
INTERNAL = {"batch_reader", "blocks", "for_one_pass", "of", "of_saved"}


def missing(names, *titles):
    return set(names).difference(*(SECTIONS[title] for title in titles))


def members(kind):
    """The public attributes and methods that this class itself defines, with their parameters."""
    for name, member in vars(kind).items():
        if not name.startswith("_") and name not in INTERNAL:
            yield name
            if inspect.isfunction(member):
                yield from list(inspect.signature(member).parameters)[1:]


def fields(result_class):
    (schema,) = get_args(result_class.__orig_bases__[0])
    return [*schema.__annotations__, *members(result_class)]


@pytest.mark.parametrize("name", stoker.__all__)
def test_each_public_name_is_there_with_its_parameters_and_its_result(name):
    value = getattr(stoker, name)
    assert name in SECTIONS
    if value is stoker.StokerError:
        return
    signature = inspect.signature(value)
    assert not missing(signature.parameters, name)
    returned = signature.return_annotation
    if inspect.isclass(value):
        assert not missing(members(value), name)
    elif inspect.isclass(returned) and issubclass(returned, Result):
        assert not missing(fields(returned), name, "Results")


def test_what_results_and_callbacks_have_is_there():
    assert not missing(members(Result), "Results")
    assert not missing((field.name for field in dataclasses.fields(Finding)), "Findings")
    of_profile = [*fields(RunResult), *members(Profile), *LoaderSummary.__annotations__]
    assert not missing(of_profile, "profile", "Results")
    assert not missing(fields(CompareResult), "stoker compare", "Results")
    assert not missing(inspect.signature(ProfilingCallback).parameters, "StokerCallback")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_is_there_with_its_flags(command):
    parser = argparse.ArgumentParser(add_help=False)
    import_module(f"stoker.cli.{command}").configure(parser)
    flags = [flag for action in parser._actions for flag in action.option_strings]
    assert not missing(flags, f"stoker {command}", "Common options")
