"""Exact t-SNE (van der Maaten and Hinton, 2008), for about a thousand points. It spares the edge package SciPy."""

import numpy as np

PERPLEXITY = 30
SEARCH_STEPS = 30
PHASES = ((100, 12, 0.5), (300, 1, 0.8))  # steps, exaggeration and momentum: clusters form, then settle


def tsne(features: np.ndarray, seed: int = 0) -> np.ndarray:
    """A place in the plane for each of two or more rows."""
    affinities = _affinities(features.astype(np.float64)).astype(np.float32)
    points = np.random.default_rng(seed).normal(0, 1e-4, (len(features), 2)).astype(np.float32)
    for steps, exaggeration, momentum in PHASES:
        attraction, rate = exaggeration * affinities, len(points) / exaggeration
        velocity, gains = np.zeros_like(points), np.ones_like(points)
        for _ in range(steps):
            gradient = _gradient(points, attraction)
            gains = np.where(gradient * velocity < 0, gains + 0.2, gains * 0.8).clip(0.01)
            velocity = momentum * velocity - rate * gains * gradient
            points += velocity
            points -= points.mean(0)
    return points


def _affinities(features: np.ndarray) -> np.ndarray:
    """How likely each pair is to be neighbours. Bisection gives every point the same effective number of them."""
    distances = _squared_distances(features - features.mean(0))
    others = ~np.eye(len(features), dtype=bool)
    distances -= distances.min(1, keepdims=True, where=others, initial=np.inf)
    distances = np.where(others, distances / (distances.max() or 1), 0)
    wanted_entropy = np.log(np.clip((len(features) - 1) / 3, 1, PERPLEXITY))
    log_sharpness, step = np.zeros((len(features), 1)), 16.0
    for _ in range(SEARCH_STEPS):
        exponents = np.exp(log_sharpness) * distances
        weights = np.exp(-exponents) * others
        totals = weights.sum(1, keepdims=True)
        entropy = np.log(totals) + (weights * exponents).sum(1, keepdims=True) / totals
        log_sharpness += np.where(entropy > wanted_entropy, step, -step)
        step /= 2
    weights /= totals
    weights[weights < 1e-12] = 0  # they would be subnormal in float32, where arithmetic is slow
    return (weights + weights.T) / (2 * len(features))


def _gradient(points: np.ndarray, attraction: np.ndarray) -> np.ndarray:
    closeness = _squared_distances(points)
    closeness += 1
    np.reciprocal(closeness, out=closeness)
    np.fill_diagonal(closeness, 0)
    forces = closeness * (-1 / closeness.sum())
    forces += attraction
    forces *= closeness
    return forces.sum(1, keepdims=True) * points - forces @ points


def _squared_distances(rows: np.ndarray) -> np.ndarray:
    lengths, ones = np.square(rows).sum(1, keepdims=True), np.ones_like(rows[:, :1])
    return np.hstack([rows, lengths, ones]) @ np.hstack([-2 * rows, ones, lengths]).T
