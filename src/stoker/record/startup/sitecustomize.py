"""`stoker run` puts this folder on PYTHONPATH, so each Python of the job starts here.

It only waits for torch to be imported: a script may set the environment up before that.
"""

import importlib.util
import os
import sys
from typing import Any


class _AfterTorch:
    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    sys.meta_path.remove(self)
                    _hook()

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def _hook() -> None:
    try:
        from stoker.record.job import join

        join()
    except Exception as error:
        print(f"stoker: this process is not profiled: {error!r}", file=sys.stderr)


def _hand_over() -> None:
    """Run the sitecustomize that this one hides, if there is one."""
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != here]
    own = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    if "STOKER_RUN" in os.environ:
        sys.meta_path.insert(0, _AfterTorch())
    _hand_over()
