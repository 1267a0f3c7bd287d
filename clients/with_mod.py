"""A client that reads the folder `data-dir`, filtered with no change to its handler."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from clients import existing
from fedfilter.flower import filter_mod

app = ClientApp(mods=[filter_mod])  # the changed line


@app.train()
def train(message: Message, context: Context) -> Message:
    model, trainset = existing.received_model(message), existing.load_data(context)
    return existing.reply(message, model, len(trainset), existing.train(model, trainset))
