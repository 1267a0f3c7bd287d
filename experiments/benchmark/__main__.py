"""The parts up to `again` share their filters and clients, so they are quicker in one run than one by one."""

from experiments.benchmark.feeding import feeding
from experiments.benchmark.fitting import federated, fit
from experiments.benchmark.large_files import large
from experiments.benchmark.screening import agreement, cifar, fast, photos, scaling
from experiments.benchmark.starting import again, start_up
from experiments.benchmark.training import dp_sgd, simulation
from experiments.common import main

if __name__ == "__main__":
    main(photos, cifar, fast, fit, federated, large, again, feeding, scaling, agreement, simulation, start_up, dp_sgd)
