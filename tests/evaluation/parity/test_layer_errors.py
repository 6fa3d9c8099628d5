import numpy as np
import pytest

from dgdeploy.evaluation.parity.layer_errors import layer_errors


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("wanted", "got", "error"),
    [
        ([3, 4], [3, 5], 0.2),
        ([3, 4, -np.inf], [3, 5, -np.inf], 0.2),
        ([-np.inf], [-np.inf], 0),
        ([0, 0], [1e-9, 1e-9], 1e-9),
        ([3, -np.inf], [3, 4], np.inf),
        ([3, 4], [3, np.nan], np.inf),
    ],
)
def test_an_error_is_infinite_only_where_a_value_is_wrongly_not_finite(wanted, got, error):
    assert layer_errors({"layer": np.array(wanted)}, {"layer": np.array(got)}) == {"layer": pytest.approx(error)}
