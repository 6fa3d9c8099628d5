"""One picture in every form that people keep, each with the plain picture that it should give."""

import io
import struct
import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
import pillow_heif
import tifffile
from PIL import ExifTags, Image, ImageCms

from dgdeploy.data.patterns import generated_images

[PICTURE] = generated_images(1, 60, 90)
GREY = PICTURE[..., 1]
ALPHA = np.broadcast_to(np.where(np.arange(90) < 45, 255, 0).astype(np.uint8), (60, 90))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# A profile whose first channel is blue.
BGR = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
BGR = BGR.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
# Linear light in sRGB to the same in Display P3 and in BT.2020, as those standards publish it.
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
TO_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
FINE = {"quality": 98, "subsampling": 0}
FINE_AVIF = {"quality": 100, "subsampling": "4:4:4", "speed": 10}


class Form(NamedTuple):
    content: bytes
    plain: np.ndarray
    levels: float = 0  # the mean difference that its encoding may cause


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def heic(samples, mode="RGB", **options):
    file = io.BytesIO()
    options = {"quality": -1, "chroma": 444, "enc_params": {"preset": "ultrafast"}} | options
    pillow_heif.encode(mode, samples.shape[1::-1], samples.tobytes(), file, **options)
    return file.getvalue()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png(width, height, depth, colour_type, packed_rows, *chunks):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    return b"".join([b"\x89PNG\r\n\x1a\n", header, *chunks, png_chunk(b"IDAT", packed_rows), png_chunk(b"IEND", b"")])


def deep_png(samples, *chunks):
    """Pillow writes 16 bits only for grey."""
    height, width, channels = np.atleast_3d(samples).shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    return png(width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], zlib.compress(rows), *chunks)


def deep_tiff(samples, order="<", *, packed=False, planes=False, **more_tags):
    height, width, channels = np.atleast_3d(samples).shape
    strips = [part.astype(f"{order}u2").tobytes() for part in (np.moveaxis(samples, 2, 0) if planes else [samples])]
    strips = list(map(zlib.compress, strips)) if packed else strips
    starts = np.cumsum([8, *map(len, strips)]).tolist()
    tags = {
        "ImageWidth": [width],
        "ImageLength": [height],
        "BitsPerSample": [16] * channels,
        "Compression": [8 if packed else 1],
        "PhotometricInterpretation": [2 if channels > 1 else 1],
        "StripOffsets": starts[:-1],
        "SamplesPerPixel": [channels],
        "StripByteCounts": list(map(len, strips)),
        "PlanarConfiguration": [1 + planes],
        **more_tags,
    }
    body, directory = b"".join(strips), struct.pack(f"{order}H", len(tags))
    for number, values in sorted((ExifTags.Base[name], values) for name, values in tags.items()):
        kind, data = (7, values) if isinstance(values, bytes) else (3, struct.pack(f"{order}{len(values)}H", *values))
        if len(data) > 4:
            body, data = body + data, struct.pack(f"{order}I", 8 + len(body))
        directory += struct.pack(f"{order}HHI", number, kind, len(values)) + data.ljust(4, b"\0")
    return (
        (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body)) + body + directory + bytes(4)
    )


def deepened(samples, depth=16):
    return np.rint(samples / 255 * (2**depth - 1)).astype(np.uint16)


def on_its_side(picture, orientation):
    """What a camera stores, and the EXIF block that says how to turn it back."""
    flipped = np.rot90(picture, {3: 2, 4: 2, 5: 1, 6: 1, 7: 3, 8: 3}.get(orientation, 0))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return np.flip(flipped, {2: 1, 4: 1, 5: 0, 7: 0}.get(orientation, ())), exif.tobytes()


