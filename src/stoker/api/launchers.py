"""A TARGET that begins with torch's launcher: its script runs in this process, as the only rank."""

import os
from contextlib import redirect_stderr
from importlib import import_module
from io import StringIO

from stoker.errors import StokerError

#: What is typed, and the module that parses the rest.
_LAUNCHERS = {
    "torchrun": "torch.distributed.run",
    "-m torch.distributed.run": "torch.distributed.run",
    "-m torch.distributed.launch": "torch.distributed.launch",
}
_ONLY_RANK = {
    **dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK"), "0"),
    **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE"), "1"),
    # Any free port, so that it can't join a job that is running.
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",
    "TORCHELASTIC_USE_AGENT_STORE": "False",
    "TORCHELASTIC_RUN_ID": "none",
}


def launcher_of(words: list[str]) -> str:
    """The launcher that the words begin with, or ""."""
    typed = " ".join(words[:2]) if words[0] == "-m" else os.path.basename(words[0])
    return typed if typed in _LAUNCHERS else ""


def become_only_rank(words: list[str]) -> list[str]:
    """Set the variables that the launcher would, and return the script's own words."""
    launcher = launcher_of(words)
    parse = import_module(_LAUNCHERS[launcher]).parse_args
    try:
        with redirect_stderr(StringIO()) as usage:
            given = parse(words[len(launcher.split()) :])
    except SystemExit:
        why = usage.getvalue().rpartition("error: ")[2].strip() or "no script was named"
        raise StokerError(f"{launcher}: {why}") from None
    if given.no_python:
        raise StokerError("--no-python starts another program, which stoker can't pause.")
    os.environ.update(_ONLY_RANK)
    rank = [] if getattr(given, "use_env", True) else ["--local-rank=0"]
    return [*["-m"] * given.module, given.training_script, *rank, *given.training_script_args]
