"""From the chance of junk to keep or drop."""

import numpy as np

from fedfilter.arrays import Mask
from fedfilter.config import Rule


def keeps(rows: np.ndarray, rule: Rule) -> Mask:
    """Drop where that costs less than keeping: P(junk) > r / (1 + r). Under a cap α, only if p ≤ α as well."""
    if rule.threshold == "adaptive":
        keep = rows["risk"] <= rule.loss_ratio / (1 + rule.loss_ratio)
    else:
        keep = 1 - rows["score"] >= rule.threshold
    return np.asarray(keep | (rows["p_value"] > (rule.max_good_dropped or 1)))
