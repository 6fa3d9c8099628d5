import subprocess
import sys

from dgdeploy.files import atomic_write, write_text

WRITER = """
import pathlib, sys
from dgdeploy.files import atomic_write
with atomic_write(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def test_a_draft_is_removed_once_its_writer_is_dead_and_not_before(tmp_path):
    out, bystander = tmp_path / "a [1].csv", tmp_path / ".a [1].mine.part.csv"
    bystander.touch()
    with subprocess.Popen([sys.executable, "-c", WRITER, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write_text(out, "first")
        assert sorted(file.read_text() for file in tmp_path.glob("*.csv")) == ["", "first", "half"]
        writer.kill()
    write_text(out, "second")
    assert set(tmp_path.iterdir()) == {out, bystander}


def test_two_writers_in_one_process_both_finish(tmp_path):
    with atomic_write(tmp_path / "out.txt") as draft:
        draft.write_text("slow")
        write_text(tmp_path / "out.txt", "quick")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["slow"]
