"""What a node has spent, on disk, over all rounds, runs and restarts."""

import hashlib
import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from fedfilter.errors import FedFilterError
from fedfilter.privacy.accounting import Spend, epsilon_of
from fedfilter.privacy.budget import Budget
from fedfilter.storage import make_folder, write_text

FORMAT = 1


def spend(budget: Budget, cost: Spend | None = None) -> float:
    """Record `cost` or else one round, durably, and return the ε spent so far. Raises if the budget cannot pay."""
    path = budget.ledger.expanduser().resolve()
    cost = cost or budget.per_round
    make_folder(path.parent)
    with FileLock(f"{path}.lock"):
        ledger = _read(path) if path.exists() else {"format": FORMAT, "mode": budget.mode, "spends": []}
        if ledger["mode"] != budget.mode:
            raise FedFilterError(
                f"the ledger {path} counts spending in {ledger['mode']} mode, which does not add up with "
                f"{budget.mode} mode. Set privacy-mode back."
            )
        spends = [*(Spend(*entry) for entry in ledger["spends"]), cost]
        epsilon = epsilon_of(spends, budget.delta)
        if epsilon > budget.epsilon:
            raise FedFilterError(
                f"the privacy budget of ε = {budget.epsilon:g} in {path} is spent, so this node sends no more. "
                "Only a higher privacy-epsilon lets it go on."
            )
        _write(path, ledger | {"spends": spends})
    return epsilon


def refund(budget: Budget) -> None:
    """Take back a round that `spend` recorded, and whose reply holds nothing of the data."""
    path = budget.ledger.expanduser().resolve()
    with FileLock(f"{path}.lock"):
        ledger = _read(path)
        ledger["spends"].remove(list(budget.per_round))
        if ledger["spends"]:
            _write(path, ledger)
        else:
            path.unlink()


def _write(path: Path, ledger: dict[str, Any]) -> None:
    write_text(path, json.dumps(ledger | {"sha256": _checksum(ledger)}))


def _read(path: Path) -> dict[str, Any]:
    try:
        ledger: dict[str, Any] = json.loads(path.read_bytes())
        if ledger["format"] > FORMAT:
            raise FedFilterError(f"the ledger {path} is from a newer fedfilter. Upgrade fedfilter.")
        if ledger.pop("sha256") == _checksum(ledger):
            return ledger
    except FedFilterError:
        raise
    except OSError, ValueError, KeyError, TypeError:
        pass
    raise FedFilterError(f"the ledger {path} is damaged, so this node sends nothing. Restore it from a backup.")


def _checksum(ledger: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(ledger, sort_keys=True).encode()).hexdigest()
