"""However a picture is stored or passed, it gives the pixels of the same picture saved plainly."""

import io
import os
import subprocess
import sys
import threading
import traceback

import numpy as np
import pytest
from PIL import Image, ImageSequence

from dgdeploy.data.pixels import load_many, load_pixels, try_pixels
from dgdeploy.errors import UnreadableImageError
from dgdeploy.manifest import Preprocessing
from tests.image_files import ALPHA, GREY, PICTURE, forms, saved

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")  # pytest undoes the package's own filter

SIZE = Preprocessing(height=24, width=32, mean=(0, 0, 0), std=(1, 1, 1), reduced_jpeg_decoding=True)
EPS = b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\nshowpage\n%%EOF\n"


def distance(source, plain=PICTURE):
    return np.abs(load_pixels(source, SIZE).astype(int) - load_pixels(plain, SIZE)).mean()


@pytest.mark.parametrize("name", forms())
def test_every_form_gives_the_plain_picture(name):
    content, plain, levels = forms()[name]
    assert distance(content, plain) <= levels


@pytest.mark.parametrize("name", [name for name in forms() if forms()[name].content[4:8] != b"ftyp" or "avif" in name])
def test_every_form_gives_the_same_as_a_pil_image(name):
    content = forms()[name].content
    [(_, pixels)] = load_many([Image.open(io.BytesIO(content))], SIZE)
    np.testing.assert_allclose(pixels, load_pixels(content, SIZE), atol=0)


