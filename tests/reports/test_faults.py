"""A page that is being replaced, when the command is killed or the disk fills."""

import signal
from pathlib import Path

import pytest

from tests import faults

MODEL = Path(__file__).parents[1] / "fixtures" / "format-2" / "int8.onnx"
EARLIER = "the earlier page"


@pytest.fixture
def page(tmp_path):
    (tmp_path / "page.html").write_text(EARLIER)
    return tmp_path / "page.html"


def bench(page, *accidents):
    arguments = "--seconds", 0.01, "--batch-size", 1, "--device", "cpu", "--report", page, "--force"
    return faults.run("bench", MODEL, *arguments, prepare=accidents)


def test_a_kill_leaves_the_earlier_page_and_the_next_command_clears_the_draft(page):
    killed = bench(page, faults.signal_at_file_operation(4, page.parent))
    assert (killed.status, page.read_text()) == (-signal.SIGKILL, EARLIER)
    assert list(page.parent.glob(".page.*.part.html"))
    assert bench(page).status == 0
    assert page.read_text(encoding="utf-8").rstrip().endswith("</html>")
    assert list(page.parent.iterdir()) == [page]


def test_a_full_disk_names_the_page_and_leaves_the_earlier_one(page):
    status, _, stderr = bench(page, faults.full_disk(4096))
    assert (status, page.read_text(), list(page.parent.iterdir())) == (2, EARLIER, [page])
    assert str(page) in stderr
    assert "Traceback" not in stderr
