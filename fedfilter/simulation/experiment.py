"""One config, from data to figures. Each step is done when first needed, and never twice."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedfilter.arrays import Ints, Mask
from fedfilter.config import LOSSES, SCREENED_ARMS, Arm, Config
from fedfilter.encoders.inputs import as_input
from fedfilter.filters.filter import Filter
from fedfilter.flower.server import Weights, stock_strategy
from fedfilter.images.collection import Images
from fedfilter.images.mixture import Mixture, mix
from fedfilter.simulation import scoring
from fedfilter.simulation.checkpoint import Checkpoint
from fedfilter.simulation.confident_learning import cleanlab_keeps, require_cleanlab
from fedfilter.simulation.federation import Federation
from fedfilter.simulation.gain import ANSWERS, Answers
from fedfilter.simulation.privacy_notes import drowning_warning, privacy_figures
from fedfilter.simulation.screening import Screening
from fedfilter.simulation.sharing import Place, Recent, content, digest, own_code
from fedfilter.training import networks
from fedfilter.training.loop import train
from fedfilter.training.losses import loss_of
from fedfilter.training.task import Task

RANDOM_STREAM = 3
WHITENING_PIXELS = 1000 * 64**2


@dataclass
class Experiment:
    config: Config
    place: Place
    recent: Recent = field(default_factory=Recent)

    @property
    def mixture(self) -> Mixture:
        config = self.config
        return self.recent.get(
            "mixture", self._data_key, lambda: mix(config.data, config.clients, config.seed, config.sides)
        )

    @cached_property
    def screening(self) -> Screening:
        return Screening(self.config, self.mixture, self.place, self.recent)

    @property
    def filter(self) -> Filter:
        return self.screening.filter

    @cached_property
    def task(self) -> Task:
        config, mixture = self.config, self.mixture
        return Task(config.train, len(mixture.classes), mixture.side, config.privacy.mode == "sample", config.seed)

    def check(self, *, train: bool = True) -> str | None:
        """Fail on what can be known before any long work. Returns a warning for the user, if there is one."""
        stock_strategy(self.config.train, self.config.clients.count)
        loss_of(self.config.train)
        if train and "cleanlab" in self.config.arms:
            require_cleanlab()
        task = self.task
        if not train:
            return None
        model = task.model()
        if self.config.privacy.mode == "sample":
            from fedfilter.privacy.sample_level import check_model

            check_model(model)
        return drowning_warning(self._config_of("none"), sum(value.numel() for value in model.state_dict().values()))

    @property
    def maker(self) -> str:
        """A hash of all that decides the figures beside the config."""
        return digest(self._content, self.config.screens and self.screening.key, self._own_code)

    def checkpoint_path(self, arm: Arm) -> Path:
        config = self._config_of(arm)
        screening = (config.filter, self.screening.key) if arm in SCREENED_ARMS else ()
        privacy = config.privacy.mode != "off" and config.privacy
        key = digest(
            arm, self._data_key, self._content, config.clients, config.train, self._own_code, privacy, *screening
        )
        return self.place(f"models/{arm}.safetensors", key)

    def pending(self, arm: Arm) -> Federation | None:
        """The arm, ready to train from where it stopped; None if it has finished, or has taken a twin's result."""
        config, state = self._config_of(arm), Checkpoint.read(path := self.checkpoint_path(arm))
        if state and len(state.rounds) >= config.train.rounds:
            return None
        state = state or Checkpoint(self._initial_weights, *self._selection(arm))
        if twin := self._finished_twin(arm, state):
            twin.write(path)
            return None
        clients = [self.task.inputs(images, keep) for images, keep in zip(self._sources(arm), state.keep, strict=True)]
        rescreen = self.screening.by_model if arm == "filter" and config.filter.rescreen_every else None
        return Federation(arm, config, replace(self.task, train=config.train), clients, state, self._exam, rescreen)

    def run(self, arm: Arm) -> dict[str, Any]:
        """Train the arm if it has not finished, and return its figures."""
        path, mixture = self.checkpoint_path(arm), self.mixture
        if federation := self.pending(arm):
            federation.train(path)
        state = Checkpoint.read(path)
        assert state
        if arm == "reference":
            decisions = self._figures([np.zeros(len(client), bool) for client in mixture.clients], known=False)
            decisions["removed_by_kind"] = dict.fromkeys(decisions["removed_by_kind"])
        else:
            decisions = self._figures(state.keep, state.labels)
        images = mixture.test_rows * (len(mixture.clients) + 1) + mixture.test_sites
        return {
            **{name: state.rounds[-1][name] for name in ("accuracy", "balanced_accuracy")},
            **scoring.with_accuracies(decisions, mixture, state.guesses),
            "train_seconds": sum(entry["seconds"] for entry in state.rounds),
            **privacy_figures(self._config_of(arm)),
            "rounds": state.rounds,
            ANSWERS: Answers(images, state.guesses == mixture.test.targets),
        }

    def detection(self) -> dict[str, Any]:
        """How well the filter tells junk from good images, with nothing trained."""
        scores = np.concatenate([result.scores for result in self.screening.results])
        return {
            **self._figures(*self._selection("filter")),
            **scoring.detection_figures(np.concatenate(scoring.oracle(self.mixture)), scores),
        }

    def _figures(self, keep: list[Mask], labels: list[Ints] | None = None, *, known: bool = True) -> dict[str, Any]:
        return scoring.decision_figures(self.mixture, keep, labels, known=known and self.config.knows_truth)

    @property
    def _data_key(self) -> str:
        config = self.config
        return digest(config.seed, config.data, config.clients.model_copy(update={"per_round": 1.0}), config.sides)

    @property
    def _content(self) -> str:
        mixture = self.mixture
        return self.recent.get(
            "content", self._data_key, lambda: content([mixture.reference, mixture.test, *mixture.clients])
        )

    @property
    def _own_code(self) -> list[str]:
        settings = self.config.train
        return [own_code(name) for name in (settings.model, settings.loss, settings.strategy)]

    def _config_of(self, arm: Arm) -> Config:
        """The reference is one trusted client: it needs no privacy, and no defence against others.

        For the others, privacy's public size is by default the clients' mean, before any filter.
        """
        config, plain = self.config, Config()
        if arm == "reference":
            train = config.train.model_copy(update={"strategy": "FedAvg", "strategy_options": {}})
            clients = plain.clients.model_copy(update={"count": 1})
            return config.model_copy(update={"privacy": plain.privacy, "clients": clients, "train": train})
        examples = config.privacy.examples or max(1, round(np.mean([len(own) for own in self.mixture.clients])))
        privacy = config.privacy.model_copy(update={"examples": examples})
        train = config.train.model_copy(update={"loss": arm} if arm in LOSSES else {})
        return config.model_copy(update={"privacy": privacy, "train": train})

    def _finished_twin(self, arm: Arm, start: Checkpoint) -> Checkpoint | None:
        """Another arm that has trained alike on the very same images and labels, and so has this arm's result."""
        config = self._config_of(arm)
        if config.filter.rescreen_every:
            return None
        for other in (other for other in config.arms if other != arm and self._config_of(other) == config):
            state = Checkpoint.read(self.checkpoint_path(other))
            finished = state and len(state.rounds) == config.train.rounds
            if (
                state
                and finished
                and all(map(np.array_equal, state.keep + state.labels, start.keep + start.labels, strict=True))
            ):
                return state
        return None

    def _sources(self, arm: Arm) -> list[Images]:
        return [self.mixture.reference] if arm == "reference" else list(self.mixture.clients)

    def _selection(self, arm: Arm) -> tuple[list[Mask], list[Ints]]:
        """Which images each of the arm's clients trains on, and the labels of all."""
        sources, rng = self._sources(arm), np.random.default_rng([self.config.seed, RANDOM_STREAM])
        labels = [images.targets for images in sources]
        match arm:
            case "filter":
                return [result.keep for result in self.screening.results], labels
            case "relabel":
                results = self.screening.relabelled()
                return [result.keep for result in results], [result.corrected_images.targets for result in results]
            case "random":
                return [rng.permutation(result.keep) for result in self.screening.results], labels
            case "oracle":
                return scoring.oracle(self.mixture), labels
            case "cleanlab":
                embed = partial(self.task.embeddings, at_side=not self.config.data.sites)  # as the filter sees them
                return [
                    cleanlab_keeps(embed(own).numpy(), own.targets) for own in self.mixture.original_clients
                ], labels
        return [np.ones(len(images), bool) for images in sources], labels

    @cached_property
    def _exam(self) -> scoring.Exam:
        return scoring.Exam.of(self.mixture, self.task)

    @cached_property
    def _initial_weights(self) -> Weights:
        """The same for every arm. Only the reference, which the server may see, shapes them."""
        model, reference, settings = self.task.model(), self.mixture.reference, self.config.train
        if settings.model == "resnet" and len(reference) and isinstance(model, networks.Classifier):
            rows = np.arange(len(reference))[: min(1000, WHITENING_PIXELS // self.task.side**2)]
            networks.whiten(model, as_input(torch.from_numpy(reference.take(rows).pixels(self.task.side)[0])))
        if settings.warm_start:
            recipe, seed = settings.model_copy(update={"epochs": settings.warm_start}), self.config.seed
            with networks.seeded(seed):
                train(model, self.task.inputs(reference), torch.from_numpy(reference.targets), recipe, seed=seed)
        return {name: value.cpu() for name, value in model.state_dict().items()}
