"""`%%stoker`, which profiles a cell."""

from typing import Any

from stoker.api.profile import profile
from stoker.errors import StokerError


def register(shell: Any) -> None:
    def stoker(line: str, cell: str) -> None:
        """Profile the loaders in this cell.

        `%%stoker NAME` also keeps the result under that name.
        """
        from IPython.display import display

        if line.strip() and not line.strip().isidentifier():
            raise StokerError(f"%%stoker takes a variable's name, and not {line!r}")
        try:
            with profile(quiet=True) as result:
                shell.run_cell(cell)
        finally:
            if line.strip():
                shell.user_ns[line.strip()] = result
            display(result)

    shell.register_magic_function(stoker, "cell")
