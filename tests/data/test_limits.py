"""Large images and deep folders, in a process that is killed if it takes much memory or time."""

import io
import os
import struct
import subprocess
import sys
import threading
import zlib
from contextlib import ExitStack

import pytest
from PIL import Image

from dgdeploy.data import limits
from dgdeploy.data.discovery import MOST_DEPTH
from tests.image_files import PICTURE, deep_tiff, forms, png, png_chunk, saved

CAPPED = """
import resource, sys
from dgdeploy.data import datasets, depth_survey, discovery, pixels, samples
from dgdeploy.errors import DgdeployError
import pillow_heif
from pathlib import Path
size = pixels.Preprocessing(height=224, width=224, mean=(0, 0, 0), std=(1, 1, 1), reduced_jpeg_decoding=True)
paths = list(map(Path, sys.argv[3:]))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
taken = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (taken + int(sys.argv[1]) * 2**20,) * 2)
exec(sys.argv[2])
"""
SHOW_IMAGES = """
pixels.usable_cores = lambda: 4
for _, loaded in pixels.load_many(paths, size):
    print(loaded if isinstance(loaded, Exception) else loaded.min())
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")


def capped(megabytes, code, *paths):
    command = [sys.executable, "-c", CAPPED, str(megabytes), code, *paths]
    one_heap = os.environ | {"MALLOC_ARENA_MAX": "1"}  # or the cap counts what each thread has freed
    finished = subprocess.run(command, capture_output=True, text=True, env=one_heap)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout.splitlines()


def written(folder, contents):
    for index, content in enumerate(contents):
        (folder / f"{index}.png").write_bytes(content)
    return [folder / f"{index}.png" for index in range(len(contents))]


def white_png(width, height):
    return png(width, height, 1, 0, zlib.compress((b"\0" + b"\xff" * -(-width // 8)) * height, 1))


def claiming(side):
    """Small files whose headers give this width and height."""
    animated = [
        png_chunk(b"acTL", struct.pack(">II", 2, 0)),
        png_chunk(b"fcTL", struct.pack(">5I2H2B", 0, side, side, 0, 0, 1, 1, 1, 0)),
    ]
    yield png(side, side, 16, 6, b"")
    yield png(side, side, 8, 6, b"", *animated)
    yield saved(PICTURE, "JPEG").replace(struct.pack(">BHH", 8, 60, 90), struct.pack(">BHH", 8, side, side))
    yield saved(PICTURE, "GIF").replace(struct.pack("<HH", 90, 60), struct.pack("<HH", side, side), 1)
    yield saved(PICTURE, "BMP").replace(struct.pack("<II", 90, 60), struct.pack("<II", side, side))
    yield deep_tiff(PICTURE, ImageWidth=[side], ImageLength=[side])
    yield b"P6 %d %d 255\n" % (side, side)


def test_an_image_past_the_limits_is_refused_before_it_takes_memory(tmp_path):
    heic = forms()["grey.heic"].content
    at = heic.index(b"ispe") + 8
    huge_heic = (heic[:at] + struct.pack(">II", 20_000, 20_000) + heic[at + 8 :]).replace(b"clap", b"free")
    thin = [white_png(1, limits.LONGEST_SIDE + 1), white_png(limits.LONGEST_SIDE + 1, 1)]
    paths = written(tmp_path, [*claiming(16_385), *claiming(60_000), *thin, white_png(9, 9)])
    survey = "assert depth_survey.fitted_to_depths(size, [samples.Sample(path, '', '') for path in paths]) == size"
    *refusals, last = capped(150, survey + SHOW_IMAGES, *paths)
    assert ["over the limit of 268 megapixels" in line for line in refusals] == [True] * 16
    assert last == "255"
    assert capped(150, SHOW_IMAGES, *written(tmp_path, [huge_heic]))[0].endswith(("Shrink it first.", "remove it."))


def test_the_largest_photos_panoramas_and_strips_are_read(tmp_path):
    photo = io.BytesIO()
    Image.new("L", (16_320, 12_240), 255).save(photo, "JPEG")
    strips = [white_png(1, limits.LONGEST_SIDE), white_png(limits.LONGEST_SIDE, 1), white_png(25_000, 2_000)]
    assert capped(400, SHOW_IMAGES, *written(tmp_path, [photo.getvalue(), *strips])) == ["255"] * 4


def test_threads_take_turns_with_large_images(tmp_path):
    """Each takes 280 MB to decode, so the four do not fit at once."""
    assert capped(480, SHOW_IMAGES, *written(tmp_path, [white_png(12_000, 11_500)] * 4)) == ["255"] * 4


def test_a_large_image_that_fails_gives_its_memory_back(tmp_path):
    lines = capped(480, SHOW_IMAGES, *written(tmp_path, [white_png(16_000, 16_000)[:200]] * 8))
    assert ["truncated" in line for line in lines] == [True] * 8


def test_small_images_never_wait():
    with ExitStack() as held:
        limits.take_room(limits.MOST_PIXELS, held)
        small = threading.Thread(target=limits.take_room, args=(4032 * 3024, held), daemon=True)
        small.start()
        small.join(60)
        assert not small.is_alive()


def test_too_little_memory_spoils_only_that_image(tmp_path):
    large, small = capped(100, SHOW_IMAGES, *written(tmp_path, [white_png(16_000, 16_000), white_png(9, 9)]))
    assert ("too little memory" in large, small) == (True, "255")


def test_deep_folders_and_tangled_links_are_refused(tmp_path):
    for name, depth in (("allowed", MOST_DEPTH - 1), ("deep", MOST_DEPTH + 1)):
        (bottom := tmp_path.joinpath(name, "cat", *"a" * depth)).mkdir(parents=True)
        (bottom / "1.png").touch()
    for index in range(9):  # 8! ways through
        (tmp_path / f"tangled/cat/{index}").mkdir(parents=True)
        for other in range(9):
            (tmp_path / f"tangled/cat/{index}/{other}").symlink_to(f"../{other}")
    code = """
as_glob, as_data = lambda p: discovery.expand(p / "**/*.png"), lambda p: datasets.read_dataset(p, "class").samples
for path in paths:
    for read in (discovery.expand, as_glob, as_data):
        try: print(len(list(read(path))))
        except DgdeployError as error: print(error)
"""
    lines = capped(100, code, *(tmp_path / name for name in ("allowed", "deep", "tangled")))
    expected = ["1"] * 3 + ["more than 100 deep"] * 3 + ["in over 100 ways"] * 3
    assert lines[:3] == expected[:3] and all(part in line for part, line in zip(expected, lines, strict=True))
