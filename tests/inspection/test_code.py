import json
import os
import subprocess
import sys

import pytest
from toy_data import Calls

import stoker
from stoker.inspection import code


@pytest.mark.parametrize("folder", ["site-packages", "dist-packages"])
def test_an_installed_file_is_a_librarys(folder):
    file = os.path.join(os.sep, "usr", "lib", folder, "PIL", "Image.py")
    assert code.library_path(file) == code.short_path(file) == "PIL/Image.py"
    assert not code.is_user_file(file)


def test_the_standard_library_and_stoker_are_libraries():
    assert code.library_path(json.__file__) == "json/__init__.py"
    assert code.library_path(code.__file__) == "stoker/inspection/code.py"


def test_scripts_and_notebook_cells_are_the_users():
    assert code.is_user_file(__file__) and code.is_user_file("<stdin>")
    assert code.short_path(__file__) == "test_code.py"


def test_it_imports_neither_torch_nor_numpy():
    check = "import sys, stoker.inspection.code; assert not {'torch', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


ENDS_IN_A_COLLECTION = """
import gc, threading
from stoker.inspection.code import thread_frames

arrived, leave = threading.Event(), threading.Event()
def descend(depth):
    descend(depth - 1) if depth else (arrived.set(), leave.wait())

(thread := threading.Thread(target=descend, args=[500], daemon=True)).start()
arrived.wait()
frame, depth = thread_frames()[thread.ident], 0
gc.collect()
gc.callbacks.append(lambda *_: (leave.set(), thread.join()))
gc.set_threshold(50)
while frame:
    frame, depth = frame.f_back, depth + 1
assert depth > 500 and gc.isenabled()
"""


def test_a_threads_stack_can_be_followed_though_a_finalizer_would_let_it_end():
    subprocess.run([sys.executable, "-c", ENDS_IN_A_COLLECTION], check=True)


def test_a_compiled_function_whose_class_has_no_module():
    """As in PyAV 19."""

    class Compiled:
        __module__ = property(lambda _: "av.container.core")

    function = Compiled()
    assert (code.package_of(function), code.module_of(Compiled)) == ("av", "")

    dataset = Calls(lambda index: index, 4)
    dataset.open = function
    assert next(iter(stoker.DataLoader(dataset, 4))).tolist() == [0, 1, 2, 3]
