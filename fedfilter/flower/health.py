"""A node's health report, and where it travels: in places that stock FedAvg does not read."""

from typing import Annotated

from flwr.app import ConfigRecord, Message
from pydantic import Field, ValidationError

from fedfilter.config import Amount, Section, Share
from fedfilter.errors import NothingLeftError
from fedfilter.flower.node_config import SiteName
from fedfilter.flower.replies import error_reply

HEALTH = "fedfilter-health"


class Health(Section):
    """Shares are of the node's images, in whole percent."""

    site: SiteName
    off_topic: Share
    wrong_label: Share
    unreadable: Share
    in_unknown_classes: Share
    unknown_classes: Amount | None = None
    drift: float
    noise: Annotated[float, Field(ge=0)] | None = None
    """The standard deviation of each share, from a node with a privacy budget."""

    def added_to(self, reply: Message) -> Message:
        reply.content[HEALTH] = ConfigRecord({"report": self.model_dump_json()})
        return reply

    def sitting_out(self, request: Message) -> Message:
        """The reply of a node with nothing left. An error has no records, so the report follows its reason."""
        return error_reply(request, f"{NothingLeftError()} {HEALTH}{self.model_dump_json()}")

    @classmethod
    def of(cls, reply: Message) -> Health | None:
        if reply.has_error():
            text = (reply.error.reason or "").partition(HEALTH)[2]
        else:
            text = str(reply.content.config_records.get(HEALTH, ConfigRecord()).get("report", ""))
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            return None
