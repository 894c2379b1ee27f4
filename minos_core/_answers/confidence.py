"""System One's confidence formulas, for answers that have probabilities but no confidence."""

from collections.abc import Sequence


def choice_confidence(probabilities: Sequence[float]) -> float:
    """How far the top probability stands above an even split."""
    count = len(probabilities)
    if count == 1:
        return 1.0
    return _clamp((max(probabilities) - 1 / count) / (1 - 1 / count))


def score_confidence(probabilities: Sequence[float]) -> float:
    """How tightly the distribution gathers around its likeliest level."""
    count = len(probabilities)
    if count == 1:
        return 1.0
    likeliest = probabilities.index(max(probabilities))
    spread = sum(p * abs(level - likeliest) for level, p in enumerate(probabilities))
    even_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return _clamp(1 - spread / even_spread)


def expected_level(probabilities: Sequence[float]) -> float:
    return sum(level * p for level, p in enumerate(probabilities)) / sum(probabilities)


def _clamp(value: float) -> float:
    return min(1.0, max(0.0, round(value, 12)))
