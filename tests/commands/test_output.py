import io
from contextlib import redirect_stdout

import pytest

from dgdeploy.commands.output import print_lines, print_table


@pytest.mark.parametrize(("encoding", "shown"), [("utf-8", "é犬"), ("cp1252", r"é\u72ac"), ("ascii", r"\xe9\u72ac")])
def test_a_name_that_the_encoding_lacks_is_spelled_out(encoding, shown):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as stream:
        print_lines(["é犬"])
        print_table(["class"], [["é犬"]])
    stream.seek(0)
    assert stream.read().split() == [shown, "class", shown]
