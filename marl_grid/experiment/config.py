"""The schema of an experiment. docs/configuration.md explains it."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from marl_grid.core.settings import Settings, Spec
from marl_grid.core.simulation import MAX_BUDGET


def _plain_name(name: str) -> str:
    """Names become folders, CSV cells and parts of dotted keys."""
    if not (name[:1].isalpha() and len(name) <= 64 and name.replace("-", "_").isidentifier()):
        raise ValueError(f"{name!r:.80} should be a letter, then up to 63 letters, digits, _ or -")
    if name == "none":
        raise ValueError("'none' is reserved for no attack and no defense")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]


class Learner(Settings):
    discount: float = Field(0.99, ge=0, le=1)  # per decision
    network: Spec = {"name": "mlp"}
    menu: str | None = None  # by default, any of the role's actions


class Stage(Settings):
    name: Name
    # Take this stage, already trained, from an earlier run. Other keys are then ignored.
    run: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] | None = None
    run_stage: str | None = None  # its name there, if that differs
    base: str | None = None  # an earlier stage, whose defenders and filters this one starts from
    players: dict[str, Spec] = {}  # defending role -> an earlier stage, or a script
    filters: list[Spec] = Field([], max_length=32)  # fitted here, after those that are inherited
    attack: str | None = None  # one of `attacks`, or an earlier stage that trained the attacker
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
    budgets: list[Annotated[float, Field(ge=0, le=MAX_BUDGET)]] = Field(
        [0.0, 2.5, 5.0, 10.0], min_length=1, max_length=100
    )
    workers: int = Field(0, ge=0)  # remote runners; with 0, all is done in this process
    threads: int = Field(1, ge=1)  # for torch in this process
    stages: list[Stage] = Field(min_length=1, max_length=1000)
    attacks: dict[Name, Spec] = Field({}, max_length=1000)  # those that need no training
    evaluation: Evaluation = Field(default_factory=lambda: Evaluation())

    @field_validator("budgets")
    @classmethod
    def _in_order(cls, budgets: list[float]) -> list[float]:
        return sorted(set(budgets))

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
