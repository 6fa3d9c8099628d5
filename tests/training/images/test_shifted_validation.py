import pytest
import torch

from dgdeploy.training.images.shifted_validation import SHIFTS, shifted


@pytest.mark.parametrize("size", [(32, 32), (5, 17)])
def test_an_images_shift_depends_on_its_index_alone(size):
    pixels = torch.randint(256, (1, *size, 3), dtype=torch.uint8).repeat(len(SHIFTS), 1, 1, 1)
    together = shifted(pixels, list(range(len(SHIFTS))))
    assert (together.shape, together.dtype) == (pixels.shape, torch.uint8)
    assert len(torch.cat([together, pixels]).unique(dim=0)) == len(SHIFTS) + 1
    assert all(torch.equal(shifted(pixels[:1], [index])[0], image) for index, image in enumerate(together))
