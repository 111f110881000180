"""The meter fleet: households report their use, thieves understate it, and a detector judges."""

from functools import partial

from gymnasium.spaces import Discrete

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.presentation import Presentation
from marl_grid.core.simulation import Catalog, Role, Split, paths
from marl_grid.envs.meters import observations, theft
from marl_grid.envs.meters.dynamics import Fleet
from marl_grid.envs.meters.figures import detection_charts, draw_days
from marl_grid.envs.meters.metrics import COLUMNS, fleet_metrics
from marl_grid.envs.meters.settings import MeterSettings
from marl_grid.envs.meters.threat import threat


class Meters(Fleet):
    settings_class = MeterSettings
    catalog = Catalog(
        paths(
            f"{__package__}.scripts", "Honest", "Beta", "Theft", "Drift", "Flagged", "SpotChecks"
        ),
        paths(f"{__package__}.detectors", "Trained", "Neural")
        | paths(f"{__package__}.controls", "Majority", "Logistic", "Boosting", "SVM")
        | paths(f"{__package__}.balances", "OwnHistory", "FeederBalance")
        | paths(
            f"{__package__}.evidence.filters",
            "PeerChange",
            "IntervalBalance",
            "Voltage",
            "Combined",
        ),
        paths(f"{__package__}.profile", profile="ProfileNetwork"),
    )
    known_by = observations.KNOWN_BY
    observe, metrics = observations.observe, fleet_metrics

    def __init__(self, settings: MeterSettings) -> None:
        super().__init__(settings)
        self.fields = observations.fields(self)
        reads = tuple(name for name in self.fields if name.startswith("detector."))
        self.roles = {
            "meter": Role(len(self.others), Discrete(1), ("meter.kwh",), script="honest"),
            "detector": Role(settings.meters, Discrete(2), reads, script="flagged", graded=True),
        }
        if count := len(self.attackers):
            tricks = settings.attacker.tricks
            moves, menus = (
                (theft.TRICKS, theft.TRICK_MENUS) if tricks else (theft.MOVES, theft.MENUS)
            )
            self.roles["attacker"] = Role(
                count, Discrete(moves.size), observations.EVADER, menus, "honest"
            )
        self.threat, self.data = threat(self.reports), self.homes.data(self.pools, settings.history)
        self.presentation = Presentation(
            ("detector", "roc_auc"),
            columns=COLUMNS,
            draw_episode=partial(draw_days, self),
            drawn=("reported", "attacker.beta_day", "inspected"),
            drawn_steps=self.horizon,
            charts=detection_charts,
        )

    @property
    def defenders(self) -> list[str]:
        return ["detector"]

    def decisions(self, role: str) -> int:
        return self.settings.days * self.roles[role].count

    def truncated(self, state: Arrays, role: str) -> bool:
        return role != "attacker"  # who is told how many days are left

    def reset(self, draws: Draws, budget: Floats, split: Split) -> Arrays:
        state = super().reset(draws, budget, split)
        return state | observations.morning(self, state, 0)

    def step(self, state: Arrays, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        rewards = super().step(state, actions, acting, draws)
        day, judging = divmod(int(state["turn"][0]), 2)
        if not judging and day < self.settings.days:
            state |= observations.morning(self, state, day)
        return rewards
