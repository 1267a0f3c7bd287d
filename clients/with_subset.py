"""A Message API client with one added line."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

import fedfilter
from clients import existing

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    model, trainset = existing.received_model(message), existing.load_data(context)
    trainset = fedfilter.load(str(context.node_config["filter-file"])).subset(trainset)  # the added line
    return existing.reply(message, model, len(trainset), existing.train(model, trainset))
