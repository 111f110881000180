"""The schema of an experiment. docs/configuration.md explains it."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    field_serializer,
    field_validator,
    model_validator,
)

from marl_grid.core.settings import File, Settings, Several, Spec

STANDARD = "standard"  # under `adversaries`: the environment's own suite


def _plain_name(name: str) -> str:
    """Names become folders, CSV cells and parts of dotted keys."""
    if not (name[:1].isalpha() and len(name) <= 64 and name.replace("-", "_").isidentifier()):
        raise ValueError(f"{name!r:.80} should be a letter, then up to 63 letters, digits, _ or -")
    if name in ("none", "worst"):
        raise ValueError(f"'{name}' is reserved for the rows of results.csv")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]
Budgets = Annotated[
    list[Annotated[float, Field(ge=0)]],
    Field(min_length=1, max_length=100),
    AfterValidator(lambda budgets: sorted(set(budgets))),
]


class Learning(Settings):
    """How one role learns in a stage."""

    discount: float = Field(0.99, ge=0, le=1)  # per decision
    network: Spec = {"name": "mlp"}
    menu: str | None = None  # by default, any of the role's actions
    reads: list[str] | None = Field(None, min_length=1)  # by default, the role's observations
    # An earlier stage, whose network for this role it goes on from, or whose script it imitates.
    # Of several, it takes the best on validation episodes.
    start: str | list[str] | None = None
    # For a role that gives verdicts: set its threshold for this rate on validation episodes.
    false_alarms: float | None = Field(None, gt=0, lt=1)

    @property
    def starts(self) -> list[str]:
        return [self.start] if isinstance(self.start, str) else self.start or []


class Training(Settings):
    """The keys that a stage and an attacker's recipe share."""

    name: Name
    env: dict[str, Any] = {}  # settings that differ while it fits and trains
    budgets: Budgets | None = None  # likewise
    learn: dict[str, Annotated[Learning, BeforeValidator(lambda given: given or {})]] = {}
    algorithm: Spec | None = None  # by default, ppo
    steps: int | None = Field(None, ge=1, le=10**12)  # decisions of the roles that learn, at most
    patience: int | None = Field(None, ge=1, le=10**12)  # steps without a gain on validation
    search: list[Spec] = Field([], max_length=100)  # the attacker's scripts, with spans
    validation_episodes: int | None = Field(None, ge=2, le=100_000)
    ranked: bool = True  # else it is only a step on the way, and stays out of the evaluation


class Adversary(Training):
    """How to make an attacker against each defense."""

    starts: int = Field(1, ge=1, le=100)  # the best script and `learn.ROLE.start` count
    against: Several[str] = []  # stages; by default, every defense


class LeagueSettings(Settings):
    rounds: int = Field(3, ge=1, le=100)
    defenders: Several[str] = Field(min_length=1)  # earlier stages
    attackers: Several[str] = []  # as in a stage's `attack`
    # The keys of the stages that train a new one in each round.
    attacker: dict[str, Any]
    defender: dict[str, Any] | None = None
    opponents: Literal["equilibrium", "latest"] = "equilibrium"
    episodes: int = Field(200, ge=2, le=100_000)  # for each payoff


class Stage(Training):
    league: LeagueSettings | None = None
    # Take this stage, already trained, from an earlier run.
    run: File | None = None
    run_stage: str | None = None  # its name there, if that differs
    run_trial: int | None = Field(None, ge=0)  # by default the only one, or the one with this seed
    base: str | None = None  # an earlier stage, whose defenders and filters this one starts from
    players: dict[str, Spec] = {}  # defending role -> an earlier stage, or a script
    filters: list[Spec] = Field([], max_length=32)  # fitted here, after those that are inherited
    # Names from `attacks`, or earlier stages that trained the attacker. They take turns.
    attack: Several[str] = Field([], max_length=100)
    operator: dict[str, Any] = {}  # the operator's settings, which are part of this defense
    substitute: bool = False  # its defenders are the attacker's model of the real ones

    @property
    def saved_as(self) -> list[str]:
        """The names of all that it saves, in order. A league saves each attacker and defender."""
        if not self.league or self.run:
            return [self.name]
        sides = ("attacker", "defender") if self.league.defender else ("attacker",)
        rounds = [
            f"{self.name}-{side}-{n + 1}" for n in range(self.league.rounds) for side in sides
        ]
        return [*rounds, self.name, f"{self.name}-attacker"]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.run:
            return self
        if self.league and (
            extra := self.model_dump(exclude_defaults=True).keys() - {"name", "league"}
        ):
            raise ValueError(f"{min(extra)} goes under league.attacker or league.defender")
        if self.run_stage or self.run_trial is not None:
            raise ValueError("run_stage and run_trial need run")
        if self.learn and not self.steps:
            raise ValueError("a stage that learns needs steps")
        if not self.learn and (self.steps or self.algorithm or self.patience):
            raise ValueError("steps, patience and algorithm need a role under learn")
        if self.search and (self.learn or self.attack):
            raise ValueError("a stage that searches has neither learn nor attack")
        return self