def test_a_file_that_was_cut_short_is_refused_unless_its_picture_is_whole():
    for name, (content, _, _) in forms().items():
        for kept in (11, len(content) // 2, len(content) - 20):
            loaded = try_pixels(content[:kept], SIZE)
            assert isinstance(loaded, UnreadableImageError) or np.array_equal(loaded, load_pixels(content, SIZE)), name


def test_a_path_bytes_an_image_and_an_array_agree(tmp_path):
    path = tmp_path / "really a png.JPG"
    path.write_bytes(saved(PICTURE))
    assert [distance(source) for source in (path, str(path), path.read_bytes(), Image.open(path))] == [0] * 4
    assert load_pixels(path, SIZE).shape == (24, 32, 3)


def test_a_pipe_is_read():
    content, (reading, writing) = forms()["12 colour.png"].content, os.pipe()
    threading.Thread(target=lambda: (os.write(writing, content), os.close(writing))).start()
    assert distance(f"/dev/fd/{reading}") == 0
    os.close(reading)


def test_bytes_are_never_a_path(tmp_path):
    (tmp_path / "a.png").write_bytes(saved(PICTURE))
    assert "Not an image" in str(try_pixels(bytes(tmp_path / "a.png"), SIZE))


def test_only_a_file_that_needs_the_heic_decoder_imports_it(tmp_path):
    names = ["grey.jpg", "plain.bmp", "clear.TIFF", "really a heic.jpg"]
    for name in names:
        (tmp_path / name).write_bytes(forms()[name].content)
    script = (
        "import sys; from dgdeploy.data.pixels import Preprocessing, load_pixels\n"
        "size = Preprocessing(height=2, width=2, mean=(0, 0, 0), std=(1, 1, 1))\n"
        "for name in sys.argv[1:]: load_pixels(name, size); print('pillow_heif' in sys.modules)"
    )
    command = [sys.executable, "-c", script, *(tmp_path / name for name in names)]
    assert subprocess.check_output(command, text=True).split() == ["False", "False", "False", "True"]


def test_without_the_heic_decoder_such_a_file_is_reported(monkeypatch):
    content = forms()["grey.heic"].content
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "Install pillow-heif" in str(try_pixels(content, SIZE))


@pytest.mark.parametrize("level", [255, 248])
def test_a_white_drawing_on_nothing_stays_visible(level):
    drawing = np.dstack([np.full_like(PICTURE, level), ALPHA])
    assert distance(saved(drawing), np.where(ALPHA, level, 0).astype(np.uint8)) == 0


def test_a_small_mark_does_not_hide_a_white_drawing():
    drawing = np.dstack([np.full_like(PICTURE, 255), ALPHA])
    drawing[50:52, 70:78] = 255, 0, 0, 255
    assert distance(saved(drawing), drawing[..., :3] * (drawing[..., 3:] // 255)) == 0


def test_an_outlined_drawing_and_a_page_with_clear_corners_stay_on_white():
    outlined = np.pad(np.full((200, 200, 4), 255, np.uint8), ((20, 20), (20, 20), (0, 0)))
    outlined[[20, 219], 20:220, :3] = outlined[20:220, [20, 219], :3] = 0
    page = np.full((240, 240, 4), 255, np.uint8)
    page[100, 20:220, :3], page[:4, :4] = 0, 0
    for drawing in (outlined, page):
        assert distance(saved(drawing), np.where(drawing[..., 3:], drawing[..., :3], 255)) == 0


def test_a_black_drawing_stays_visible_to_a_model_with_a_black_background():
    drawing, on_black = np.dstack([GREY * 0, ALPHA]), SIZE.model_copy(update={"background": (0, 0, 0)})
    np.testing.assert_array_equal(load_pixels(saved(drawing), on_black), load_pixels(255 - ALPHA, SIZE))


def test_a_wholly_transparent_picture_is_the_background():
    assert load_pixels(saved(np.dstack([PICTURE, ALPHA * 0])), SIZE).min() == 255


def test_a_large_jpeg_is_decoded_small_with_nearly_the_same_result():
    content = saved(Image.fromarray(PICTURE).resize((1800, 1200), Image.Resampling.BICUBIC), "JPEG", quality=95)
    whole = load_pixels(content, SIZE.model_copy(update={"reduced_jpeg_decoding": False}))
    assert 0 < np.abs(load_pixels(content, SIZE).astype(int) - whole).mean() < 1


def test_centre_crop_keeps_the_middle():
    framed = np.pad(np.full((48, 64, 3), 200, np.uint8), ((0, 0), (40, 40), (0, 0)))
    cropped = load_pixels(framed, SIZE.model_copy(update={"resize": "center-crop", "crop_fraction": 0.9}))
    assert (cropped == 200).all()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "Not an image"),
        (saved(PICTURE)[:900], "Cannot be read"),
        (saved(PICTURE, "JPEG")[:1200], "Cannot be read"),
        ("missing.png", "No such file"),
        (PICTURE / 255, "float64"),
        (PICTURE.transpose(2, 0, 1), "height, width, 3"),
        (None, "NoneType"),
        (EPS, "Not an image"),
        (saved(PICTURE, "PCX"), "Not an image"),
        (Image.new("RGB", (0, 4)), "no pixels"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_is_refused(source, cause):
    with pytest.raises(UnreadableImageError, match=cause):
        load_pixels(source, SIZE)


def test_many_come_in_order_even_from_one_reused_buffer():
    def camera(frame):
        for level in range(200):
            frame.fill(level)
            yield frame

    loaded = load_many(camera(np.empty((8, 8, 3), np.uint8)), SIZE)
    assert [pixels[0, 0, 0] for _, pixels in loaded] == list(range(200))


def test_each_frame_of_an_animation_is_its_own_though_pillow_reuses_the_image():
    first, *later = (Image.new("L", (8, 8), level) for level in range(100))
    animation = Image.open(io.BytesIO(saved(first, "TIFF", save_all=True, append_images=later)))
    assert [pixels[0, 0, 0] for _, pixels in load_many(ImageSequence.Iterator(animation), SIZE)] == list(range(100))


def test_a_pil_image_may_be_closed_once_the_next_is_asked_for(tmp_path):
    def opened():
        for level in range(40):
            Image.new("L", (8, 8), level).save(tmp_path / "frame.png")
            with Image.open(tmp_path / "frame.png") as image:
                yield image
        yield image

    *loaded, (_, closed) = load_many(opened(), SIZE)
    assert [pixels[0, 0, 0] for _, pixels in loaded] == list(range(40))
    assert "closed before it was read" in str(closed)


def test_a_failed_image_is_freed_before_the_next_takes_its_turn(monkeypatch):
    """Pillow's decoder holds the pixels, and the error's traceback holds the decoder."""
    held_then = []

    def note_frames(_kind, error, _trace):
        held_then.extend(name for frame, _ in traceback.walk_tb(error.__traceback__) for name in frame.f_locals)

    monkeypatch.setattr("dgdeploy.data.decoding.take_room", lambda _, held: held.push(note_frames))
    assert "truncated" in str(try_pixels(saved(PICTURE)[:900], SIZE))
    assert held_then and "decoder" not in held_then
