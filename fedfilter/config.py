"""The validated settings of a filter and of a run. Imports nothing heavy, so that mistakes show at once."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

DEFAULT_ENCODER = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_SIZE = 112
METHODS = ("auto", "fast", "forte", "msp")
METHOD_OPTIONS = {"fast": {"size", "epochs"}, "msp": {"size", "epochs", "softmax", "rescreen_every"}}
METHOD_OPTIONS |= {"auto": {"size", "encoder", "weights"}, "forte": {"size", "encoder", "weights", "k", "density"}}
MODELS = ("cnn", "resnet", "probe")
TIMM = "timm:"
LOSSES = ("ce", "gce", "sce", "small-loss")
STRATEGIES = ("FedAvg", "FedProx", "FedMedian", "FedTrimmedAvg", "Krum", "MultiKrum")
LEARNING_RATES = {"cnn": 0.05, "resnet": 0.1, "probe": 0.02}
ADAM_RATE = 0.005
FINE_TUNING = {"optimizer": "adam", "batch_size": 32, "flip": True}
"""The defaults of `train` that differ for a pretrained network."""
SCREENED_ARMS = ("filter", "relabel", "random")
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
type OneOrMore[T] = Annotated[
    tuple[T, ...],
    BeforeValidator(_listed),
    Field(min_length=1),
    PlainSerializer(lambda values: values[0] if len(values) == 1 else list(values)),
]
type CountOrPath[T] = Annotated[T | Annotated[str, Field(min_length=1)], Field(union_mode="left_to_right")]
Arm = Literal["filter", "relabel", "none", "oracle", "reference", "random", "gce", "sce", "small-loss", "cleanlab"]
LabelNoise = Literal["symmetric", "pair", "instance"]
Camera = Literal["dark", "blur", "jpeg", "gray", "noise"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def with_defaults(self, **defaults: Any) -> Self:
        """Other values for the keys that were not set. They still count as not set."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        kind: Any = type(self)
        return kind.model_construct(set(given), **(defaults | given))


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
    sites: OneOrMore[str] | None = None
    labels: str | None = None
    """FILE.npz:KEY, with the label that people gave to each image of `good`."""
    junk: OneOrMore[str] = ("mnist",)
    junk_labels: Literal["own", "random", "same"] = "own"
    reference: CountOrPath[Amount] = 2000
    test: CountOrPath[Count] | None = None
    size: Annotated[int, Field(ge=8, le=512)] | None = None


class Clients(Section):
    count: Annotated[int, Field(ge=1, le=MAX_CLIENTS)] = 5
    good: OneOrMore[Amount] = (1000,)
    junk: OneOrMore[Amount] = (1200,)
    split: Literal["iid", "dirichlet", "shards"] = "iid"
    alpha: Positive = 0.5
    class_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    shards: Count = 2
    wrong_labels: OneOrMore[Share | tuple[Share, Share]] = (0.0,)
    noisy: Share = 1.0
    label_noise: OneOrMore[LabelNoise] = ("symmetric",)
    poor_cameras: Amount = 0
    camera: OneOrMore[Camera] = ("dark", "blur", "jpeg")
    per_round: Annotated[float, Field(gt=0, le=1)] = 1.0

    def each[T](self, values: tuple[T, ...]) -> tuple[T, ...]:
        return values * (self.count // len(values))

    @property
    def rate_ranges(self) -> tuple[tuple[float, float], ...]:
        """The range of the share of wrong labels, for all clients or for each. Two bare numbers are one range."""
        rates: Any = self.wrong_labels
        if len(rates) == 2 and not any(isinstance(rate, tuple) for rate in rates):
            rates = [rates]
        return tuple((min(_listed(rate)), max(_listed(rate))) for rate in rates)

    @property
    def mislabel(self) -> bool:
        return any(high for _, high in self.rate_ranges)


class Recipe(Section):
    """One call of the training loop."""

    epochs: Count = 1
    batch_size: Count = 64
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: Positive | None = None
    weight_decay: Annotated[float, Field(ge=0)] = 5e-4
    schedule: Literal["triangle", "constant"] = "triangle"
    loss: str = "ce"
    forget: OpenShare = 0.2
    """The share of each batch that small-loss selection leaves out."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    shift: Amount = 0
    flip: bool = False

    @property
    def rate(self) -> float:
        return self.lr or (ADAM_RATE if self.optimizer == "adam" else self._sgd_rate)

    @property
    def _sgd_rate(self) -> float:
        return LEARNING_RATES["cnn"]


class Train(Recipe):
    model: str = "cnn"
    encoder: str = DEFAULT_ENCODER
    freeze: Annotated[float, Field(ge=0, le=1)] = 0.75
    """The share of a pretrained network's layers, from the first, that do not train."""
    rounds: Count = 10
    warm_start: Amount = 0
    """Epochs on the reference before the first round."""
    strategy: str = "FedAvg"
    strategy_options: dict[str, bool | int | float | str] = {}

    @property
    def timm_name(self) -> str | None:
        return self.model.removeprefix(TIMM) if self.model.startswith(TIMM) else None

    @property
    def _sgd_rate(self) -> float:
        return LEARNING_RATES.get(self.model, super()._sgd_rate)

    def for_dp_sgd(self, epochs: int, batch_size: int) -> Self:
        """Clipping shrinks a probe's gradients, and a larger batch its noise, so its default rate is higher."""
        raised = self.model == "probe" and self.optimizer == "sgd"
        rate = self.lr or (PRIVATE_PROBE_RATE * batch_size if raised else None)
        return self.model_copy(update={"epochs": epochs, "lr": rate})

    @model_validator(mode="after")
    def _check(self) -> Self:
        _importable(self.model, (*MODELS, f"{TIMM}NAME"), "train.model")
        _importable(self.loss, LOSSES, "train.loss")
        _importable(self.strategy, STRATEGIES, "train.strategy")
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

    @property
    def knows_truth(self) -> bool:
        """Sites are taken for clean once junk or wrong labels are added. With none, their junk is unknown."""
        return not self.data.sites or any(self.clients.junk) or self.clients.mislabel

    @property
    def screens(self) -> bool:
        return any(arm in SCREENED_ARMS for arm in self.arms)

    @property
    def losses(self) -> set[str]:
        """Those that its arms train with."""
        return {arm if arm in LOSSES else self.train.loss for arm in self.arms}

    @property
    def sides(self) -> tuple[int, int]:
        """The least and the most that `data.size` is by default."""
        if self.train.timm_name is not None:
            return 64, 224
        return 8, 224 if self.data.sites and self.train.model == "probe" else 64

    @model_validator(mode="after")
    def _settle(self) -> Self:
        """Some defaults follow from other keys."""
        settled = vars(self)  # the model is frozen to everyone else
        if sites := self.data.sites:
            settled["data"] = self.data.with_defaults(reference=0)
            settled["clients"] = self.clients.with_defaults(count=len(sites), junk=(0,))
        if self.train.timm_name is not None:
            settled["train"] = self.train.with_defaults(**FINE_TUNING)
        if "arms" not in self.model_fields_set:
            possible = {"oracle": self.knows_truth, "reference": bool(self.data.reference)}
            settled["arms"] = tuple(arm for arm in self.arms if possible.get(arm, True))
        return self
