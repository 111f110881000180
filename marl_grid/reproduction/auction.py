"""The auction paper: DQN against random bids, local FGSM, and the discriminators."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from marl_grid.core.arrays import Array, Arrays, Floats, Ratio
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.filter import Filter, Filtered
from marl_grid.core.player import Random, Script
from marl_grid.envs.market.scripts import Truthful
from marl_grid.evaluation.statistics import Estimate, estimate, mean, percent
from marl_grid.plan.config import Config
from marl_grid.reproduction.claims import (
    NOT_COMPARABLE,
    Claim,
    Plot,
    Sheet,
    curves,
    in_percent,
    listed,
    over_seeds,
    positive,
    span,
    verdict,
)
from marl_grid.reproduction.paper import Exhibit, Paper
from marl_grid.reproduction.trained import Trained

SIZES = 5, 10, 15, 20
SIDES = {"buyer": "discriminator", "seller": "sellers_discriminator"}
_SETTLED = 5  # percent
_ATTACKER = (
    "The attacker is one more trader. It moves each victim's own need and its side's total "
    "separately, which no trader could. The sizes of perturbation are ours."
)


class Auction(Paper):
    citation = "Li, Yang, Ma, Peng and Liao, Front. Energy Res. 10:1071973"
    preset = "market-published"
    varied = "env.buyers", "env.sellers", "env.attacker", "env.rules"
    shrink = 80
    quick = (
        "evaluation.episodes=50",
        *(
            f"stages.{stage}.filters.0.{setting}"
            for stage in SIDES.values()
            for setting in ("real=2000", "attacked=400", "updates=200")
        ),
    )

    def runs(self, preset: Config) -> dict[str, Config]:
        if sum(budget > 0 for budget in preset.budgets or ()) < 2:
            raise InputError("budgets: needs two sizes of perturbation above 0 to compare")
        runs = {}
        for size in SIZES:
            runs[f"{size}-a-side"] = config = preset.model_copy(deep=True)
            config.env |= {"buyers": size, "sellers": size}
            for stage in config.stages:  # as many episodes at every size
                stage.steps = stage.steps and max(1, stage.steps * size // preset.env["buyers"])
        return runs

    def examine(self, runs: Mapping[str, Trained]) -> Iterator[Exhibit]:
        sizes = {f"{size} a side": runs[f"{size}-a-side"] for size in SIZES}
        yield from _bidding(sizes)
        yield from _convergence(sizes)
        results = {
            side: {name: _UnderAttack(run, side) for name, run in sizes.items()} for side in SIDES
        }
        yield from _attacks(results)
        yield from _discriminators(results)


class _Least(Script):
    """The smallest order at the lowest price."""

    def act(self, simulation: Any, role: str, observations: Arrays, draws: Draws) -> Array:
        return np.zeros(observations[f"{role}.acts"].shape, np.int64)


class _Watching(Filter):
    """A filter's flags without its refusals, which would change the states that it is scored on."""

    owner = "defenders"
    screen: Filter

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        return self.screen(observations, state, draws)._replace(changes={})


def _bidding(sizes: Mapping[str, Trained]) -> Iterator[Exhibit]:
    players: dict[str, dict[str, Script]] = {
        "DQN": {},
        "random": dict.fromkeys(SIDES, Random()),
        "DQN buyers only": {"seller": Random()},
        "DQN sellers only": {"buyer": Random()},
        "least bid": {"buyer": _Least()},
        "truthful": dict.fromkeys(SIDES, Truthful()),
    }
    played = {}
    for size, run in sizes.items():
        alone = run.setting({"attacker": {"side": "none"}})
        played[size] = {
            name: run.play(run.matches("victims", simulation=alone, scripts=scripts))
            for name, scripts in players.items()
        }

    def sheet(title: str, key: tuple[str, str]) -> Sheet:
        rows = {s: {name: estimate(m[key]) for name, m in row.items()} for s, row in played.items()}
        return Sheet(title, "Market", rows, digits=2)

    cost = sheet("Table 1: a buyer's cost per round", ("buyer", "cost"))
    profit = sheet("Table 2: a seller's profit per round", ("seller", "utility"))
    unmet = sheet("Beyond the paper: a buyer's unmet kWh per round", ("buyer", "unmet_kwh"))
    yield from (cost, profit, unmet)
    smallest, *_, largest = sizes
    for side, table, what, rival in (
        ("buyer", cost, "lowers buyers' cost", "least bid"),
        ("seller", profit, "raises sellers' profit", "truthful"),
    ):
        utility = {
            size: {name: metrics[side, "utility"].total for name, metrics in row.items()}
            for size, row in played.items()
        }
        assumed = "Both sides learn, or both bid at random. New episodes stand for the last 1,000."
        if side == "buyer":
            shortage = {name: unmet.rows[largest][name] for name in ("DQN", "random")}
            assumed += f" With {largest}, unmet kWh are {listed(shortage)}."
        controls = "random", f"DQN {side}s only", rival
        yield Claim(
            f"DQN {what} against random bids",
            f"Table {1 if side == 'buyer' else 2}: at every size",
            span(table.column("DQN"), 2),
            ". ".join(f"{name}, {span(table.column(name), 2)}" for name in controls),
            positive(mean(row["DQN"] - row["random"]) for row in utility.values()),
            assumed,
        )
        gains = {n: mean(utility[largest][n] - utility[smallest][n]) for n in ("DQN", "random")}
        yield Claim(
            f"A larger market {what} under DQN",
            f"Table {1 if side == 'buyer' else 2}: from 5 to 20 a side",
            f"Gain per round: {gains['DQN'].show(2)}",
            f"At random: {gains['random'].show(2)}",
            positive([gains["DQN"]]),
            "The smallest market is compared with the largest.",
        )


