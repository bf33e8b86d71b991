"""stoker puts this folder on PYTHONPATH, so each Python of a job starts here.

That Python may be of another environment, which has no stoker.
"""

import importlib.util
import os
import sys


def _profile_after_torch() -> None:
    """It waits for torch to be imported: a script may set the environment up before that."""
    try:
        from stoker.after_import import after_import
    except ImportError:
        if importlib.util.find_spec("torch"):
            print(f"stoker: {sys.executable} has no stoker, so it is not profiled", file=sys.stderr)
    else:
        after_import("torch", _profile)


def _profile(torch: object) -> None:
    try:
        from stoker.record.autostart import start_recording

        start_recording()
    except Exception as error:
        print(f"stoker: this process is not profiled: {error!r}", file=sys.stderr)


def _join_overlay() -> None:
    try:
        from stoker.overlay import VARIABLE, join
    except ImportError:
        print(f"stoker: {sys.executable} has no stoker, so it may change files", file=sys.stderr)
    else:
        join(os.environ[VARIABLE])


def _hand_over() -> None:
    """Run the sitecustomize that this one hides, if there is one."""
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != here]
    own = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    if "STOKER_OVERLAY" in os.environ:
        _join_overlay()
    if "STOKER_RUN" in os.environ:
        _profile_after_torch()
    _hand_over()
