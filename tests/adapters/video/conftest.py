"""Short videos of each common sort, and damaged ones."""

import math
import shutil
import subprocess
import time

import av
import pytest

from stoker.cache.keys import SETTLE_SECONDS
from stoker.patching.video import allowance

H264 = "-c:v libx264 -preset fast -g 24 -sc_threshold 0"
ENCODINGS = {
    "h264.mp4": f"{H264} -movflags faststart",
    "one_key.mp4": "-c:v libx264 -preset fast -sc_threshold 0",
    "open_gop.mp4": "-c:v libx265 -x265-params keyint=20:open-gop=1:log-level=none",
    "h264.mkv": H264,
    "vp9.webm": "-c:v libvpx-vp9 -deadline realtime -g 2",
    "mpeg4.avi": "-c:v mpeg4 -g 12",
    "reordered.avi": "-c:v mpeg4 -g 12 -bf 2",
    "variable.mp4": f"-vf setpts=N*N/90/30/TB+N/30/TB -vsync vfr {H264}",
    "stream.ts": H264,
}


def encode(path, options, source="testsrc2"):
    command = (
        f"ffmpeg -v error -f lavfi -i {source}=size=100x64:rate=30 -frames:v 90 -pix_fmt yuv420p"
    )
    subprocess.run([*command.split(), *options.split(), path], check=True)


def damage(folder):
    with av.open(folder / "h264.mp4") as container:
        packets = [(each.pos, each.size) for each in container.demux(video=0) if each.size]
    whole = (folder / "h264.mp4").read_bytes()
    (folder / "truncated.mp4").write_bytes(whole[: packets[60][0] + 9])
    for name, (start, size), kept in [("concealed", packets[48], 0.3), ("lost", packets[48], 0)]:
        start, end = start + int(size * kept), start + size
        (folder / f"{name}.mp4").write_bytes(whole[:start] + b"\x55" * (end - start) + whole[end:])


@pytest.fixture(autouse=True)
def endless_allowance(monkeypatch):
    """What is stored then doesn't depend on the clock."""
    monkeypatch.setattr(allowance, "seconds_left", lambda: math.inf)


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs FFmpeg")
    folder = tmp_path_factory.mktemp("videos")
    for name, options in ENCODINGS.items():
        encode(folder / name, options)
    for name in ("replaced", "deleted"):
        shutil.copy(folder / "h264.mp4", folder / f"{name}.mp4")
    damage(folder)
    for name in ("noise.mp3", "noise.flac"):
        command = "ffmpeg -v error -f lavfi -i anoisesrc=duration=3:seed=1 -ac 2"
        subprocess.run([*command.split(), folder / name], check=True)
    subprocess.run(
        [
            "ffmpeg",
            "-v",
            "error",
            "-i",
            folder / "h264.mp4",
            "-frames:v",
            "1",
            "-s",
            "640x480",
            folder / "a.png",
        ],
        check=True,
    )
    time.sleep(SETTLE_SECONDS)
    return folder
