"""Runs ultralytics_cases.py apart, as importing ultralytics changes Pillow, torch and OpenCV."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not importlib.util.find_spec("ultralytics"), reason="needs ultralytics")
def test_ultralytics_datasets_give_torchs_batches(tmp_path):
    cases = Path(__file__).with_name("ultralytics_cases.py")
    settings = {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(tmp_path), "YOLO_AUTOINSTALL": "0"}
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'files'}", cases]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