def _orientations():
    for turn in range(1, 9):
        stored, exif = on_its_side(PICTURE, turn)
        yield f"turned {turn}.png", Form(saved(stored, exif=exif), PICTURE)
        yield f"turned {turn}.tif", Form(saved(stored, "TIFF", exif=exif), PICTURE)
        yield f"turned {turn}.jpg", Form(saved(stored, "JPEG", exif=exif, **FINE), PICTURE, 1)
        yield f"turned {turn}.webp", Form(saved(stored, "WEBP", exif=exif, lossless=True, method=0), PICTURE)
        yield f"turned {turn}.avif", Form(saved(stored, "AVIF", exif=exif, **FINE_AVIF), PICTURE, 1)
        yield f"turned {turn}.heic", Form(heic(stored, exif=exif), PICTURE, 1)
        yield f"turned {turn} deep.tif", Form(deep_tiff(deepened(stored, 12), Orientation=[turn]), PICTURE)
    stored, exif = on_its_side(PICTURE, 6)
    yield "turned deep.png", Form(deep_png(deepened(stored), png_chunk(b"eXIf", exif[6:])), PICTURE)
    # Beside the orientation, a resolution that is text, which Pillow reads but cannot write.
    odd = b"Exif\0\0II*\0" + struct.pack("<IH HHII HHI4s I", 8, 2, 274, 3, 1, 6, 282, 2, 3, b"72", 0)
    yield "odd metadata.jpg", Form(saved(stored, "JPEG", exif=odd, **FINE), PICTURE, 1)
    yield "damaged metadata.png", Form(saved(PICTURE, exif=b"Exif\0\0nonsense"), PICTURE)


def _modes():
    image, bits = Image.fromarray(PICTURE), Image.fromarray(GREY > 128)
    palette = image.quantize()
    yield "cmyk.jpg", Form(saved(image.convert("CMYK"), "JPEG", **FINE), PICTURE, 1)
    yield "progressive.jpg", Form(saved(image, "JPEG", progressive=True, **FINE), PICTURE, 1)
    yield "grey.jpg", Form(saved(GREY, "JPEG", **FINE), GREY, 1)
    yield "grey.avif", Form(saved(GREY, "AVIF", quality=100, speed=10), GREY, 1)
    yield "grey.heic", Form(heic(GREY, "L"), GREY, 1)
    yield "plain.bmp", Form(saved(image, "BMP"), PICTURE)
    yield "lossy.webp", Form(saved(GREY, "WEBP", quality=100), GREY, 1)
    for format in ("PNG", "TIFF", "GIF", "BMP"):
        yield f"palette.{format}", Form(saved(palette, format), np.asarray(palette.convert("RGB")))
        yield f"one bit.{format}", Form(saved(bits, format), np.asarray(bits.convert("L")))
    yield "really a png.JPG", Form(saved(image), PICTURE)
    yield "really a heic.jpg", Form(heic(PICTURE), PICTURE, 1)
    yield (
        "general brand.HEIF",
        Form(heic(PICTURE).replace(b"ftypheix", b"ftypmif1").replace(b"ftypheic", b"ftypmif1"), PICTURE, 1),
    )
    yield "general brand.avif", Form(saved(image, "AVIF", **FINE_AVIF).replace(b"ftypavif", b"ftypmif1"), PICTURE, 1)
    for name, shape in {"dot": (1, 1), "wide": (1, 20_000), "tall": (20_000, 2)}.items():
        yield (
            f"{name}.png",
            Form(saved(np.full((*shape, 3), (200, 30, 90), np.uint8)), np.full((60, 90, 3), (200, 30, 90), np.uint8)),
        )


