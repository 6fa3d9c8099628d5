"""Building the hollow libraries. A function that a library's C file does not define succeeds and does nothing."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

SOURCES = Path(__file__).parent
DRIVER = "libcuda.so.1"
# Where the real ones are, within NVIDIA's wheels. PyTorch's build for CUDA 13 brings them, with their headers.
REAL = ("cu13/lib/libcudart.so.13", "cu13/lib/libcublas.so.13", "cu13/lib/libcublasLt.so.13", "cu13/lib/libcufft.so.12")
REAL += ("cu13/lib/libcurand.so.10", "cudnn/lib/libcudnn.so.9")


def in_wheels(name, package="nvidia"):
    folders = spec.submodule_search_locations if (spec := find_spec(package)) else ()
    return next((path for folder in folders if (path := Path(folder, name)).exists()), None)


def why_unavailable():
    if sys.platform != "linux":
        return "the hollow CUDA libraries work only on Linux"
    if not (shutil.which("gcc") and shutil.which("nm")):
        return "building the hollow CUDA libraries needs gcc and nm"
    if not (in_wheels("lib/libtorch_cuda.so", "torch") and all(map(in_wheels, REAL))):
        return "the hollow CUDA libraries need PyTorch's build for CUDA 13, with the NVIDIA wheels that it installs"
    return None


def build(folder):
    """Write the libraries to `folder`, and return the variables that make a new process use them."""
    functions = {DRIVER: set(re.findall(r"\bcu[A-Z]\w+", in_wheels("cu13/include/cuda.h").read_text()))}
    functions |= {path.name: _exported(path) for path in map(in_wheels, REAL)}
    for library, names in functions.items():
        _compile(folder / library, names)
    # Preloaded, because PyTorch's own search path comes before LD_LIBRARY_PATH. The others are then found by name.
    return {
        "LD_PRELOAD": " ".join(functions),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
        "HOLLOW_GPUS": os.environ.get("HOLLOW_GPUS", "89,75"),
        "CUDA_VISIBLE_DEVICES": "0,1",
        "PYTORCH_KERNEL_CACHE_PATH": str(folder),
    }


def _exported(library):
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return set(re.findall(r" T (\w+)", symbols))


def _compile(library, names):
    defaults = library.with_suffix(".c")
    aliases = [f'int {name}(void) __attribute__((weak, alias("succeed")));' for name in sorted(names)]
    defaults.write_text("\n".join(["static int succeed(void) { return 0; }", *aliases]))
    own = SOURCES.glob(library.name.removeprefix("lib").partition(".")[0] + ".c")
    headers = [f"-I{folder}" for folder in (SOURCES, in_wheels("cu13/include"), in_wheels("cudnn/include"))]
    linking = ["-shared", "-fPIC", f"-Wl,-soname,{library.name},--default-symver"]
    subprocess.run(["gcc", *headers, *linking, defaults, *own, "-o", library], check=True)
