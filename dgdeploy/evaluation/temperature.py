"""Temperature scaling: the one divisor of the logits under which confidence best matches accuracy."""

import math

import numpy as np

LOG_RANGE = math.log(100)  # a temperature is between 1/100 and 100
HALVINGS = 16
MOST_LOGITS = 8_000_000  # one number needs no more


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Minimise the cross-entropy, with two guards for a set that is small or has no mistakes.

    Each label gives 1 / (count + 2) of its weight to the likeliest wrong class, as in Platt's scaling, so that the
    minimum is never at zero. A standard normal prior on the logarithm keeps the result near 1 for want of evidence.
    """
    finite = np.flatnonzero(np.isfinite(logits).all(1))  # one NaN would send the search to its coldest end
    chosen = np.random.default_rng(0).permutation(finite)[: max(MOST_LOGITS // logits.shape[1], 1)]
    logits, truth = logits[chosen].astype(np.float32), (np.arange(len(chosen)), labels[chosen])
    logits -= logits.max(1, keepdims=True)
    wrong = logits.copy()
    wrong[truth] = -np.inf
    doubt = 1 / (len(chosen) + 2)
    target = float(((1 - doubt) * logits[truth] + doubt * wrong.max(1)).sum(dtype=np.float64))

    def too_cold(log_temperature: float) -> bool:
        temperature = math.exp(log_temperature)
        odds = np.exp(np.maximum(logits / temperature, -80))  # subnormal numbers would be slow
        expected = float((np.einsum("nc,nc->n", odds, logits) / odds.sum(1)).sum(dtype=np.float64))
        return (target - expected) / temperature + log_temperature < 0  # the slope of the loss

    low, high = -LOG_RANGE, LOG_RANGE
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if too_cold(middle) else (low, middle)
    return round(math.exp((low + high) / 2), 4)
