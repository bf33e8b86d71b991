"""A call in a disposable child leaves its parent's objects alone."""

import gc

import pytest

from stoker.processes.isolate import isolated


def test_a_child_does_not_finalize_its_parents_garbage():
    finalized = []

    class Cycle:
        def __init__(self):
            self.itself = self

        def __del__(self):
            finalized.append(True)

    def collect():
        Cycle()
        gc.collect()
        return len(finalized)

    gc.disable()
    try:
        Cycle()
        assert isolated(collect, 30) == 1
    finally:
        gc.enable()


def test_a_child_does_not_hang_on_a_dropped_video_reader(tmp_path):
    av = pytest.importorskip("av")
    path = str(tmp_path / "a.mp4")
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", width=128, height=96)
        container.mux(stream.encode(av.VideoFrame(128, 96)) + stream.encode())
    gc.disable()
    try:
        next(av.open(path).decode(video=0)).to_ndarray(format="rgb24")
        assert isolated(lambda: (gc.collect(), "done")[1], 30) == "done"
    finally:
        gc.enable()
