import base64
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.reports import plots
from dgdeploy.reports.blocks import Bar, Gallery, Matrix, Notes, Table, Tagged
from dgdeploy.reports.destination import require_report
from dgdeploy.reports.page import Headline, Page, Section, write_page
from dgdeploy.reports.thumbnails import thumbnail
from dgdeploy.tables import printable
from tests.browser import AWKWARD_NAMES as NAMES
from tests.browser import open_page


def named_plot():
    with plots.new_figure() as figure:
        axes = figure.subplots()
        axes.barh([plots.label(name, 40) for name in NAMES], 10.0 ** np.arange(len(NAMES)), log=True)
        plots.log_ticks(axes.xaxis)
        return plots.plot(figure, "Bars", legend=[plots.key(name, index) for index, name in enumerate(NAMES)])


def test_every_block_shows_names_as_text(tmp_path):
    blocks = [
        Table(["name", "share", "count"], [(Tagged(name, "new"), Bar("50%", 0.5, (0.4, 0.6)), 1200) for name in NAMES]),
        Matrix(NAMES, [[("1", 0.5)] * len(NAMES)] * len(NAMES), "class"),
        named_plot(),
        Gallery([thumbnail(np.zeros((300, 200, 3), np.uint8), name) for name in NAMES]),
        Notes(NAMES),
    ]
    everything = " ".join(NAMES)
    page = Page(
        kind="Trial",
        title=everything,
        verdict=everything,
        headlines=[Headline("Names", "7", everything)],
        sections=[Section("Blocks", "One of each.", blocks)],
        facts={"Names": everything},
    )
    write_page(page, tmp_path / "page.html")
    shown = open_page(tmp_path / "page.html")
    assert shown.images == ["Bars", *map(printable, NAMES)]
    assert [shown.text.count(printable(name)) for name in NAMES] == [len(blocks) + 5] * len(NAMES)
    assert "1,200" in shown.text


@pytest.mark.filterwarnings("error")
def test_a_plot_leaves_its_text_to_the_browser():
    svg = ElementTree.fromstring(base64.b64decode(named_plot().uri.partition(",")[2]))
    texts = {element.text for element in svg.iterfind(".//{*}text")}
    assert texts >= {*map(printable, NAMES[:-1]), "longlonglonglonglong…onglonglonglonglong", "100"}


@pytest.mark.parametrize(
    ("name", "message"), [("old.html", "another --report"), ("new.pdf", "extension"), ("old.html/new.html", "folder")]
)
def test_an_unusable_path_is_refused(tmp_path, name, message):
    (tmp_path / "old.html").touch()
    with pytest.raises(DgdeployError, match=message):
        require_report(tmp_path / name, force=False)


def test_a_missing_library_names_the_extra(tmp_path):
    with mock.patch.dict("sys.modules", matplotlib=None), pytest.raises(DgdeployError, match=r"matplotlib.*\[reports]"):
        require_report(tmp_path / "new.html", force=False)
