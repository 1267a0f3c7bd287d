"""The validated settings of a filter and of a run. Imports nothing heavy, so that mistakes show at once."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

DEFAULT_ENCODER = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_SIZE = 112
METHODS = ("auto", "fast", "forte", "msp")
METHOD_OPTIONS = {"fast": {"size", "epochs"}, "msp": {"size", "epochs", "softmax", "rescreen_every"}}
METHOD_OPTIONS |= {"auto": {"size", "encoder", "weights"}, "forte": {"size", "encoder", "weights", "k", "density"}}
MODELS = ("cnn", "resnet", "probe")
LEARNING_RATES = {"cnn": 0.05, "resnet": 0.1, "probe": 0.02}
PRIVATE_PROBE_RATE = 0.3 / 256
MAX_CLIENTS = 10_000


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _number(value: Any) -> Any:
    """pydantic would take true for 1."""
    return str(value) if isinstance(value, bool) else value


def _importable(name: str, built_in: tuple[str, ...], key: str) -> None:
    if name not in built_in and ":" not in name:
        raise ValueError(f"{key} is {name!r}. Use one of {', '.join(built_in)}, or an import path like module:name")


Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
Amount = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Share = Annotated[float, Field(ge=0, le=1)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
T = TypeVar("T")
OneOrMore = Annotated[
    tuple[T, ...],
    BeforeValidator(_listed),
    Field(min_length=1),
    PlainSerializer(lambda values: values[0] if len(values) == 1 else list(values)),
]
Arm = Literal["filter", "none", "oracle", "reference", "random"]
Camera = Literal["dark", "blur", "jpeg", "gray", "noise"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Rule(Section):
    """How evidence becomes decisions."""

    loss_ratio: Positive = 1.0
    """How many times worse it is to lose a good image than to keep a bad one."""
    max_good_dropped: OpenShare | None = None
    threshold: Literal["adaptive"] | Share = "adaptive"
    per_image: bool | None = None
    use_labels: bool = True


class Fitting(Section):
    """The options of the methods; `METHOD_OPTIONS` says which reads which."""

    size: Annotated[int, Field(ge=8, le=1024)] | None = None
    weights: Path | None = None
    k: Count = 20
    density: Literal["gmm", "kde", "svm"] = "gmm"
    epochs: Count | None = None
    softmax: Literal["shrunk", "plain"] = "shrunk"


class Filter(Rule, Fitting):
    method: str = "auto"
    encoder: OneOrMore[str] | None = None
    rescreen_every: Count | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        _importable(self.method, METHODS, "filter.method")
        if self.rescreen_every and self.method != "msp":
            raise ValueError("filter.rescreen_every works only with msp. Set filter.method = msp, or remove the key")
        return self

    @property
    def unused(self) -> set[str]:
        """The options that this method does not read. A method of the user's own reads those of `auto`."""
        return set().union(*METHOD_OPTIONS.values()) - METHOD_OPTIONS.get(self.method, METHOD_OPTIONS["auto"])


class Data(Section):
    good: str = "cifar10"
    junk: OneOrMore[str] = ("mnist",)
    junk_labels: Literal["own", "random", "same"] = "own"
    reference: Count = 2000
    test: Count | None = None
    size: Annotated[int, Field(ge=8, le=512)] | None = None


class Clients(Section):
    count: Annotated[int, Field(ge=1, le=MAX_CLIENTS)] = 5
    good: OneOrMore[Amount] = (1000,)
    junk: OneOrMore[Amount] = (1200,)
    split: Literal["iid", "dirichlet"] = "iid"
    alpha: Positive = 0.5
    wrong_labels: Annotated[OneOrMore[Share], Field(max_length=2)] = (0.0,)
    label_noise: Literal["symmetric", "pair"] = "symmetric"
    poor_cameras: Amount = 0
    camera: OneOrMore[Camera] = ("dark", "blur", "jpeg")
    per_round: Annotated[float, Field(gt=0, le=1)] = 1.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, counts in (("good", self.good), ("junk", self.junk)):
            if len(counts) not in (1, self.count):
                raise ValueError(
                    f"clients.{key} has {len(counts)} entries for {self.count} clients. Give one, or one each"
                )
        if not sum(self.good) + sum(self.junk):
            raise ValueError("the clients have no images. Raise clients.good")
        if self.poor_cameras > self.count:
            raise ValueError(f"clients.poor_cameras is {self.poor_cameras}, of {self.count} clients. Lower it")
        return self

    def each(self, counts: tuple[int, ...]) -> tuple[int, ...]:
        return counts * (self.count // len(counts))


class Recipe(Section):
    """One call of the training loop."""

    epochs: Count = 1
    batch_size: Count = 64
    lr: Positive | None = None
    weight_decay: Annotated[float, Field(ge=0)] = 5e-4
    schedule: Literal["triangle", "constant"] = "triangle"
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    shift: Amount = 0
    flip: bool = False

    @property
    def rate(self) -> float:
        return self.lr or LEARNING_RATES["cnn"]


class Train(Recipe):
    model: str = "cnn"
    encoder: str = DEFAULT_ENCODER
    rounds: Count = 10
    warm_start: Amount = 0
    """Epochs on the reference before the first round."""
    strategy: Literal["FedAvg", "FedProx", "FedMedian", "FedTrimmedAvg", "Krum", "MultiKrum"] = "FedAvg"
    strategy_options: dict[str, int | float] = {}

    @property
    def rate(self) -> float:
        return self.lr or LEARNING_RATES.get(self.model, super().rate)

    def for_dp_sgd(self, epochs: int, batch_size: int) -> Self:
        """Clipping shrinks a probe's gradients, and a larger batch its noise, so its default rate is higher."""
        rate = self.lr or (PRIVATE_PROBE_RATE * batch_size if self.model == "probe" else None)
        return self.model_copy(update={"epochs": epochs, "lr": rate})

    @model_validator(mode="after")
    def _check(self) -> Self:
        _importable(self.model, MODELS, "train.model")
        return self


class Privacy(Section):
    mode: Literal["off", "client", "sample"] = "off"
    epsilon: Positive = 3.0
    delta: OpenShare = 1e-5
    clip: Positive = 1.0
    examples: Count | None = None


class Ray(Section):
    address: str = "local"
    cpus: Count = 2
    gpus: Annotated[float, Field(ge=0)] | None = None


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    engine: Literal["local", "ray"] = "local"
    arms: Annotated[tuple[Arm, ...], BeforeValidator(_listed), Field(min_length=1)] = (
        "filter",
        "none",
        "oracle",
        "reference",
    )
    data: Data = Data()
    clients: Clients = Clients()
    filter: Filter = Filter()
    train: Train = Train()
    privacy: Privacy = Privacy()
    ray: Ray = Ray()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.arms)) < len(self.arms):
            raise ValueError("arms names an arm twice. Name each once")
        if self.filter.rescreen_every and (self.train.model == "probe" or self.train.warm_start):
            raise ValueError(
                "filter.rescreen_every needs an image model that has not seen the reference. "
                "Use cnn or resnet, with no warm_start"
            )
        if self.privacy.mode == "sample":
            if self.filter.per_image is False:
                raise ValueError("privacy.mode = sample needs the per-image filter. Remove filter.per_image")
            if "random" in self.arms:
                raise ValueError(
                    "the random arm drops a count that depends on the data, which voids a per-image ε. Remove it"
                )
        return self
