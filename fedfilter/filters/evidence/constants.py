"""Every hand-set number of the decision step, with its reason. The rest is fitted: see `decision/network.py`.

The model was fitted on measurements made with the first group. After changing one, rebuild it.
"""

KERNEL_RIDGE = 0.07
"""The noise variance of a label, against a kernel whose peak is 1. Accuracy is flat from 0.03 to 0.1."""
LINEAR_RIDGE = 0.6
"""The same where much is noise: all that is not linear to a linear probe, and all that the scout cannot see."""
CONTRAST_RIDGE = 2
"""The same for telling a client from the reference, which overlap far more than classes do."""
LOCAL_SHARE = 0.4
"""The variance that a linear probe leaves to the kernel among a client's own images."""
NEIGHBOURS = 8
"""Enough to outvote a wrong label, and few enough for a small class of a small client."""
PRIOR_IMAGES = 3
"""A class's usual figures are drawn toward all classes' with the weight of so many images, as it may have only 5."""
SHARPNESS = 10
"""Turns affinities and cosines into logits. It only sets a scale, which the model calibrates."""
PART = 2500
"""A larger client is judged in random parts: the cost is cubic, and the model has seen no larger one."""

TEMPERING = 0.6
"""The power of the client's own prior odds that is taken back out. Otherwise rare junk would mostly stay."""
RAREST = 0.08
"""Tempering stops at this junk share, or a clean client would be searched ever harder."""
SHARE_ALONE = 0.33
"""The junk share that tempering assumes for an image on its own, which says nothing of its client."""
FAR = 7
"""So many deviations out, an image on its own is likely off-topic: only company could show another site."""
CLIENT_LOSS = 0.023
"""The expected share of a client's good images that may go with wrong labels that are less than `LIKELY`."""
JUNK_LEFT = 0.04
"""Once no more than this share of its junk is expected to be left, such labels stay: the rest would cost most."""
CLASS_LOSS = 0.1
"""The same for one class, beside two images, with junk that is less than `SURE`."""
LIKELY = 0.8
"""Past this chance, an image is four times as likely junk as good, however hard the task."""
SURE = 0.95
"""A chance that counts as positive evidence: no class protects such junk, and the scout may settle it."""

AUDIT = 12
"""How many of the images that the scout is sure to keep, and to drop, the costly encoder checks at random."""
GOOD_PER_LOOK = 0.025
"""A dropped image is worth a look through the costly encoder if that is expected to save so much of a good image."""
JUNK_PER_LOOK = 0.1
"""A kept one is if, at that rate, looking at the whole client would find this share of its junk."""
