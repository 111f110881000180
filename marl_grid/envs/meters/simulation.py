"""The meter fleet: each day the meters report, and then the detector gives its verdicts."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Discrete

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints, Metrics
from marl_grid.core.draws import Draws
from marl_grid.core.perturbation import Surface
from marl_grid.core.simulation import Chart, Figures, Role, Simulation, Split, Stake
from marl_grid.envs.meters import observations, theft
from marl_grid.envs.meters.households import id_hashes, load_households
from marl_grid.envs.meters.metrics import COLUMNS, fleet_metrics
from marl_grid.envs.meters.reports import Reports
from marl_grid.envs.meters.settings import MeterSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HOME = "marl_grid.envs.meters"


class Meters(Simulation):
    """State arrays are (episodes, meters, ...), and records are (episodes, days, meters).

    `detector_N` watches the Nth meter. Attackers and thieves sit evenly spread among the meters.
    """

    settings_class = MeterSettings
    scripts = {
        name: f"{_HOME}.scripts:{kind}"
        for name, kind in {
            "honest": "Honest",
            "beta": "Beta",
            "theft": "Theft",
            "drift": "Drift",
            "flagged": "Flagged",
            "spot_checks": "SpotChecks",
        }.items()
    }
    filters = {
        "trained": f"{_HOME}.detectors:Trained",
        "neural": f"{_HOME}.detectors:Neural",
        **{
            name: f"{_HOME}.controls:{name.title()}"
            for name in ("majority", "logistic", "boosting")
        },
        "svm": f"{_HOME}.controls:SVM",
        "own_history": f"{_HOME}.balances:OwnHistory",
        "feeder_balance": f"{_HOME}.balances:FeederBalance",
    }
    networks = {"profile": f"{_HOME}.profile:ProfileNetwork"}
    budgets, usual_budget, max_budget = (0.25, 0.5, 1.0), 1.0, 1.0
    drawn, drawn_steps = ("reported", "attacker.beta_day", "inspected"), 2 * 730
    players_defend, columns = True, COLUMNS
    victim, headline = "detector", ("detector", "roc_auc")
    budget_meaning = "The budget is the largest share of a day's bill that a thief may hide."
    settings: MeterSettings

    def __init__(self, settings: MeterSettings) -> None:
        self.settings, self.horizon = settings, 2 * settings.days
        self.homes = homes = load_households(settings)
        self.window, self.intervals = settings.history + settings.days, homes.kwh.shape[1]
        self.pools = homes.pools(self.window)
        self.prices = _prices(settings, self.intervals)

        seats = np.arange(settings.meters)
        self.feeder = seats // settings.feeder_size
        self.attackers = _spread(seats, settings.attacker_count)
        self.others = np.setdiff1d(seats, self.attackers)
        self.thieves = _spread(self.others, settings.thieves)
        self.reports = Reports(settings, homes, self.attackers, self.thieves, self.prices)
        self.inspections = int(np.ceil(settings.inspections * settings.meters))

        self.fields = observations.fields(self)
        self.roles = {
            "meter": Role(len(self.others), Discrete(1), ("meter.kwh",), script="honest"),
            "detector": Role(
                settings.meters,
                Discrete(2),
                tuple(name for name in self.fields if name.startswith("detector.")),
                script="flagged",
                graded=True,
            ),
        }
        self.attacker, self.surfaces = None, {}
        if len(self.attackers):
            self.attacker = "attacker"
            self.roles["attacker"] = Role(
                len(self.attackers),
                Discrete(theft.MOVES.size),
                observations.EVADER,
                theft.MENUS,
                "honest",
            )
            levers = {"detector.day": np.eye(self.intervals)}
            self.surfaces = {
                "reports": Surface(
                    "detector", levers, self.reports.limits, 0, "beta", commit=self.reports.perturb
                )
            }
        self.provenance = homes.describe(self.pools)

    @property
    def defenders(self) -> list[str]:
        return ["detector"]

    @property
    def stake(self) -> Stake:
        return Stake(("attacker", "paid"), "the thieves' bills") if self.attacker else super().stake

    def decisions(self, role: str) -> int:
        return self.settings.days * self.roles[role].count

    def readable(self, role: str) -> Sequence[str]:
        return [name for name in self.fields if name.startswith(f"{role}.")]

    def record(self) -> Arrays:
        homes = self.homes
        seen = np.setdiff1d(np.concatenate([*self.pools.values()]), self.pools["test"])
        return {
            "intervals": np.array(self.intervals),
            "history": np.array(self.settings.history),
            "resolution": np.array(homes.resolution),
            "fitted_on": id_hashes(homes.ids[seen]),
            "labelled": np.array((homes.labels == 1).any()),
        }

    def overlap(self, env: Mapping[str, Any], record: Arrays) -> str | None:
        seen = np.isin(id_hashes(self.homes.ids[self.pools["test"]]), record["fitted_on"]).sum()
        return f"{seen} of these test homes have the id of one that it learned on" if seen else None

    def reset(self, draws: Draws, budget: Floats, split: Split) -> Arrays:
        settings, homes, episodes = self.settings, self.homes, len(budget)
        pool = "attacker" if (split, settings.train_on) == ("train", "attacker") else split
        first = homes.draw(self.pools[pool], self.feeder, self.window, draws)
        rows = first[..., None] + np.arange(self.window)
        consumed = self.reports.by_feeder(homes.consumed[rows])
        noise = settings.feeder_noise * draws.stream("losses").normal(*consumed.shape[1:])
        meter_days, thief_days = (
            (episodes, settings.days, n) for n in (settings.meters, len(self.attackers))
        )
        state: Arrays = {
            "turn": np.zeros(episodes, np.int64),
            "budget": budget,
            "pool": np.full(episodes, list(self.pools).index(pool)),
            "first": first,
            "labelled": homes.labels[homes.home[first]] == 1,
            "veteran": draws.stream("veteran").uniform(len(self.attackers))
            < settings.attacker.veterans,
            # One for the episode: a factor that changed daily would give a thief away.
            "beta": theft.betas(draws.stream("beta"), settings.meters),
            # Days that are yet to be reported hold the truth here, and are never shown.
            "history": homes.statistics[rows],
            "supplied": consumed * np.maximum(1 + settings.losses + noise, 0),
            "reported": np.zeros((*first.shape, self.intervals), np.float32),
            "missing": np.zeros(first.shape, np.float32),
            "suspicion": np.zeros(meter_days),
            **{name: np.zeros(meter_days, bool) for name in ("tampered", "inspected")},
            **{
                name: np.zeros(meter_days) for name in ("kwh", "bill", "hidden_kwh", "hidden_money")
            },
            "substitute": np.full(thief_days, np.nan),
        }
        state["feeder_reported"] = np.zeros((*consumed.shape[:2], settings.history + 1))
        self._morning(state, 0)
        return state

    def observe(self, state: Arrays) -> Arrays:
        return observations.observe(self, state)

    def step(self, state: Arrays, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        day, judging = divmod(int(state["turn"][0]), 2)
        rewards = {role: np.zeros(acting[role].shape) for role in self.roles}
        if judging:
            rewards |= self._judge(state, day, actions, acting["detector"], draws)
            if day + 1 < self.settings.days:
                self._morning(state, day + 1)
        else:
            self.reports.collect(state, day, actions, acting, draws)
        state["turn"] = state["turn"] + 1
        return rewards

    def _morning(self, state: Arrays, day: int) -> None:
        state["use"] = self.homes.total[
            state["first"][:, self.others] + self.settings.history + day
        ]
        if self.attacker:
            state |= observations.evader_view(self, state, day)

    def _judge(
        self, state: Arrays, day: int, actions: Arrays, acting: Bools, draws: Draws
    ) -> Arrays:
        settings = self.settings
        state["suspicion"][:, day] = suspicion = actions["detector"] * acting
        flagged = inspected = suspicion > 0.5
        if flagged.sum(axis=1).max() > self.inspections:
            order = np.lexsort((draws.stream("ties").uniform(settings.meters), -suspicion))
            inspected = flagged & (order.argsort(axis=1) < self.inspections)
        state["inspected"][:, day] = inspected
        tampered = state["tampered"][:, day]
        rewards = {"detector": 1.0 * (flagged == tampered)}
        if self.attacker:
            caught, forged = inspected[:, self.attackers], tampered[:, self.attackers]
            if "substitute" in actions:
                state["substitute"][:, day] = actions["substitute"][:, self.attackers] > 0.5
            if settings.attacker.aim == "evasion":
                rewards["attacker"] = 1.0 * (forged & ~caught)
            else:
                loot = state["hidden_money"][:, day, self.attackers]
                rewards["attacker"] = np.where(caught, -settings.fine * forged, loot)
            if settings.attacker.collude:
                rewards["attacker"] = rewards["attacker"] @ self._sharing
            state["earned"] = state.get("earned", 0.0) + rewards["attacker"]
        return rewards

    @cached_property
    def _sharing(self) -> Any:
        """Turns the thieves' rewards into their feeders' means."""
        from scipy.sparse import csr_array

        feeder, thieves = self.feeder[self.attackers], np.arange(len(self.attackers))
        member = csr_array((np.bincount(feeder)[feeder] ** -0.5, (thieves, feeder)))
        return member @ member.T

    def metrics(self, state: Arrays) -> Metrics:
        return fleet_metrics(self, state)

    def tampered(self, state: Arrays) -> Bools:
        day, judging = divmod(int(state["turn"][0]), 2)
        return state["tampered"][:, day].copy() if judging else np.zeros(state["first"].shape, bool)

    def draw_episode(self, figure: Figure, plays: Mapping[str, list[Arrays]]) -> None:
        from marl_grid.envs.meters.figures import draw_days

        draw_days(self, figure, plays)

    def charts(self, results: Figures) -> list[Chart]:
        from marl_grid.envs.meters.figures import detection_charts

        return detection_charts(results)


def _spread(seats: Ints, count: int) -> Ints:
    return seats[np.arange(count) * len(seats) // max(count, 1)]


def _prices(settings: MeterSettings, intervals: int) -> Floats:
    """Per kWh in each interval. Time of use halves it until 7:00, and doubles it 16:00 to 20:00."""
    factor = np.ones(24 * 60)
    if settings.tariff == "time_of_use":
        factor[: 7 * 60], factor[16 * 60 : 20 * 60] = 0.5, 2.0
    return settings.price * factor.reshape(intervals, -1).mean(axis=1)
