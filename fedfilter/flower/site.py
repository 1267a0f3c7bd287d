"""`site_mod`: a node's part in a federated fit, and its health report. The other mods include it."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from fedfilter.confidential import confidential
from fedfilter.flower import require_flower
from fedfilter.flower.node_config import check_node, filter_settings
from fedfilter.flower.protocol import FIT, Handler

if TYPE_CHECKING:
    from flwr.app import Context, Message

_inside = ContextVar("inside_site_mod", default=False)


def site_mod(message: Message, context: Context, call_next: Handler) -> Message:
    """Answer the messages of `fit_filter`, and add the health report to a train reply, as `node_config` allows."""
    if _inside.get():
        return call_next(message, context)
    with confidential():
        check_node(context.node_config, fitting=True)
        settings = filter_settings(context.node_config)
        if FIT in message.content:
            require_flower("a federated fit")
            from fedfilter.flower.fit_node import answer_fit

            return answer_fit(message, context)
        reporting = settings and settings.report_health and message.metadata.message_type.startswith("train")
        if reporting:
            require_flower("filter-report-health")
    token = _inside.set(True)
    try:
        if reporting:
            from fedfilter.flower.health_node import with_health

            return with_health(message, context, call_next)
        return call_next(message, context)
    finally:
        _inside.reset(token)
