import torch

from dgdeploy.training.images.restyle import randomly_filtered, with_amplitude


def test_each_image_gets_a_kernel_of_its_own_that_keeps_the_power_on_average():
    torch.manual_seed(0)
    dots = torch.zeros(2000, 3, 9, 9)
    dots[:, :, 4, 4] = 1
    responses = randomly_filtered(dots)
    assert set((responses[:, 0, 4] != 0).sum(1).tolist()) == {1, 3, 5, 7}
    # A uniform blend of two parts of equal power has two thirds of it.
    assert abs(responses.square().sum((1, 2, 3)).mean() / 3 - 2 / 3) < 0.04


def test_an_image_takes_its_donors_amplitude_and_keeps_its_phase():
    torch.manual_seed(0)
    image, donor = torch.rand(2, 1, 3, 7, 10, dtype=torch.float64)
    mixed, own, given = map(torch.fft.fft2, (with_amplitude(image, donor), image, donor))
    torch.testing.assert_close(mixed, given.abs() * own.sgn())
    torch.testing.assert_close(with_amplitude(image, donor, 0.0), image)
