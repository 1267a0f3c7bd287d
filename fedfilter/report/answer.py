"""Does the filter help? The answer in words."""

from collections.abc import Mapping

from fedfilter.simulation.gain import BASELINE, CONFIDENCE, Gain

ARMS = ("filter", "relabel")
NEGLIGIBLE = 0.01
ONE_SEED = "With one seed, the interval leaves out the chance in training. A sweep with --seeds 3 includes it."


def sentences(gains: Mapping[str, Gain], where: str = "") -> list[str]:
    """One for each of the filter's arms."""
    return [
        f"{where}{arm} against {BASELINE}: {_figures(gains[arm])} {_verdict(gains[arm])}"
        for arm in ARMS
        if arm in gains
    ]


def interval(gain: Gain | None) -> str:
    """In points of accuracy."""
    return "-" if gain is None else f"{100 * gain.gain:+z.1f} ({100 * gain.low:+z.1f} to {100 * gain.high:+z.1f})"


def _figures(gain: Gain) -> str:
    seeds = "one seed" if gain.seeds == 1 else f"{gain.seeds} seeds"
    return (
        f"{100 * gain.gain:+z.1f} points of accuracy, with a {CONFIDENCE:.0%} interval of {100 * gain.low:+z.1f} to "
        f"{100 * gain.high:+z.1f} over {gain.test_images:,} test images and {seeds}."
    )


def _verdict(gain: Gain) -> str:
    if gain.low > 0 or gain.high < 0:
        return "It helps." if gain.low > 0 else "It does harm."
    if max(-gain.low, gain.high) < NEGLIGIBLE:
        return "It makes less than a point of difference."
    return "This run is too small to tell: add test images or seeds."
