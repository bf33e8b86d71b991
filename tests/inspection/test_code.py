import json
import os
import subprocess
import sys

import pytest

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
