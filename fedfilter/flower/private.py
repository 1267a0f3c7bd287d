"""`privacy_mod`: nothing leaves the node but noised weights and constants."""

import copy
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flwr.app import Context, Message

from fedfilter.confidential import FAILED, confidential, log
from fedfilter.errors import FedFilterError
from fedfilter.filters.private_round import current
from fedfilter.flower.replies import Layout, arrays_of, constant_reply, layout_of
from fedfilter.privacy import ledger
from fedfilter.privacy.budget import Budget
from fedfilter.privacy.client_level import privatise
from fedfilter.privacy.node_round import NodeRound
from fedfilter.privacy.sample_level import only_trained
from fedfilter.storage import write_text

Handler = Callable[[Message, Context], Message]


def privacy_mod(message: Message, context: Context, call_next: Handler) -> Message:
    """Spend the budget in `node_config` on this message. It must be the first mod, so that it sees every reply last."""
    with confidential():
        budget = Budget.of_node(context.node_config)
        kind = message.metadata.message_type.partition(".")[0]
        if kind not in ("train", "evaluate") or len(message.content.array_records) != 1:
            raise FedFilterError(
                f"a private node answers only train and evaluate messages that carry one model, not this {kind}. "
                "With a NumPyClient, give the server's strategy initial_parameters."
            )
        if kind == "train":
            log.info("fedfilter: ε = %.3g of %g spent", ledger.spend(budget), budget.epsilon)
        memory = Path(f"{budget.ledger.expanduser()}.{kind}-keys")
        return protect(message, context, call_next, NodeRound(budget.mode == "sample", budget=budget), memory)


def protect(
    message: Message, context: Context, call_next: Handler, private: NodeRound, memory: Path | None = None
) -> Message:
    """Run the handler, and build the reply afresh, in the same shape whether it succeeded or not."""
    budget, training = private.budget, message.metadata.message_type.startswith("train")
    sent = arrays_of(message.content)
    request = copy.deepcopy(message)  # a handler may empty the one that it gets
    trained, layout = {}, None
    token = current.set(private)
    try:
        reply = call_next(message, context)
        trained, layout = arrays_of(reply.content), layout_of(reply.content)
    except Exception as error:
        if str(error) != FAILED:
            log.error("fedfilter: the handler failed, so this reply is noise alone: %s", error, exc_info=True)
    finally:
        current.reset(token)

    if training and budget.metrics is not None:
        layout = {"metrics": dict.fromkeys(key.strip() for key in budget.metrics.split(",") if key.strip())}
    layout = _remembered(layout, memory)
    if not training:
        return constant_reply(request, layout, budget.examples, None)
    if budget.mode == "client":
        after = {} if private.nothing_left else trained
        arrays = privatise(sent, after, budget.clip, budget.per_round.noise, private.randomness)
    elif trained and private.used_dp_sgd:
        arrays = only_trained(sent, trained)
    else:
        log.error("fedfilter: no DP-SGD result in sample mode, so the model goes back unchanged. Train with dp_sgd.")
        arrays = sent
    return constant_reply(request, layout, budget.examples, arrays)


def _remembered(layout: Layout | None, memory: Path | None) -> Layout:
    """A handler that failed named no metrics. It gets those of the last one that succeeded."""
    if memory:
        with suppress(OSError, ValueError):
            if layout is None:
                return dict(json.loads(memory.read_bytes()))
            write_text(memory, json.dumps(layout))
    return layout or {}
