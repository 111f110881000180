"""The schema of an experiment. docs/configuration.md explains it."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from marl_grid.core.settings import File, Settings, Spec


def _plain_name(name: str) -> str:
    """Names become folders, CSV cells and parts of dotted keys."""
    if not (name[:1].isalpha() and len(name) <= 64 and name.replace("-", "_").isidentifier()):
        raise ValueError(f"{name!r:.80} should be a letter, then up to 63 letters, digits, _ or -")
    if name == "none":
        raise ValueError("'none' is reserved for no attack and no defense")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]
Budgets = Annotated[
    list[Annotated[float, Field(ge=0)]],
    Field(min_length=1, max_length=100),
    AfterValidator(lambda budgets: sorted(set(budgets))),
]


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given or []


class Learner(Settings):
    discount: float = Field(0.99, ge=0, le=1)  # per decision
    network: Spec = {"name": "mlp"}
    menu: str | None = None  # by default, any of the role's actions
    reads: list[str] | None = Field(None, min_length=1)  # by default, the role's observations
    start: str | None = None  # an earlier stage, whose network for this role it goes on from
    # For a role that gives verdicts: set its threshold for this rate on validation episodes.
    false_alarms: float | None = Field(None, gt=0, lt=1)


class Stage(Settings):
    name: Name
    # Take this stage, already trained, from an earlier run.
    run: File | None = None
    run_stage: str | None = None  # its name there, if that differs
    base: str | None = None  # an earlier stage, whose defenders and filters this one starts from
    players: dict[str, Spec] = {}  # defending role -> an earlier stage, or a script
    filters: list[Spec] = Field([], max_length=32)  # fitted here, after those that are inherited
    # Names from `attacks`, or earlier stages that trained the attacker. They take turns.
    attack: Annotated[list[str], BeforeValidator(_listed)] = Field([], max_length=100)
    env: dict[str, Any] = {}  # settings that differ while this stage fits and trains
    budgets: Budgets | None = None  # likewise
    substitute: bool = False  # its defenders are the attacker's model of the real ones
    learn: dict[str, Annotated[Learner, BeforeValidator(lambda given: given or {})]] = {}
    algorithm: Spec | None = None  # by default, ppo
    steps: int | None = Field(None, ge=1, le=10**12)  # decisions of the roles that learn

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.run:
            return self
        if self.run_stage:
            raise ValueError("run_stage needs run")
        if self.learn and not self.steps:
            raise ValueError("a stage that learns needs steps")
        if not self.learn and (self.steps or self.algorithm):
            raise ValueError("steps and algorithm need a role under learn")
        return self


class Evaluation(Settings):
    episodes: int = Field(500, ge=2, le=100_000)
    seed: int = Field(0, ge=0)  # apart from the training seed, so that runs share their episodes
    baselines: list[Spec] = []  # scripts to compare the defenders with


class Config(Settings):
    seed: int = Field(0, ge=0)
    env: Spec
    budgets: Budgets | None = None  # by default, the environment's
    workers: int = Field(0, ge=0)  # remote runners; with 0, all is done in this process
    threads: int = Field(1, ge=1)  # for torch in this process
    stages: list[Stage] = Field(min_length=1, max_length=1000)
    attacks: dict[Name, Spec] = Field({}, max_length=1000)  # those that need no training
    evaluation: Evaluation = Field(default_factory=lambda: Evaluation())

    @field_validator("attacks", mode="before")
    @classmethod
    def _drop_null(cls, attacks: Any) -> Any:
        """So that `attacks.fgsm=null` removes a preset's attack."""
        if not isinstance(attacks, dict):
            return attacks or {}
        return {name: spec for name, spec in attacks.items() if spec is not None}

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        seen = set()
        for name in [stage.name for stage in self.stages] + list(self.attacks):
            if name.lower() in seen:  # some file systems ignore case
                raise ValueError(f"'{name}' names more than one stage or attack")
            seen.add(name.lower())
        return self