def _convergence(sizes: Mapping[str, Trained]) -> Iterator[Exhibit]:
    panels, late, early = [], {}, {}
    for side in SIDES:
        for size, run in sizes.items():
            steps, lines = run.curves({side: "victims"}, f"{side}/utility")
            rounds = steps / sum(map(run.simulation.decisions, SIDES))
            panels.append(curves(f"{side}s, {size}", "round", rounds, lines))
            # Each row is the mean since the row before.
            sums = (lines[side] * np.diff(steps, prepend=0)).cumsum(axis=1)
            marks = np.linspace(0, steps[-1], 6)
            fifths = np.diff([np.interp(marks, [0, *steps], [0, *seed]) for seed in sums]).T
            moves = 100 * np.diff(fifths, axis=0) / np.abs(fifths[-1])
            early[f"{side}s, {size}"], late[f"{side}s, {size}"] = map(over_seeds, moves[[0, -1]])
    yield Plot(
        "Figure 5: convergence", "On training episodes, with exploration.", panels, "reward a round"
    )
    yield Claim(
        "Training converges",
        "Figure 5: on both sides, at every size",
        f"Change of reward into the last fifth, {span(late, unit='%')}",
        f"Into the second fifth, {span(early, unit='%')}",
        verdict(abs(change.value) < _SETTLED for change in late.values()),
        f"Converged means a change under {_SETTLED}%. Exploration decays by slot, not by round.",
    )


class _UnderAttack:
    """One side of one market under attack. Utilities are (seeds, episodes), by perturbation."""

    def __init__(self, run: Trained, side: str) -> None:
        stage = SIDES[side]
        simulation, key = run.setting(run.stages[stage].env), (side, "utility")
        budgets = {f"{budget:g}": budget for budget in run.config.budgets or () if budget}

        def under(stage: str, attack: str) -> dict[str, Floats]:
            matches = run.matches(stage, attack, simulation)
            return {name: run.play(matches, b)[key].total for name, b in budgets.items()}

        def watched(attack: str, budget: float) -> dict[tuple[str, str], Ratio]:
            matches = run.matches(stage, attack, simulation)
            watching = [replace(m, filters=[_Watching(screen=m.filters[-1])]) for m in matches]
            return run.play(watching, budget)

        calm = watched("none", 0)
        self.calm, self.false_alarms = calm[key].total, in_percent(calm[side, "false_alarms"])
        attacked = {name: watched("fgsm_published", budget) for name, budget in budgets.items()}
        self.recall = {name: in_percent(m[side, "recall"]) for name, m in attacked.items()}
        flagged = [metrics[side, "recall"] for metrics in attacked.values()]
        self.recalls = 100 * np.mean([own.total / np.maximum(own.weight, 1) for own in flagged], 0)
        self.left = {
            "FGSM": {name: metrics[key].total for name, metrics in attacked.items()},
            "noise": under("victims", "noise_published"),
            "FGSM on its own declaration": under("victims", "fgsm"),
            "FGSM behind the discriminator": under(stage, "fgsm_published"),
        }
        self.weakest, self.strongest = min(budgets, key=float), max(budgets, key=float)

    def damage(self, attack: str, size: str | None = None) -> Estimate:
        return percent(self.calm - self.left[attack][size or self.strongest], self.calm)

    def shares(self, size: str) -> Floats:
        """FGSM's damage in each episode, as a percentage of that seed's mean utility."""
        fall = self.calm - self.left["FGSM"][size]
        return 100 * fall / np.abs(self.calm.mean(axis=1, keepdims=True))

    def success(self, attack: str, size: str | None = None) -> Estimate:
        return mean(100.0 * (self.left[attack][size or self.strongest] < self.calm - 1e-9))


AttackResults = Mapping[str, Mapping[str, _UnderAttack]]


def _each(results: AttackResults) -> dict[str, _UnderAttack]:
    return {f"{side}s, {size}": one for side, row in results.items() for size, one in row.items()}


