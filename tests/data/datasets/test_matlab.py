from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as hnp
from scipy.io import savemat

from dgdeploy.data.datasets.matlab import matlab_array
from dgdeploy.errors import DgdeployError
from tests.data.mutations import mutations

ARRAYS = {"X": np.arange(120, dtype=np.uint8).reshape(2, 4, 3, 5), "y": np.arange(5.0)[:, None]}
each_form = pytest.mark.parametrize("packed", [False, True])


@each_form
@given(
    hnp.arrays(
        hnp.integer_dtypes(endianness="<") | hnp.unsigned_integer_dtypes(endianness="<"), hnp.array_shapes(min_dims=2)
    )
)
def test_it_reads_what_scipy_writes(tmp_path_factory, packed, array):
    file = tmp_path_factory.getbasetemp() / "written.mat"
    noise = np.random.default_rng(0).random((20, 20))  # which stays long when it is packed
    savemat(file, {"note": "text", "a_longer_name": noise, "X": array}, do_compression=packed)
    np.testing.assert_array_equal(matlab_array(file, "X"), array, strict=True)
    np.testing.assert_array_equal(matlab_array(file, "a_longer_name"), noise, strict=True)


@pytest.mark.parametrize("value", ["text", np.array([[1j]]), {"field": 1}, None])
def test_anything_but_real_numbers_is_refused(tmp_path, value):
    savemat(tmp_path / "a.mat", {"y": 1} if value is None else {"X": value})
    with pytest.raises(DgdeployError, match=r"a\.mat is not as it was published"):
        matlab_array(tmp_path / "a.mat", "X")


@each_form
def test_damage_is_refused_or_changes_no_other_number(tmp_path, packed):
    savemat(file := tmp_path / "a.mat", ARRAYS, do_compression=packed)
    whole, read = file.read_bytes(), 0
    each_byte_spoilt = [whole[:at] + b"\xee" + whole[at + 1 :] for at in range(len(whole))]
    for content in each_byte_spoilt + list(mutations(whole, 200)) * packed:  # a checksum also notices shifted bytes
        file.write_bytes(content)
        with suppress(DgdeployError):
            found = {name: matlab_array(file, name) for name in ARRAYS}
            assert sum(np.count_nonzero(found[name] != ARRAYS[name]) for name in ARRAYS) <= (0 if packed else 1)
            read += 1
    assert read >= 100  # the header starts with a remark
