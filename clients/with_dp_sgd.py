"""A client that filters, and trains with DP-SGD in its own loop. `node_config` holds the budget."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

import fedfilter
from clients import existing
from fedfilter.flower import privacy_mod
from fedfilter.privacy import dp_sgd

app = ClientApp(mods=[privacy_mod])


@app.train()
def train(message: Message, context: Context) -> Message:
    model, trainset = existing.received_model(message), existing.load_data(context)
    trainset = fedfilter.load(str(context.node_config["filter-file"])).subset(trainset)
    optimizer, loader = dp_sgd(model, existing.make_optimizer(model), trainset)
    loss = existing.run_epoch(model, optimizer, loader)
    return existing.reply(message, model, len(trainset), loss)  # the mod replaces both figures with constants
