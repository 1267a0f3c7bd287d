"""A run's filter, and each client's own screening by it. No decision travels in a message."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from fedfilter import progress
from fedfilter.arrays import Mask
from fedfilter.config import Config, Fitting, Rule
from fedfilter.filters.federated_fitting import fit_federated
from fedfilter.filters.file import load
from fedfilter.filters.filter import Filter
from fedfilter.filters.fitting import fit
from fedfilter.filters.rescreening import with_network
from fedfilter.filters.result import Result
from fedfilter.images.mixture import Mixture
from fedfilter.simulation.sharing import Place, Recent, content, digest, file_stamp, own_code


@dataclass
class Screening:
    config: Config
    mixture: Mixture
    place: Place
    recent: Recent
    seconds: float = 0.0

    @cached_property
    def key(self) -> str:
        """A hash of all that decides the filter."""
        settings, mixture = self.config.filter, self.mixture
        images = content([mixture.reference] if len(mixture.reference) else mixture.clients)
        return digest(self.config.seed, self._fitting, images, own_code(settings.method), file_stamp(settings.weights))

    @property
    def filter(self) -> Filter:
        def make() -> Filter:
            if not (path := self.place("task.filter", self.key)).exists():
                self._fit().save(path)
            return load(path, method=self.config.filter.method)

        return self.recent.get("filter", self.key, make)

    @cached_property
    def results(self) -> list[Result]:
        fitted, clock = self.filter, time.perf_counter()
        results = self._screen(fitted)
        self.seconds = time.perf_counter() - clock
        return results

    def relabelled(self) -> list[Result]:
        return self._screen(self.filter, relabel=True)

    def by_model(self, model: torch.nn.Module) -> list[Mask]:
        """What `msp` keeps with the global model as its network."""
        return [result.keep for result in self._screen(with_network(self.filter, model, self.mixture.reference))]

    @property
    def _fitting(self) -> dict[str, Any]:
        settings = self.config.filter  # a sweep over methods holds the options of them all
        return settings.model_dump(mode="json", include={"method", "encoder", *Fitting.model_fields} - settings.unused)

    def _fit(self) -> Filter:
        if len(reference := self.mixture.original_reference):
            return fit(reference, seed=self.config.seed, **self._fitting)
        return fit_federated(self.mixture.original_clients, self.mixture.classes, **self._fitting)

    def _screen(self, fitted: Filter, **options: Any) -> list[Result]:
        options |= self.config.filter.model_dump(include=set(Rule.model_fields))
        options["per_image"] = self.config.privacy.mode == "sample" or bool(options["per_image"])
        results = []
        with progress.bar("Clients screened", len(self.mixture.clients)) as advance:
            for images in self.mixture.original_clients:
                results.append(fitted.screen(images, **options))
                advance(1)
        return results
