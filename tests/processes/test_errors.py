import pickle
import threading

from stoker.processes.errors import portable


class BadRow(ValueError):
    def __init__(self, row, reason):
        super().__init__(f"row {row} {reason}")
        self.row, self.lock = row, threading.Lock()


def received(error, *args, **options):
    return pickle.loads(pickle.dumps(portable(error, *args, **options)))


def test_an_error_with_its_own_arguments_keeps_its_type():
    error = received(BadRow(3, "is empty"), "worker 1")
    assert (type(error), str(error), error.row) == (BadRow, "row 3 is empty", 3)
    assert error.__notes__[0].startswith("In worker 1:\n")


def test_a_local_class_gives_way_to_its_base():
    class Local(OSError):
        pass

    error = received(Local("gone"), None)
    assert (type(error), str(error)) == (OSError, "gone")
    assert not hasattr(error, "__notes__")
