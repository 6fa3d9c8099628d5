"""`--decode gpu`. torchvision takes the same calls on the CPU, so each test runs there as well."""

import io
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageCms

from dgdeploy.data.patterns import generated_images
from dgdeploy.data.pixels import load_many, load_pixels
from dgdeploy.data.plain_jpegs import plain_jpeg
from dgdeploy.errors import DgdeployError, UnreadableImageError
from dgdeploy.manifest import Preprocessing
from dgdeploy.runtime import Classifier
from dgdeploy.runtime.backends.pytorch import decoding
from dgdeploy.runtime.decoders import loader_for
from dgdeploy.runtime.prediction.rows import read_file
from tests.data.mutations import mutations
from tests.runtime.simulated_machine import T4, machine, no_gpu

FIXTURES = Path(__file__).parents[2] / "fixtures/format-2"
SIZE = Preprocessing(height=40, width=56, mean=(0.5,) * 3, std=(0.5,) * 3)
PICTURES = [
    Image.fromarray(array).resize((330, 250), Image.Resampling.BICUBIC) for array in generated_images(6, 12, 16)
]
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
MEAN_LEVELS = 2  # of 255; other pictures are over 20 apart


def encoded(picture=PICTURES[0], kind="JPEG", orientation=1, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    picture.save(file, kind, exif=exif, **options)
    return file.getvalue()


def gap(one, other):
    assert (one.shape, one.dtype) == (other.shape, other.dtype)
    return np.abs(one.astype(int) - other).mean()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def decoder(request):
    return decoding.JpegDecoder(torch.device(request.param))


@pytest.fixture
def batches(decoder, monkeypatch):
    """The size of each batch that torchvision goes on to decode."""
    sizes, real = [], decoding.decode_jpeg

    def counted(files, *arguments):
        images = real(files, *arguments)
        sizes.append(len(images))
        return images

    monkeypatch.setattr(decoding, "decode_jpeg", counted)
    return sizes


def test_only_plain_jpegs_are_taken_and_the_order_is_kept(decoder, batches, tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(PICTURES[1]))
    plain = [
        encoded(),
        tmp_path / "a.png",
        encoded(PICTURES[2].convert("L")),
        encoded(PICTURES[3], progressive=True),
        encoded(PICTURES[4], icc_profile=SRGB),
    ]
    others = [
        encoded(orientation=6),
        encoded(PICTURES[0].convert("CMYK")),
        encoded(keep_rgb=True),
        encoded(icc_profile=SRGB.replace("sRGB".encode("utf-16-be"), "Wide".encode("utf-16-be"))),
        encoded(kind="PNG"),
        np.asarray(PICTURES[5]),
        encoded()[:-400],
        tmp_path / "missing.jpg",
    ]
    assert [bool(plain_jpeg(source)) for source in plain + others] == [True] * 5 + [False] * 8
    order = np.random.default_rng(0).permutation(13)
    sources = [(plain + others)[index] for index in order]
    pairs = zip(order, decoder.load_many(sources, SIZE), load_many(sources, SIZE), strict=True)
    for index, (_, ours), (_, usual) in pairs:
        if isinstance(usual, UnreadableImageError):
            assert str(ours) == str(usual)
        else:
            assert gap(ours, usual) <= (MEAN_LEVELS if index < len(plain) else 0)
    assert batches == [5]


@pytest.mark.parametrize(
    "settings",
    [
        *({"interpolation": name} for name in ("bicubic", "nearest", "lanczos")),
        *({"resize": name, "crop_fraction": 0.8} for name in ("center-crop", "center-region", "squash")),
    ],
)
def test_the_manifests_resize_is_followed(decoder, settings):
    size = SIZE.model_copy(update=settings | {"reduced_jpeg_decoding": False})
    for source, pixels in decoder.load_many(map(encoded, PICTURES), size):
        usual = load_pixels(source, size)
        assert gap(pixels, usual) < MEAN_LEVELS
        assert decoder._device.type == "cuda" or gap(pixels, usual) < gap(load_pixels(source, SIZE), usual)


def test_a_damaged_jpeg_takes_no_other_with_it(decoder, batches):
    sources = [encoded(picture) for picture in PICTURES]
    sources[2] = sources[2].replace(b"\xff\xc4\x00\x1f\x00", b"\xff\xc4\x00\x1f\x0f")  # names no Huffman table
    assert plain_jpeg(sources[2])
    loaded = list(decoder.load_many(sources, SIZE))
    assert isinstance(loaded.pop(2)[1], UnreadableImageError)
    assert max(gap(pixels, load_pixels(source, SIZE)) for source, pixels in loaded) < MEAN_LEVELS
    assert sum(batches) == 5


def test_what_the_device_fails_on_is_decoded_as_usual_with_one_warning(decoder, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(decoding, "decode_jpeg", fail)
    loaded = list(decoder.load_many(map(encoded, PICTURES), SIZE))
    assert [gap(pixels, load_pixels(source, SIZE)) for source, pixels in loaded] == [0] * 6
    assert caplog.text.count("out of memory") == 1
    with pytest.raises(DgdeployError, match="cannot decode JPEGs"):
        decoding.JpegDecoder(torch.device("cpu"))


@pytest.mark.filterwarnings("error")
def test_torchvision_warns_no_user():
    [(source, pixels)] = decoding.JpegDecoder(torch.device("cpu")).load_many([encoded()], SIZE)
    assert gap(pixels, load_pixels(source, SIZE)) < MEAN_LEVELS


def test_a_changed_header_never_gives_another_picture_than_the_usual_decoder():
    decoder = decoding.JpegDecoder(torch.device("cpu"))  # nvJPEG may fill in damaged data otherwise
    sources = list(mutations(encoded(orientation=1, icc_profile=SRGB, subsampling=0), 150, within=1250))
    size = SIZE.model_copy(update={"reduced_jpeg_decoding": False})
    compared = 0
    for (source, ours), (_, usual) in zip(decoder.load_many(sources, size), load_many(sources, size), strict=True):
        if isinstance(usual, np.ndarray):
            assert gap(ours, usual) < MEAN_LEVELS
        compared += bool(plain_jpeg(source))
    assert compared > 50


def test_large_images_are_decoded_a_few_at_a_time(decoder, batches, monkeypatch):
    monkeypatch.setattr(decoding, "PIXELS_AT_ONCE", 3 * 330 * 250)
    assert len(list(decoder.load_many(map(encoded, PICTURES), SIZE))) == 6
    assert batches == [3, 3]


def test_the_command_gives_the_usual_labels(cli, decoder, batches, tmp_path, monkeypatch):
    monkeypatch.setattr("dgdeploy.runtime.backends.pytorch.device.torch_device", lambda _: decoder._device)
    for path in (FIXTURES / "images").iterdir():
        (tmp_path / "data" / path.stem).mkdir(parents=True)
        Image.open(path).save(tmp_path / "data" / path.stem / "1.jpg", quality=95, subsampling=0)
    request, labels = [FIXTURES / "int8.onnx", tmp_path / "data", "--device", "cpu"], {}
    with machine(T4):
        for decode in ("cpu", "gpu"):
            assert cli("predict", *request, "--decode", decode, "--out", tmp_path / f"{decode}.csv").status == 0
            labels[decode] = [(row["path"], row["label"]) for row in read_file(tmp_path / f"{decode}.csv")]
        assert cli("eval", *request, "--decode", "gpu").status == 0
    assert labels["cpu"] == labels["gpu"]
    assert batches == [1, 3, 1, 3]  # each starts with a trial image


def test_it_stops_without_a_gpu_or_without_torch(cli, monkeypatch):
    with no_gpu():
        status, stdout, stderr = cli("predict", FIXTURES / "int8.onnx", FIXTURES / "images", "--decode", "gpu")
    assert (status, stdout, "--decode gpu needs an NVIDIA GPU" in stderr) == (2, "", True)
    with pytest.raises(DgdeployError, match="no way to decode 'cuda'"):
        Classifier.load(FIXTURES / "int8.onnx", device="cpu", decode="cuda")
    monkeypatch.delitem(sys.modules, decoding.__name__)
    monkeypatch.setitem(sys.modules, "torch", None)
    with machine(T4), pytest.raises(DgdeployError, match="needs torch"):
        loader_for("gpu", "cpu")
