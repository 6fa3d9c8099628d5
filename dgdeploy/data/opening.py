"""Opening an image by its content, and telling what is wrong with one."""

import io
import os
import stat
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from PIL import ExifTags, Image, UnidentifiedImageError

from dgdeploy.data.avif import crop_box
from dgdeploy.data.limits import TOO_LARGE, require_within_limits
from dgdeploy.data.tiff_samples import ScientificTiff, pillow_reads
from dgdeploy.errors import UnreadableImageError, first_line

# Uploads reach this list, so it must never hold a format that Pillow hands to another program, as it does EPS.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
# All the ways in which Pillow, libavif and libheif report it.
DAMAGE = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, LookupError, ArithmeticError),
    *(AssertionError, AttributeError, struct.error, zlib.error, Image.DecompressionBombError),
)
HEAD_BYTES = 64
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
CROP_BOX = "dgdeploy.crop_box"  # in an image's info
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
    if head[4:8] == b"ftyp":
        image = _open_heif_or_avif(file, head)
    elif head.startswith(TIFF_STARTS):
        image = _open_tiff(file, head)
    else:
        image = Image.open(file, formats=FORMATS)
    require_within_limits(*image.size)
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
    return turned(image.crop(image.info[CROP_BOX]) if CROP_BOX in image.info else image, orientation(image))


def turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(TURNS[orientation]) if orientation in TURNS else image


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


def _open_tiff(file: IO[bytes], head: bytes) -> Image.Image:
    _require_whole_directory(file, head)
    with suppress(UnidentifiedImageError):
        if pillow_reads(image := Image.open(file, formats=["TIFF"])):
            return image
    return ScientificTiff(file)


def _require_whole_directory(file: IO[bytes], head: bytes) -> None:
    """The tags, or the description of a stack, often come last. Both readers go on without what was cut off."""
    order = "<" if head.startswith(b"II") else ">"
    layouts = ("8xQ", "Q", "HHQQ") if b"+" in head[2:4] else ("4xI", "H", "HHII")
    header, count, entry = (struct.Struct(order + layout) for layout in layouts)
    size = file.seek(0, io.SEEK_END)
    start = file.seek(min(header.unpack_from(head)[0], size)) + count.size
    length = count.unpack(file.read(count.size))[0] * entry.size if start <= size else 0
    if start + length > size or any(
        tag == ExifTags.Base.ImageDescription and letters > 8 and offset + letters > size  # fewer lie in the entry
        for tag, _, letters, offset in entry.iter_unpack(file.read(length))
    ):
        raise EOFError("image file is truncated")


def _open_heif_or_avif(file: IO[bytes], head: bytes) -> Image.Image:
    import pillow_heif

    file.seek(0)
    brands = head[8 : int.from_bytes(head[:4], "big")]
    if b"avif" not in brands and b"avis" not in brands:
        return pillow_heif.HeifImageFile(file)
    image = Image.open(file, formats=["AVIF"])
    file.seek(0)
    with suppress(*DAMAGE):  # Pillow decodes AVIF, but does not tell its colour space or its crop box
        described = pillow_heif.open_heif(content := file.read())
        image.info["nclx_profile"] = described.info.get("nclx_profile")
        if box := crop_box(content, image.size, described.size):
            image.info[CROP_BOX] = box
    return image