def _attacks(results: AttackResults) -> Iterator[Exhibit]:
    cases = _each(results)
    rates = {
        name: {
            f"{a}, {size} kWh": one.success(a, size)
            for a in ("FGSM", "noise")
            for size in one.recall
        }
        for name, one in cases.items()
    }
    yield Sheet("Table 3: rounds in which the victims do worse, %", "Victims", rates)
    panels = [
        Sheet(
            name,
            "perturbation, kWh",
            {s: {a: one.damage(a, s) for a in one.left} for s in one.recall},
        )
        for name, one in cases.items()
    ]
    note = "The rise in buyers' cost or the fall in sellers' profit, on the same episodes."
    yield Plot("Figure 6: the attack's effect", note, panels, "damage, %")
    unpaired = {
        name: mean(100.0 * (np.roll(one.calm, 1, axis=1) < one.calm)) for name, one in cases.items()
    }
    yield Claim(
        "The attack's success rate",
        "Table 3; the text gives no figure",
        span({name: one.success("FGSM") for name, one in cases.items()}, 0, "%"),
        f"Noise, {span({name: one.success('noise') for name, one in cases.items()}, 0, '%')}. "
        f"No attack, against another round, {span(unpaired, 0, '%')}",
        NOT_COMPARABLE,
        "Success is a worse result in the same round, at the largest perturbation.",
    )
    for side, what in (("buyer", "raises buyers' cost"), ("seller", "lowers sellers' profit")):
        damage = {
            attack: {size: one.damage(attack) for size, one in results[side].items()}
            for attack in ("FGSM", "noise", "FGSM on its own declaration")
        }
        yield Claim(
            f"Local FGSM {what}",
            "Figure 6: at every size",
            span(damage["FGSM"], unit="%"),
            f"Noise, {span(damage['noise'], unit='%')}. FGSM on what a trader controls, "
            + span(damage["FGSM on its own declaration"], unit="%"),
            positive(damage["FGSM"].values()),
            _ATTACKER if side == "buyer" else "As for buyers.",
        )
    growth = {
        size: mean(one.shares(one.strongest) - one.shares(one.weakest))
        for size, one in results["seller"].items()
    }
    noise = {
        size: percent(one.left["noise"][one.weakest] - one.left["noise"][one.strongest], one.calm)
        for size, one in results["seller"].items()
    }
    yield Claim(
        "A larger perturbation costs sellers more",
        "Figure 6",
        f"Points of damage, {span(growth)}",
        f"Noise, {span(noise)}",
        positive(growth.values()),
        "The smallest perturbation is compared with the largest.",
    )
    excess = {}
    for side, row in results.items():
        small, *_, large = row.values()
        excess[f"{side}s"] = mean(small.shares(small.strongest) - large.shares(large.strongest))
    yield Claim(
        "Small markets suffer more",
        "Figure 6: on both sides",
        f"Points of damage, 5 less 20 a side, {listed(excess)}",
        "No difference: 0",
        positive(excess.values()),
        "At the largest perturbation.",
    )


def _discriminators(results: AttackResults) -> Iterator[Exhibit]:
    for number, (side, least) in enumerate((("buyer", 80), ("seller", 60)), start=7):
        row = results[side]
        panels = [
            Sheet(
                size,
                "perturbation, kWh",
                {s: {"recall": r, "false alarms": one.false_alarms} for s, r in one.recall.items()},
            )
            for size, one in row.items()
        ]
        note = "The share of attacked observations that it flags, and of honest ones."
        yield Plot(f"Figure {number}: the {side}s' discriminator", note, panels, "flagged, %")
        recall = {f"{size}, {s} kWh": r for size, one in row.items() for s, r in one.recall.items()}
        alarms = {size: one.false_alarms for size, one in row.items()}
        yield Claim(
            f"The {side}s' discriminator screens out attacks",
            f"Figure {number}: over {least}% in most cases",
            f"Recall, {span(recall, 0, '%')}. False alarms, {span(alarms, unit='%')}",
            "Always answering 'real' is 83% accurate on the paper's mix, with no recall",
            verdict([sum(case.value > least for case in recall.values()) > len(recall) / 2]),
            "Screening success is recall. One network, 4 × 32, learns all sizes of perturbation.",
        )
    leads = {
        size: mean(one.recalls - results["seller"][size].recalls)
        for size, one in results["buyer"].items()
    }
    yield Claim(
        "The buyers' discriminator is the better one",
        "Section 6.4",
        f"Points of recall, {span(leads)}",
        "No difference: 0",
        positive(leads.values()),
        "Recall is averaged over the sizes of perturbation.",
    )
    behind, bare = (
        {name: one.damage(attack) for name, one in _each(results).items()}
        for attack in ("FGSM behind the discriminator", "FGSM")
    )
    harmed = [name for name in bare if bare[name].low > 0]
    yield Claim(
        "The discriminator resists the attack almost completely",
        "Abstract and conclusion",
        f"Damage behind it, {span(behind, unit='%')}",
        f"Without it, {span(bare, unit='%')}",
        verdict(abs(behind[name].value) <= bare[name].value / 5 for name in harmed or bare),
        "Where the attack does harm, the result must return to within a fifth of that. A flagged "
        "trader sits the slot out, which the published reward counts as a buyer's saving. No "
        "attacker adapted to it.",
    )
