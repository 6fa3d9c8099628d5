import torch
import torch.nn.functional as F

from dgdeploy.training.methods.randconv import disagreement


def test_disagreement_is_the_divergence_from_the_mean_prediction():
    logits = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0))
    mean = logits.softmax(2).mean(0)
    expected = sum(F.kl_div(mean.log(), view.softmax(1), reduction="batchmean") for view in logits) / 3
    torch.testing.assert_close(disagreement(logits), expected)
    assert disagreement(logits[:1].repeat(3, 1, 1)).abs() < 1e-6
