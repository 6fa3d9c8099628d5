import subprocess
import sys

import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.files import atomic_write, require_new_file, reserving_outputs, write_text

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


RESERVER = """
import pathlib, sys
from dgdeploy.files import require_new_file, reserving_outputs
with reserving_outputs():
    require_new_file(pathlib.Path(sys.argv[1]), force=False, suffixes=(".onnx",))
    print(flush=True)
    sys.stdin.read()
"""


def test_an_output_that_another_process_is_making_is_refused_until_that_dies(cli, tiny_run, tmp_path):
    from dgdeploy.export import export_run

    out = tmp_path / "m.onnx"
    with subprocess.Popen(
        [sys.executable, "-c", RESERVER, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        refused = cli("export", tiny_run, "--out", out, "--force")
        assert (refused.status, "Another process is writing" in refused.stderr) == (2, True)
        with pytest.raises(DgdeployError, match="Another process is writing"):
            export_run(tiny_run, out)
        other.kill()
    with reserving_outputs():
        require_new_file(out, force=False, suffixes=(".onnx",))
        with reserving_outputs():  # as when a command calls the Python API
            require_new_file(out, force=True, suffixes=(".onnx",))
    assert not any(tmp_path.iterdir())
