import numpy as np
import pytest

from dgdeploy.runtime import Session
from dgdeploy.runtime.rows import row_mixing
from tests.runtime import graphs

COUNT = "count = Shape<end = 1>(x) size = Cast<to = 1>(count)"


@pytest.mark.parametrize(
    ("steps", "finding"),
    [
        ("y = Softmax<axis = 1>(x)", None),
        ("negative = Neg(x) y = Log(negative)", None),
        ("y = Softmax<axis = 0>(x)", "depends on the other rows"),
        ("y = CumSum(x, zero)", "depends on the other rows"),
        (f"{COUNT} y = Div(x, size)", "on the batch's size"),
        ("y = Concat<axis = 0>(x, x)", "not one row per input row"),
    ],
)
@pytest.mark.parametrize("max_batch", [None, 2])
def test_a_trial_finds_each_way_in_which_rows_can_mix(tmp_path, steps, finding, max_batch):
    if max_batch == 2 and "CumSum" in steps:
        finding = "on its place in the batch"
    text = f"model (float[N, 6] x) => (float[M, 6] y) {{ {steps} }}"
    with Session.load(graphs.save(tmp_path / "m.onnx", text, zero=np.array(0)), device="cpu") as session:
        session.backend.max_batch = max_batch
        found = row_mixing(session)
    assert (found is None) if finding is None else (finding in found)
