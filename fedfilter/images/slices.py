"""Which slices stand for a volume, or which frames for a film."""

from collections.abc import Callable, Iterator

from PIL import Image

PLACES = (1 / 2, 1 / 3, 2 / 3, 1 / 6, 5 / 6, 0, 1)
SLICES = 3


def telling_slices(count: int, read: Callable[[int], Image.Image]) -> Iterator[Image.Image]:
    """From the middle outwards, passing over those of one colour, unless all are."""
    found = False
    for index in dict.fromkeys(min(int(place * count), count - 1) for place in PLACES):
        image = read(index)
        if count == 1 or image.getcolors(1) is None:
            found = True
            yield image
    if not found:
        yield image
