import torch

from tests.fft import assert_all_export, operators


def copied(z):
    out, rows = z * 2, z.real[..., 0] > 0
    out[~rows] = z[~rows].conj()
    return out


def scaled(z):
    z[z.abs() > 1] /= z[z.abs() > 1].abs()
    return z


def on_a_later_axis(z):
    z[:, z.real[0, :, 0] > 0] = 1j
    return z


def from_another_mask(z):
    out, order = z * 2, z.real.argsort(2)
    out[order < 2] = z[order > 3]
    return out


def test_assignments_through_one_mask_need_no_nonzero():
    functions = {function.__name__: function for function in (copied, scaled, on_a_later_axis)}
    assert "NonZero" not in operators(assert_all_export(functions, (4, 6), dtype=torch.cfloat))


def test_values_that_another_mask_selects_still_move():
    assert "NonZero" in operators(assert_all_export({"moved": from_another_mask}, (4, 6), dtype=torch.cfloat))


def test_a_mask_still_keeps_zero_from_an_integer_division():
    def remainders(x):
        totals, counts = (x * 50).long(), (x * 2).long()
        totals[counts != 0] %= counts[counts != 0]
        return totals

    assert_all_export({"remainders": remainders}, (4, 6))
