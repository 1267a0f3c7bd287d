"""Differential privacy on the client: the mechanisms, their accounting, and the budget ledger."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedfilter.privacy.own_loop import dp_sgd

__all__ = ["dp_sgd"]


def __getattr__(name: str) -> Any:
    if name == "dp_sgd":  # importing Opacus changes the filter's default, so only those who use it do
        from fedfilter.privacy.own_loop import dp_sgd

        return dp_sgd
    raise AttributeError(name)