def _depths():
    for depth in (10, 12, 16):
        grey, colour = deepened(GREY, depth), deepened(PICTURE, depth)
        yield f"{depth} grey.png", Form(saved(grey), GREY)
        yield f"{depth} grey.tif", Form(deep_tiff(grey, ">"), GREY)
        yield f"{depth} colour.png", Form(deep_png(colour), PICTURE)
        yield f"{depth} colour.ppm", Form(b"P6 90 60 65535\n" + colour.astype(">u2").tobytes(), PICTURE)
        for name, order in (("little", "<"), ("big", ">")):
            yield f"{depth} {name}.tif", Form(deep_tiff(colour, order), PICTURE)
            yield f"{depth} {name} packed.tif", Form(deep_tiff(colour, order, packed=True), PICTURE)
            yield f"{depth} {name} planes.tif", Form(deep_tiff(colour, order, planes=True), PICTURE)
    yield "packed planes.tif", Form(deep_tiff(deepened(PICTURE), packed=True, planes=True), PICTURE)
    yield "spare channel.tif", Form(deep_tiff(deepened(np.dstack([PICTURE, ALPHA]), 12), ExtraSamples=[0]), PICTURE)
    yield "white is zero.tif", Form(deep_tiff(deepened(255 - GREY), PhotometricInterpretation=[0]), GREY)
    yield "float.tif", Form(saved(GREY.astype(np.float32) / 255, "TIFF"), GREY)
    yield "10 bits.heic", Form(heic(deepened(PICTURE), "RGB;16"), PICTURE, 1)
    yield "10 bits dark.heic", Form(heic(deepened(GREY // 8), "I;16"), GREY // 8, 1)


def _transparencies():
    colour, grey = np.dstack([PICTURE, ALPHA]), np.dstack([GREY, ALPHA])
    on_white, grey_on_white = np.where(ALPHA[..., None], PICTURE, 255), np.where(ALPHA, GREY, 255)
    for format, options in {"PNG": {}, "TIFF": {}, "WEBP": {"lossless": True, "exact": True}}.items():
        yield f"clear.{format}", Form(saved(colour, format, **options), on_white)
    yield "clear.avif", Form(saved(colour, "AVIF", **FINE_AVIF), on_white, 1)
    yield "clear.heic", Form(heic(colour, "RGBA"), on_white, 1)
    yield "clear 10 bits.heic", Form(heic(deepened(colour), "RGBA;16"), on_white, 1)
    yield "clear grey.heic", Form(heic(grey, "LA"), grey_on_white, 1)
    yield "clear grey.png", Form(saved(grey), grey_on_white)
    yield "clear deep.png", Form(deep_png(np.dstack([deepened(PICTURE, 12), deepened(ALPHA)])), on_white)
    yield "clear deep grey.png", Form(deep_png(np.dstack([deepened(GREY, 12), deepened(ALPHA)])), grey_on_white)
    half, faded = np.dstack([PICTURE / 2, np.full_like(GREY, 128)]), PICTURE // 2 + 127
    yield "premultiplied.heic", Form(heic(half.astype(np.uint8), "RGBa"), faded, 1)
    yield "premultiplied.tif", Form(deep_tiff(deepened(half), ExtraSamples=[1]), faded, 1)
    keyed = np.where(ALPHA, GREY | 1, 0)
    keyed_on_white = np.where(ALPHA, keyed, 255)
    yield "keyed.gif", Form(saved(Image.fromarray(keyed).convert("P"), "GIF", transparency=0), keyed_on_white)
    yield "keyed.png", Form(saved(keyed, transparency=0), keyed_on_white)
    yield "keyed deep.png", Form(deep_png(deepened(keyed), png_chunk(b"tRNS", bytes(2))), keyed_on_white)
    keyed_colour = deepened(np.dstack([keyed] * 3))
    yield "keyed deep colour.png", Form(deep_png(keyed_colour, png_chunk(b"tRNS", bytes(6))), keyed_on_white)


def _colour_spaces():
    backwards = PICTURE[..., ::-1]
    for format, options in {"PNG": {}, "TIFF": {}, "JPEG": FINE, "WEBP": {"lossless": True}, "AVIF": FINE_AVIF}.items():
        yield f"profile.{format}", Form(saved(backwards, format, icc_profile=BGR, **options), PICTURE, 1)
    yield "profile.heic", Form(heic(backwards, icc_profile=BGR), PICTURE, 1)
    yield "profile deep.tif", Form(deep_tiff(deepened(backwards), InterColorProfile=BGR), PICTURE, 1)
    yield "damaged profile.png", Form(saved(PICTURE, icc_profile=b"damaged"), PICTURE)
    yield "srgb.png", Form(saved(PICTURE, icc_profile=SRGB), PICTURE)
    light = np.where(PICTURE <= 10, PICTURE / 255 / 12.92, ((PICTURE / 255 + 0.055) / 1.055) ** 2.4)
    curve = SRGB.index(b"para") + 8
    linear = SRGB[:curve] + struct.pack(">II", 0, 2**16) + SRGB[curve + 8 :]  # a plain gamma of 1
    yield "linear srgb.png", Form(saved(np.rint(light * 255).astype(np.uint8), icc_profile=linear), PICTURE, 1)

    p3, wide = light @ TO_P3.T, light @ TO_2020.T
    p3 = np.rint(255 * np.where(p3 <= 0.0031308, 12.92 * p3, 1.055 * p3 ** (1 / 2.4) - 0.055)).astype(np.uint8)
    yield "p3.heic", Form(heic(p3, color_primaries=12, transfer_characteristics=13), PICTURE, 1)
    yield "p3.avif", Form(saved(p3, "AVIF", **FINE_AVIF).replace(b"nclx\0\1", b"nclx\0\x0c"), PICTURE, 1)
    power = (wide * 203 / 10_000) ** (2610 / 16384)
    pq = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    shown = wide * 203 / 1000 + 1e-9
    scene = shown * (shown @ [0.2627, 0.678, 0.0593])[..., None] ** (-0.2 / 1.2)
    hlg = np.where(
        scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(np.abs(12 * scene - 0.28466892)) + 0.55991073
    )
    for name, signal, number in (("pq", pq, 16), ("hlg", hlg, 18)):
        content = heic(deepened(signal * 255), "RGB;16", color_primaries=9, transfer_characteristics=number)
        yield f"{name}.HIF", Form(content, PICTURE, 2)


def _animations():
    later = [Image.fromarray(255 - PICTURE)]
    formats = {"PNG": {}, "TIFF": {}, "WEBP": {"lossless": True}, "AVIF": FINE_AVIF}
    for format, options in formats.items():
        yield (
            f"frames.{format}",
            Form(saved(PICTURE, format, save_all=True, append_images=later, **options), PICTURE, 1),
        )
    yield "frames.gif", Form(saved(GREY, "GIF", save_all=True, append_images=later), GREY)
    yield "stereo.jpg", Form(saved(PICTURE, "MPO", save_all=True, append_images=later, **FINE), PICTURE, 1)
    yield "burst.heic", Form(heic(PICTURE, append_images=list(pillow_heif.from_pillow(later[0]))), PICTURE, 1)


@cache
def forms():
    """By file name."""
    kinds = (_orientations, _modes, _depths, _transparencies, _colour_spaces, _animations)
    return {name: form for kind in kinds for name, form in kind()}


def tiff(samples, **options):
    options = {"photometric": "rgb" if samples.shape[2:] == (3,) else "minisblack"} | options
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def lzw_tiff(samples):
    """Pillow compresses the bytes as a grey picture, whose tags are then set to say what they are."""
    height, width, channels = samples.shape
    as_bytes = samples.view(np.uint8).reshape(height, -1)
    tags = {ExifTags.Base.SamplesPerPixel: 1, ExifTags.Base.RowsPerStrip: 7}
    file = io.BytesIO(saved(as_bytes, "TIFF", compression="tiff_lzw", tiffinfo=tags))
    with tifffile.TiffFile(file, mode="r+") as edited:
        stated = {"ImageWidth": width, "SamplesPerPixel": channels, "BitsPerSample": (16,) * channels}
        for name, value in (stated | {"PhotometricInterpretation": 2}).items():
            edited.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def cropped_avif(picture, box, **options):
    """The crop box takes the place of a profile of the same length."""
    (left, top, right, bottom), (height, width) = box, picture.shape[:2]
    numbers = (right - left, 1, bottom - top, 1, left + right - width, 2, top + bottom - height, 2)
    content = bytearray(saved(picture, "AVIF", icc_profile=bytes(28), **FINE_AVIF, **options))
    at, start, end = content.index(b"colrprof"), content.index(b"ipco") + 4, content.index(b"ipma")
    content[at : at + 36] = b"clap" + struct.pack(">8i", *numbers)
    number = 1
    while start + 4 < at:
        start, number = start + int.from_bytes(content[start : start + 4], "big"), number + 1
    content[content.index(number, end + 15)] |= 0x80  # a reader must apply it
    return bytes(content)


def _stacks():
    planes, other = np.moveaxis(PICTURE, 2, 0), 255 - np.moveaxis(PICTURE, 2, 0)
    yield "imagej.tif", Form(tiff(planes, imagej=True, metadata={"axes": "CYX"}), PICTURE)
    yield "imagej 12.tif", Form(tiff(deepened(planes, 12), imagej=True, compression="zlib"), PICTURE)
    yield "imagej in time.tif", Form(tiff(np.stack([planes, other]), imagej=True, metadata={"axes": "TCYX"}), PICTURE)
    yield "imagej slices.tif", Form(tiff(planes, imagej=True, metadata={"axes": "ZYX"}), planes[0])
    yield "imagej two.tif", Form(tiff(planes[:2], imagej=True), PICTURE * np.uint8([1, 1, 0]))
    for name, options in {"ome": {"ome": True}, "shaped": {}}.items():
        for axes, stack in {"ZCYX": np.stack([planes, other]), "CZYX": np.stack([planes, other], 1)}.items():
            content = tiff(stack, photometric="minisblack", metadata={"axes": axes}, **options)
            yield f"{name} {axes}.tif", Form(content, PICTURE)
    yield "ome colour.tif", Form(tiff(PICTURE, ome=True), PICTURE)


def _bands():
    grey = {"photometric": "minisblack"}
    for depth, colour in {8: PICTURE, 12: deepened(PICTURE, 12)}.items():
        planes = np.moveaxis(colour, 2, 0)
        yield f"{depth} bands.tif", Form(tiff(colour, planarconfig="contig", **grey), PICTURE)
        yield f"{depth} bands apart.tif", Form(tiff(planes, planarconfig="separate", **grey), PICTURE)
        packed = {"compression": "zlib", "predictor": True}
        content = tiff(colour, planarconfig="contig", tile=(32, 32), byteorder=">", **grey, **packed)
        yield f"{depth} bands in tiles.tif", Form(content, PICTURE)
        content = tiff(planes, planarconfig="separate", rowsperstrip=7, bigtiff=True, **grey, **packed)
        yield f"{depth} bands in strips.tif", Form(content, PICTURE)
    yield "12 packed planes.tif", Form(deep_tiff(deepened(PICTURE, 12), packed=True, planes=True), PICTURE)
    yield "12 lzw.tif", Form(lzw_tiff(deepened(PICTURE, 12)), PICTURE)
    content = tiff(deepened(np.dstack([GREY, ALPHA])), extrasamples=["unassalpha"], **grey)
    yield "clear deep grey.tif", Form(content, np.where(ALPHA, GREY, 255))


def _numbers():
    for name, picture in {"grey": GREY, "colour": PICTURE}.items():
        for kind in ("float16", "float32", "float64"):
            yield f"{name} {kind}.tif", Form(tiff((picture / 255).astype(kind)), picture)
        content = tiff(np.float32(picture / 255), byteorder=">", compression="zlib")
        yield f"{name} big packed floats.tif", Form(content, picture)
        yield f"{name} whole floats.tif", Form(tiff(np.float32(picture)), picture)
        yield f"{name} int8.tif", Form(tiff(np.int8(np.int16(picture) - 128)), picture)
        signed = np.int16(np.int32(deepened(picture)) - 2**15)
        yield f"{name} int16.tif", Form(tiff(signed), picture)
        yield f"{name} big packed int16.tif", Form(tiff(signed, byteorder=">", compression="zlib"), picture)
        yield f"{name} 12 in int16.tif", Form(tiff(np.int16(deepened(picture, 12))), picture)
        yield f"{name} 12 in int32.tif", Form(tiff(np.int32(deepened(picture, 12))), picture)
    yield "no data.tif", Form(tiff(np.where(ALPHA, GREY / 255, np.nan)), np.where(ALPHA, GREY, 0))
    yield "overshoot.tif", Form(tiff(np.where(ALPHA, 1.02, -0.02)), ALPHA)


def _crops():
    framed = np.pad(PICTURE, ((4, 12), (20, 2), (0, 0)))
    yield "cropped.avif", Form(cropped_avif(framed, (20, 4, 110, 64)), PICTURE, 1)
    stored, exif = on_its_side(PICTURE, 6)
    framed = np.pad(stored, ((4, 12), (20, 2), (0, 0)))
    yield "cropped and turned.avif", Form(cropped_avif(framed, (20, 4, 80, 94), exif=exif), PICTURE, 1)


@cache
def scientific_forms():
    """Those that Pillow alone misreads or refuses, and their neighbours."""
    return {name: form for kind in (_stacks, _bands, _numbers, _crops) for name, form in kind()}
