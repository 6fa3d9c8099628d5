"""A damaged file gets a DgdeployError, or leaves alone whatever the damage did not touch."""

import io
import pickle
import zipfile
from contextlib import suppress

import numpy as np
import pytest

from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.depth_survey import fitted_to_depths
from dgdeploy.data.pixels import load_pixels
from dgdeploy.data.plain_jpegs import plain_jpeg
from dgdeploy.data.samples import Sample
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Preprocessing
from dgdeploy.training import load_recipe
from tests.data.datasets.test_cifar import write_cifar
from tests.data.datasets.test_digits import digits  # noqa: F401 - a fixture
from tests.data.mutations import mutations
from tests.image_files import forms, scientific_forms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")  # pytest undoes the package's own filter

SIZE = Preprocessing(height=4, width=4, mean=(0, 0, 0), std=(1, 1, 1))
ROWS = [(f"{label}/{number}.png", label) for label in ("cat", "dog") for number in range(3)]


def survivors(file, read, count, within=None):
    """What `read` gives for each damaged form of the file that it does not refuse."""
    results, tried = [], list(mutations(file.read_bytes(), count, within))
    for content in tried:
        file.write_bytes(content)
        with suppress(DgdeployError):
            results.append(read())
    assert len(results) < len(tried)
    return results


def contents(data, domain=None):
    found = read_dataset(data)
    samples = [sample for sample in found.samples + found.trainable if domain in {None, sample.domain}]
    return [(sample.label, load_pixels(sample.source, SIZE).tobytes()) for sample in samples]


@pytest.fixture
def listed_images(tmp_path):
    for path, label in ROWS:
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / path).touch()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_label_table(tmp_path, listed_images, encoding):
    file = tmp_path / "labels.csv"
    file.write_text("".join(f'"{path}";{label}\r\n' for path, label in [("path", "label"), *ROWS]), encoding)
    for rows in survivors(file, lambda: [(str(s.path), s.label) for s in read_dataset(file).samples], 150):
        assert len(set(rows) - {(str(tmp_path / path), label) for path, label in ROWS}) <= 1


def test_a_split_list(tmp_path, listed_images):
    (tmp_path / "lists").mkdir()
    file = tmp_path / "lists/a_train.txt"
    file.write_text("".join(f"{path} {int(label == 'dog')}\n" for path, label in ROWS))
    for rows in survivors(file, lambda: [(s.path, s.label) for s in read_dataset(file.parent).samples], 150):
        # A list that is cut down to one folder may keep its numbers as names.
        assert all(label == path.parent.name or label.isdigit() for path, label in rows)


def test_a_recipe(tmp_path):
    file, whole = tmp_path / "mine.toml", load_recipe()
    file.write_text(whole.to_toml())
    for recipe in survivors(file, lambda: load_recipe(file), 100):
        assert sum(value != getattr(whole, key) for key, value in recipe) <= 1


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_of_arrays(tmp_path, save):
    save(tmp_path / "a.npz", images=np.arange(8, dtype=np.uint8).reshape(2, 2, 2), labels=["cat", "dog"])
    whole = contents(tmp_path)
    assert all(found == whole for found in survivors(tmp_path / "a.npz", lambda: contents(tmp_path / "a.npz"), 150))


def archive_of(file, **arrays):
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in arrays.items():
            archive.writestr(f"{name}.npy", content)
    return file


def npy(array):
    np.save(stored := io.BytesIO(), array)
    return stored.getvalue()


@pytest.mark.parametrize("name", ["images", "labels"])
def test_arrays_that_were_damaged_before_they_were_archived(tmp_path, name):
    arrays = {"images": npy(np.zeros((2, 2, 2), np.uint8)), "labels": npy(["cat", "dog"])}
    huge = arrays[name].replace(b"(2,", b"(%d," % 10**15).replace(b" " * 15, b"", 1)
    for content in [huge, *mutations(arrays[name], 100)]:
        with suppress(DgdeployError):
            assert len(contents(archive_of(tmp_path / "a.npz", **arrays | {name: content}))) == 4


@pytest.mark.parametrize("name", ["labels.npy", "fog.npy"])
def test_the_headers_of_cifar_c(tmp_path, monkeypatch, name):
    folder = write_cifar(tmp_path, monkeypatch)[1]
    whole = contents(folder, "fog_5")
    assert all(found == whole for found in survivors(folder / name, lambda: contents(folder, "fog_5"), 50, within=128))


@pytest.mark.parametrize(
    ("domain", "name", "within"),
    [
        ("mnist", "t10k-images-idx3-ubyte.gz", None),
        ("mnist", "MNIST/MNIST/raw/train-images-idx3-ubyte", 16),
        ("mnist", "MNIST/MNIST/raw/train-labels-idx1-ubyte", 8),
        ("usps", "usps.t.bz2", None),
        ("svhn", "test_32x32.mat", None),
    ],
)
def test_the_digit_sets(digits, domain, name, within):  # noqa: F811
    """Where a file has no checksum, only its header is damaged."""
    whole = contents(digits, domain)
    assert all(found == whole for found in survivors(digits / name, lambda: contents(digits, domain), 25, within))


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return self.file.touch, ()


@pytest.mark.parametrize(
    "name", ["a.npz", "CIFAR-10-C/fog.npy", "CIFAR-10-C/labels.npy", "cifar-10-batches-py/batches.meta"]
)
def test_nothing_is_unpickled(tmp_path, monkeypatch, name):
    write_cifar(tmp_path, monkeypatch)
    trap, file = Trap(tmp_path / "sprung"), tmp_path / name
    for content in (pickle.dumps(trap), npy(np.array([trap]))):
        if name == "a.npz":
            archive_of(file, images=npy(np.zeros((1, 2, 2), np.uint8)), labels=content)
        else:
            file.write_bytes(content)
        with pytest.raises(DgdeployError):
            contents(file if name == "a.npz" else tmp_path)
    assert not trap.file.exists()


def test_images_of_every_form(tmp_path):
    file, refused = tmp_path / "image", 0
    for form in [*forms().values(), *scientific_forms().values()]:
        for content in mutations(form.content, 4, within=400):
            file.write_bytes(content)
            assert fitted_to_depths(SIZE, [Sample(file, "", "")]).bit_depth in {8, 10, 12, 14, 16}
            assert (jpeg := plain_jpeg(file)) is None or jpeg.content == content
            try:
                assert load_pixels(file, SIZE).shape == (4, 4, 3)
            except DgdeployError:
                refused += 1
    assert refused > len(forms())
