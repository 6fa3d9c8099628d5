"""Choosing where images are decoded. It is never chosen for the user, since the pixels differ a little."""

from collections.abc import Callable, Iterable, Iterator

from dgdeploy.choices import Decode, require_choice
from dgdeploy.data.decoding import ImageSource
from dgdeploy.data.pixels import Loaded, load_many
from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.manifest import Preprocessing
from dgdeploy.runtime.device import find_driver

Loader = Callable[[Iterable[ImageSource], Preprocessing, int], Iterator[tuple[ImageSource, Loaded]]]


def loader_for(decode: Decode, model_device: str) -> Loader:
    """`gpu` means the model's GPU, or the first one if the model runs on the CPU."""
    require_choice("way to decode", decode, Decode)
    if decode == "cpu":
        return load_many
    if not find_driver().gpus:
        raise DgdeployError(
            f"--decode gpu needs an NVIDIA GPU, but {find_driver().why_no_gpu}",
            "Use a machine with one, or leave it out.",
        )
    try:
        from dgdeploy.runtime.backends.pytorch.decoding import JpegDecoder
        from dgdeploy.runtime.backends.pytorch.device import torch_device
    except (ImportError, OSError, RuntimeError) as error:  # the last from a torchvision built for another torch
        raise DgdeployError(
            f"--decode gpu needs torch, and torchvision with its JPEG decoder ({first_line(error)})",
            "Install builds of both for this GPU (torchvision 0.26 to 0.29 has the decoder), or leave it out.",
        ) from error
    try:
        device = torch_device("cuda" if model_device == "cpu" else model_device)
    except DgdeployError as error:  # its own remedy, --device cpu, would not help
        raise DgdeployError(error.cause, "Install a build of torch for this GPU, or leave out --decode gpu.") from error
    return JpegDecoder(device).load_many
