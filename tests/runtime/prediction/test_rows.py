import csv
import io
import re

from hypothesis import example, given
from hypothesis import strategies as st

from dgdeploy.runtime.prediction.rows import write_csv
from dgdeploy.runtime.results import Prediction

NAMES = st.text('=+-@\t\r\n;," a1.', min_size=1, max_size=8)


def written(name):
    stream = io.StringIO(newline="")
    write_csv([Prediction(name, ((name, 0.75), (name, 0.25))), Prediction(name, error=name)], stream, 2)
    return stream.getvalue()


def cells(text, delimiter=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))


@given(NAMES)
@example("a\r=1+1")
def test_a_name_is_one_cell_and_never_a_formula(name):
    _, labelled, failed = cells(written(name))
    for cell in (*labelled[:2], labelled[4], failed[3]):
        assert cell in (name, f"./{name}", f"'{name}")
        assert cell[0] not in "=+-@\t\r" or re.fullmatch(r"[+-][0-9.]*", cell)  # a class may be named -1


def test_a_spreadsheet_that_splits_at_semicolons_finds_no_formula_in_a_path():
    stream = io.StringIO(newline="")
    write_csv([Prediction("a;=1+1;.png", (("cat", 1.0),))], stream, 1)
    assert [len(row) for row in cells(stream.getvalue(), ";")] == [1, 1]


def test_an_error_that_names_a_file_in_no_encoding_can_be_written():
    assert cells(written("\udcff").splitlines()[2])[0][3] == "\\udcff"
