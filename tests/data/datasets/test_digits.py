"""On small look-alikes, in which every pixel of an image gives its digit."""

import bz2
import gzip
import hashlib
import struct
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from torchvision.datasets import SVHN

from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.datasets.names import find_again, stored_name
from dgdeploy.data.pixels import load_pixels
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Preprocessing

DIGITS = np.arange(10, dtype=np.uint8)
SIZE = Preprocessing(height=2, width=2, mean=(0, 0, 0), std=(1, 1, 1))


def pictures(digits, *shape):
    return np.broadcast_to(digits * 25, (*shape, len(digits))).copy()


def write_mnist(folder, part, digits=DIGITS, packed=True):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in (("images-idx3", pictures(digits, 2, 2).T), ("labels-idx1", digits)):
        content = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
        (folder / f"{part}-{name}-ubyte{'.gz' * packed}").write_bytes(gzip.compress(content) if packed else content)


@pytest.fixture
def digits(tmp_path, monkeypatch):
    write_mnist(tmp_path / "MNIST/MNIST/raw", "train", packed=False)
    write_mnist(tmp_path, "t10k", DIGITS[:5])
    (tmp_path / "SynthDigits").mkdir()
    savemat(tmp_path / "SynthDigits/synth_test_32x32.mat", {"X": pictures(DIGITS, 4, 4, 3), "y": DIGITS[:, None]})
    svhn = tmp_path / "test_32x32.mat"
    savemat(svhn, {"X": pictures(DIGITS, 4, 4, 3), "y": np.where(DIGITS, DIGITS, 10)[:, None]})
    monkeypatch.setitem(SVHN.split_list, "test", ["", svhn.name, hashlib.md5(svhn.read_bytes()).hexdigest()])
    lines = [f"{d + 1} " + " ".join(f"{i}:{d * 50 / 255 - 1}" for i in range(1, 257)) for d in range(10)]
    (tmp_path / "usps.t.bz2").write_bytes(bz2.compress("\n".join(lines).encode()))
    (tmp_path / "mnist_m/mnist_m_test").mkdir(parents=True)
    for digit in range(10):
        Image.new("RGB", (4, 4), (digit * 25,) * 3).save(tmp_path / f"mnist_m/mnist_m_test/{9 - digit:08}.png")
    (tmp_path / "mnist_m/mnist_m_test_labels.txt").write_text("".join(f"{9 - d:08}.png {d}\n" for d in range(10)))
    return tmp_path


def shown(source):
    return str(round(load_pixels(source, SIZE).mean() / 25))


def test_a_digit_has_the_same_name_in_every_set(digits):
    found = read_dataset(digits)
    assert found.domains == ["mnist", *found.test_only] == ["mnist", "mnist_m", "svhn", "syn", "usps"]
    samples = found.trainable + found.samples
    labels = [sample.label for sample in samples]
    assert labels == list("0123456789" + "01234" + "0123456789" * 4)
    assert [shown(sample.source) for sample in samples] == labels
    assert [shown(source) for source in find_again(map(stored_name, samples))] == labels


def test_mnist_trains_on_its_first_ten_thousand_images(tmp_path):
    write_mnist(tmp_path, "train", np.tile(DIGITS, 1001))
    assert [sample.row for sample in read_dataset(tmp_path).trainable] == list(range(10_000))


def test_other_sets_with_the_same_file_names_are_never_taken_for_mnist(tmp_path):
    for folder, count in (("FashionMNIST", 2), ("KMNIST", 3), ("MNIST", 4)):
        write_mnist(tmp_path / folder / "raw", "t10k", DIGITS[:count])
    assert len(read_dataset(tmp_path).samples) == 4
    (tmp_path / "KMNIST").rename(tmp_path / "letters")
    with pytest.raises(DgdeployError, match=r"Both .*MNIST.* and .*letters.* could be mnist"):
        read_dataset(tmp_path)


def test_arrays_add_domains_but_never_replace_one(digits):
    np.savez(digits / "own.npz", images=pictures(DIGITS, 2, 2).T, labels=DIGITS)
    assert {sample.domain for sample in read_dataset(digits).trainable} == {"mnist", "own"}
    (digits / "own.npz").rename(digits / "usps.npz")
    with pytest.raises(DgdeployError, match="'usps' in two forms"):
        read_dataset(digits)


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize(
    "name",
    [
        "t10k-images-idx3-ubyte.gz",
        "MNIST/MNIST/raw/train-labels-idx1-ubyte",
        "usps.t.bz2",
        "test_32x32.mat",
        "SynthDigits/synth_test_32x32.mat",
    ],
)
def test_a_download_that_broke_off_is_named(digits, name, kept):
    content = (digits / name).read_bytes()
    (digits / name).write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(DgdeployError, match=name):
        found = read_dataset(digits)
        [sample.source for sample in found.samples + found.trainable]


def test_without_torch_only_the_published_sets_are_refused(tmp_path, tiny_data):
    write_mnist(tmp_path, "t10k")
    script = (
        "import sys, pathlib; sys.modules.update(torch=None, torchvision=None, scipy=None)\n"
        "from dgdeploy.data.datasets import read_dataset\n"
        "for data in sys.argv[1:]: print(read_dataset(pathlib.Path(data), 'domain/class').domains)"
    )
    finished = subprocess.run([sys.executable, "-c", script, tiny_data, tmp_path], capture_output=True, text=True)
    assert finished.stdout == "['day', 'dusk', 'ink']\n"
    assert "needs torchvision. Install the full dgdeploy package" in finished.stderr
