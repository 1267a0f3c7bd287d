"""torch's special functions, on arrays. Importing scipy's would take longer than a small client's decisions."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from fedfilter.arrays import Floats


def _on_arrays(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Floats | float], Floats]:
    return lambda values: function(torch.from_numpy(np.array(values))).numpy()


expit = _on_arrays(torch.special.expit)
logit = _on_arrays(torch.special.logit)
ndtr = _on_arrays(torch.special.ndtr)
log_softmax = _on_arrays(partial(torch.log_softmax, dim=-1))