class Evaluation(Settings):
    episodes: int = Field(500, ge=2, le=100_000)
    seed: int = Field(0, ge=0)  # apart from the training seed, so that runs share their episodes
    charts: Literal["pdf", "png", "svg"] | None = None  # also save the report's charts as files
    baselines: list[Spec] = []  # scripts to compare the defenders with


class Span(Settings):
    """Where a random sweep draws a key's values from."""

    choice: list[Any] | None = Field(None, min_length=1)
    integers: tuple[int, int] | None = None
    uniform: tuple[float, float] | None = None
    log_uniform: tuple[PositiveFloat, PositiveFloat] | None = None

    @model_validator(mode="after")
    def _one(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError(f"needs one of {', '.join(type(self).model_fields)}")
        if (ends := self.integers or self.uniform or self.log_uniform) and ends[0] > ends[1]:
            raise ValueError("its lower end should come first")
        return self


class Sweep(Settings):
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    random: dict[str, Span] = {}
    samples: int = Field(1, ge=1)  # random draws, for each point of the grid
    seed: int = Field(0, ge=0)
    # What picks the winner.
    stage: str | None = None
    metric: str | None = None
    mode: Literal["max", "min"] | None = None

    @property
    def keys(self) -> list[str]:
        return [*self.grid, *self.random]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.keys or len(set(self.keys)) < len(self.keys):
            raise ValueError("needs keys under grid or random, and none under both")
        if bool(self.random) != (self.samples > 1):
            raise ValueError("random needs samples of 2 or more, and samples needs random")
        if bool(self.metric) != bool(self.mode):
            raise ValueError("metric and mode (max or min) go together")
        for key in self.keys:
            if key.partition(".")[0] in ("seed", "sweep", "evaluation") or key in (
                "env",
                "env.name",
            ):
                hint = " Write seed: [0, 1, 2]." * (key == "seed")
                raise ValueError(f"can't vary {key}: the trials couldn't be compared.{hint}")
        return self


class Config(Settings):
    seed: list[NonNegativeInt] = Field([0], min_length=1)
    sweep: Sweep | None = None
    env: Spec
    budgets: Budgets | None = None  # by default, the environment's
    workers: int = Field(0, ge=0, le=10_000)  # remote runners; with 0, this process samples
    learners: int = Field(0, ge=0, le=1000)  # remote ones; with 0, this process learns
    gpus: float = Field(0, ge=0, le=1)  # for each learner
    threads: int = Field(1, ge=1)  # for torch, in each learner and in evaluation
    parallel: int | None = Field(None, ge=1)  # stages at once; by default, all that fit
    wait: float = Field(600, ge=0)  # seconds, for room on a cluster
    checkpoint_seconds: float = Field(30, ge=0)
    stages: list[Stage] = Field(min_length=1, max_length=1000)
    # Those that need no training. None removes one of the standard suite's.
    attacks: dict[Name, Spec | None] = Field({}, max_length=1000)
    adversaries: list[dict[str, Any]] = Field([], max_length=100)  # recipes, or the standard suite
    evaluation: Evaluation = Field(default_factory=lambda: Evaluation())

    @field_validator("seed", mode="before")
    @classmethod
    def _one_or_more(cls, seed: Any) -> Any:
        return seed if isinstance(seed, list) else [seed]

    @field_serializer("seed")
    def _as_given(self, seed: list[int]) -> int | list[int]:
        return seed[0] if len(seed) == 1 else seed

    @field_validator("attacks", mode="before")
    @classmethod
    def _none_or_more(cls, attacks: Any) -> Any:
        return attacks or {}

    @field_validator("adversaries", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        """One name or recipe, a list of them, or recipes by their names."""
        if isinstance(given, dict) and "name" not in given:
            given = [
                {"name": name} | (own or {}) if isinstance(own, dict | None) else own
                for name, own in given.items()
            ]
        items = given if isinstance(given, list) else [given] if given else []
        recipes = [{"name": item} if isinstance(item, str) else item for item in items]
        for recipe in recipes:
            if not (isinstance(recipe, dict) and isinstance(recipe.get("name"), str)):
                raise ValueError(f"should be {STANDARD}, or recipes that each have a name")
            if len(recipe) == 1 and recipe["name"] != STANDARD:
                raise ValueError(f"'{recipe['name']}' is neither {STANDARD} nor a whole recipe")
        return recipes

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.seed)) < len(self.seed):
            raise ValueError("seed: has the same one twice")
        if self.gpus and not self.learners:
            raise ValueError("gpus: is for each remote learner, so it needs learners=1 or more")
        if 0 < self.gpus < 1 and self.learners > 1:
            raise ValueError("gpus: several learners can't share a GPU. Give each gpus=1.")
        seen = set()
        for name in [name for stage in self.stages for name in stage.saved_as] + list(self.attacks):
            if name.lower() in seen:  # some file systems ignore case
                raise ValueError(f"'{name}' names more than one stage or attack")
            seen.add(name.lower())
        return self
