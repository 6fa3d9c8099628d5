"""What is out of reach stops the search, and is never taken for a stray file."""

import os
import subprocess
import sys

import pytest

from dgdeploy.data.discovery import expand, images_under, subfolders
from dgdeploy.data.pixels import try_pixels
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Preprocessing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs links, pipes and permissions")

PATTERNS = ["", "*", "*/*/*.png", "*/cat/1.png", "**/*.png", "**"]
AS_NOBODY = """
import os, sys
from dgdeploy.data.discovery import expand
from dgdeploy.errors import DgdeployError
os.chdir(sys.argv[1])
if os.getuid() == 0:
    os.setuid(65534)
for pattern in sys.argv[2:]:
    try: print(len(list(expand(pattern or "."))))
    except DgdeployError as error: print(error)
"""


@pytest.fixture
def tree(tmp_path):
    for domain in "abc":
        (tmp_path / "data" / domain / "cat").mkdir(parents=True)
        (tmp_path / "data" / domain / "cat/1.png").touch()
    return tmp_path / "data"


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("is_mount_point", [False, True])
def test_a_link_to_an_unmounted_share_is_named(tree, pattern, is_mount_point):
    if is_mount_point:
        (tree.parent / "unmounted").mkdir()
    assert len(list(expand(tree / pattern))) == 3
    (tree / "site.2").symlink_to(tree.parent / "unmounted")
    for search in (lambda: list(expand(tree / pattern)), lambda: subfolders(tree)):
        with pytest.raises(DgdeployError, match=r"site\.2 leads to .*unmounted, which cannot be reached"):
            search()


def test_a_dead_link_that_is_one_file_or_is_not_asked_for_stops_nothing(tree):
    for name in ("README.md", "gone.png"):
        (tree / name).symlink_to("nowhere")
    assert [path.name for path in images_under(tree)] == ["1.png"] * 3 + ["gone.png"]
    (tree / "share").symlink_to("nowhere")
    assert len(list(expand(tree / "[ab]/*/*.png"))) == 2


@pytest.mark.parametrize("pattern", ["", "*"])
def test_a_folder_that_is_moved_away_during_the_search_is_named(tree, pattern):
    found = expand(tree / pattern)
    (tree / "b").rename(tree.parent / "away")
    with pytest.raises(DgdeployError, match="data/b cannot be read"):
        list(found)


@pytest.mark.parametrize("mode", [0o000, 0o444])
def test_a_folder_that_cannot_be_searched_is_named(tree, mode):
    (tree / "lost+found").mkdir(0)
    (tree / "b").chmod(mode)
    lines = subprocess.check_output([sys.executable, "-c", AS_NOBODY, tree, *PATTERNS], text=True).splitlines()
    assert [line.startswith("The folder b") and "Permission denied" in line for line in lines] == [True] * 6


def test_a_named_pipe_is_refused_even_while_a_writer_holds_it(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    with (tmp_path / "a.png").open("r+b", buffering=0):
        [path] = expand(tmp_path)
        assert "It is a pipe" in str(try_pixels(path, Preprocessing(height=2, width=2, mean=(0, 0, 0), std=(1, 1, 1))))


@pytest.mark.parametrize("pattern", ["", "*"])
def test_files_that_are_passed_over_are_told(tree, pattern, caplog):
    (tree / "scan.jp2").touch()
    with caplog.at_level("INFO", "dgdeploy"):
        list(expand(tree / pattern))
    assert "Passed over 1 file(s)" in caplog.text
