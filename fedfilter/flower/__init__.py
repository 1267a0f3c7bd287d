"""The only folder that imports flwr: the mods, the apps and the engines."""

from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from fedfilter.errors import FedFilterError

if TYPE_CHECKING:
    from fedfilter.flower.filtering import filter_mod
    from fedfilter.flower.fit_server import fit_filter
    from fedfilter.flower.health_table import log_health
    from fedfilter.flower.private import privacy_mod
    from fedfilter.flower.site import site_mod

__all__ = ["filter_mod", "fit_filter", "log_health", "privacy_mod", "site_mod"]
MODULES = {
    "filter_mod": "filtering",
    "fit_filter": "fit_server",
    "log_health": "health_table",
    "privacy_mod": "private",
    "site_mod": "site",
}
FLOWER_NEEDED = "1.47"


def require_flower(feature: str) -> None:
    """`filter_mod` works with an older Flower; nothing else in this folder does."""
    if Version(installed := version("flwr")) < Version(FLOWER_NEEDED):
        raise FedFilterError(
            f"{feature} needs Flower {FLOWER_NEEDED} or newer, and {installed} is installed. Run pip install -U flwr."
        )


def require_ray() -> None:
    if find_spec("ray") is None:
        raise FedFilterError('engine = "ray" needs Ray. On Python 3.14, run pip install "flwr[simulation]".')


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `filter_mod` brings in neither a new Flower's API nor Opacus."""
    if name not in MODULES:
        raise AttributeError(name)
    if name != "filter_mod":
        require_flower(name)
    return getattr(import_module(f"{__name__}.{MODULES[name]}"), name)
