"""Opening an image by its content, and telling what is wrong with one."""

import io
import os
import stat
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from PIL import ExifTags, Image, UnidentifiedImageError

from dgdeploy.data.limits import TOO_LARGE, require_within_limits
from dgdeploy.errors import UnreadableImageError, first_line

# Uploads reach this list, so it must never hold a format that Pillow hands to another program, as it does EPS.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
# All the ways in which Pillow, libavif and libheif report it.
DAMAGE = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, LookupError, ArithmeticError),
    *(AssertionError, AttributeError, struct.error, Image.DecompressionBombError),
)
HEAD_BYTES = 64
OWN_DESCRIPTORS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")  # how a shell hands over a pipe
METADATA = {"exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"}  # where Pillow looks for an orientation
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's remarks on metadata and size name no file. What matters in them becomes an error that does.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Jpeg|Png|Tiff)ImagePlugin")


def open_file(path: str | os.PathLike[str]) -> IO[bytes]:
    """Opening a named pipe or a device could wait for ever."""
    file = Path(path)
    if not stat.S_ISREG(file.stat().st_mode) and not str(file).startswith(OWN_DESCRIPTORS):
        raise UnreadableImageError("It is a pipe, a device or a folder, and not a file", "Replace or remove it.")
    return file.open("rb")


def open_image(file: IO[bytes]) -> Image.Image:
    """Reads no pixels, so that an image that is too large is refused at once."""
    if not file.seekable():
        file = io.BytesIO(file.read())
    file.seek(0)
    head = file.read(HEAD_BYTES)
    if head.startswith(b"\x89PNG") and head[12:16] == b"IHDR":  # Pillow fills an animation's canvas as it opens it
        require_within_limits(*struct.unpack(">II", head[16:24]))
    image = _open_heif_or_avif(file, head) if head[4:8] == b"ftyp" else Image.open(file, formats=FORMATS)
    require_within_limits(*image.size)
    if image.format == "TIFF":
        _require_whole_directory(image, file, is_big=b"+" in head[2:4])
    return image


def orientation(image: Image.Image) -> int:
    if METADATA.isdisjoint(image.info):  # asking would take a tenth as long as decoding a small image
        return 1
    with suppress(*DAMAGE):  # viewers, too, show a picture whose metadata is damaged
        if (stated := image.getexif().get(ExifTags.Base.Orientation)) in TURNS:
            return int(stated)
    return 1


def upright(image: Image.Image) -> Image.Image:
    """Unlike `ImageOps.exif_transpose`, it does not write the metadata again, which fails on odd tags."""
    image.load()  # which turns a TIFF, and finds the metadata at the end of a PNG
    turn = TURNS.get(orientation(image))
    return image if turn is None else image.transpose(turn)


@contextmanager
def explaining_damage() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        formats = ", ".join([*FORMATS, "HEIC"])
        remedy = f"If it is empty or damaged, replace it. Otherwise save it as one of {formats}."
        raise UnreadableImageError("Not an image in a known format", remedy) from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(f"It {TOO_LARGE}", "Shrink it first.") from error
    except ImportError as error:
        raise UnreadableImageError(f"Its decoder cannot be loaded ({error})", "Install pillow-heif.") from error
    except MemoryError as error:
        raise UnreadableImageError("There is too little memory to decode it", "Shrink it first.") from error
    except DAMAGE as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else first_line(error)
        raise UnreadableImageError(f"Cannot be read ({cause})", "Replace or remove it.") from error


def _require_whole_directory(tiff: Any, file: IO[bytes], *, is_big: bool) -> None:
    """The tags often come last, and Pillow goes on without those that were cut off."""
    file.seek(tiff.tag_v2.offset)
    count = int.from_bytes(file.read(8 if is_big else 2), "little" if tiff.tag_v2.prefix == b"II" else "big")
    if file.tell() + count * (20 if is_big else 12) > file.seek(0, io.SEEK_END):
        raise EOFError("image file is truncated")


def _open_heif_or_avif(file: IO[bytes], head: bytes) -> Image.Image:
    import pillow_heif

    file.seek(0)
    brands = head[8 : int.from_bytes(head[:4], "big")]
    if b"avif" not in brands and b"avis" not in brands:
        return pillow_heif.HeifImageFile(file)
    image = Image.open(file, formats=["AVIF"])
    with suppress(*DAMAGE):  # Pillow decodes AVIF, but does not tell its colour space
        image.info["nclx_profile"] = pillow_heif.open_heif(file).info["nclx_profile"]
    return image
