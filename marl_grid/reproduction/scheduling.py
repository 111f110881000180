"""The scheduling paper: the critic's convergence, and delays with and without priority."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
import torch

from marl_grid.core.arrays import Floats, Metrics
from marl_grid.core.chain import Rollout
from marl_grid.core.player import Script
from marl_grid.envs.spectrum.scripts import HighestWeight, Index, NoPriority
from marl_grid.evaluation.statistics import Estimate, estimate, percent
from marl_grid.networks.lookahead import Lookahead
from marl_grid.networks.player import NetworkPlayer
from marl_grid.plan.config import Config, Stage
from marl_grid.reproduction.claims import (
    NOT_COMPARABLE,
    NOT_REPRODUCED,
    Claim,
    Plot,
    Sheet,
    curves,
    difference,
    listed,
    over_seeds,
    positive,
    span,
    verdict,
)
from marl_grid.reproduction.paper import Exhibit, Paper
from marl_grid.reproduction.trained import Trained

DISCOUNTS = 0.9, 0.7
LENGTHS = 10, 20, 50, 100, 200, 500, 1000  # stages that a critic has learned from
_REPEATS = (
    4  # critics for each seed: they are cheap, and the paper's learning rate makes them noisy
)
# Each rate varies while the other stays. All these loads can be served.
LOADS = {
    "SGU": [{"primary_rate": 0.05, "rate": rate} for rate in (0.03, 0.05, 0.07, 0.09)],
    "PU": [{"primary_rate": rate, "rate": 0.06} for rate in (0.025, 0.05, 0.075, 0.1)],
}
RULES: dict[str, dict[str, Script]] = {
    "HDP": {},
    "no priority": {"scheduler": NoPriority()},
    "highest weight first": {"scheduler": HighestWeight()},
    "index rule": {"scheduler": Index()},
}
_SLOW = 0.002  # a learning rate a hundredth of the paper's
_CLOSE = 20  # percent


class Scheduling(Paper):
    citation = "Yu, Zhong, Xie, Zhang and Zhang, IEEE TNNLS 27(2):435–443"
    preset = "spectrum-published"
    varied = "budgets", "env.attacker", "env.sgus", "env.rate", "env.primary_rate"
    shrink = 10
    quick = ("evaluation.episodes=10",)

    def runs(self, preset: Config) -> dict[str, Config]:
        (hdp,) = preset.stages

        def variant(name: str, env: Mapping[str, float], steps: int | None) -> Stage:
            changes = {"name": name, "env": hdp.env | dict(env), "steps": steps}
            return hdp.model_copy(update=changes, deep=True)

        delays = [
            variant(f"{kind}_{place}", load, hdp.steps)
            for kind, loads in LOADS.items()
            for place, load in enumerate(loads)
        ]
        critics = []
        for discount, length in product(DISCOUNTS, LENGTHS):
            critics.append(variant(_critic(discount, length), {"stages": length}, length))
            critics[-1].learn["scheduler"].discount = discount
        critics.append(variant("slow", {"stages": LENGTHS[-1]}, LENGTHS[-1]))
        critics[-1].algorithm = {"name": "hdp", "lr": _SLOW}
        critics[-1].learn["scheduler"].discount = DISCOUNTS[0]
        seeds = preset.seed
        if len(seeds) > 1:
            seeds = [_REPEATS * seed + repeat for seed in seeds for repeat in range(_REPEATS)]
        return {
            "delays": preset.model_copy(update={"stages": delays}, deep=True),
            "critics": preset.model_copy(update={"stages": critics, "seed": seeds}, deep=True),
        }

    def examine(self, runs: Mapping[str, Trained]) -> Iterator[Exhibit]:
        yield from _critics(runs["critics"])
        yield from _delays(runs["delays"])


def _critic(discount: float, length: int) -> str:
    return f"discount_{round(100 * discount)}_after_{length}"


def _critics(run: Trained) -> Iterator[Exhibit]:
    first = _critic(DISCOUNTS[0], LENGTHS[0])
    rule = run.matches(first, scripts=RULES["highest weight first"])[0]
    rollout, states = Rollout(rule, run.episodes), []
    layout = run.simulation.layout("scheduler")
    while not rollout.done:
        states.append(layout.read(rollout.observations, 1)[:, 0])
        rollout.play_step()
    rows, cost = torch.from_numpy(np.concatenate(states)), rollout.finish()["all", "cost"].mean()

    @torch.no_grad()
    def expected(stage: str) -> Floats:
        outputs = []
        for lineups in run.lineups:
            player = lineups[stage].players["scheduler"]
            assert isinstance(player, NetworkPlayer) and isinstance(player.network, Lookahead)
            outputs.append(-player.network.unit * player.network.value(rows).mean().item())
        return np.array(outputs)

    panels, errors = [], {}
    for discount in DISCOUNTS:
        output = np.stack([expected(_critic(discount, length)) for length in LENGTHS], axis=1)
        true = cost / (1 - discount)
        lines = {"the critic": output, "the true cost": np.full(output.shape, true)}
        panels.append(curves(f"Discount {discount}", "stages learned from", LENGTHS, lines))
        errors[discount] = np.abs(100 * output / true - 100)
    note = "Its mean output on the states of the test episodes, under highest weight first."
    yield Plot("Figures 4 and 5: the critic", note, panels, "discounted cost", log=True)
    early, final = (
        {f"discount {discount}": over_seeds(error[:, at]) for discount, error in errors.items()}
        for at in (0, -1)
    )
    yield Claim(
        "The critic approaches the system's cost",
        "Figures 4 and 5: within 1,000 stages",
        f"A critic's error, {listed(final, 0, '%')}",
        f"After {LENGTHS[0]} stages, {listed(early, 0, '%')}",
        verdict(error.value < _CLOSE for error in final.values()),
        f"Near means within {_CLOSE}% of what highest weight first costs. The critic's inputs are "
        f"scaled, and it learns after its episode. Seeds: {len(run.lineups)}.",
    )
    slow, fast = (errors[discount].mean(axis=1) for discount in DISCOUNTS)
    lead = over_seeds(slow - fast)
    yield Claim(
        "A smaller discount converges faster",
        "Figures 4 and 5: 0.7 against 0.9",
        f"Its mean error is lower by {lead.show(0, ' points')}",
        f"The mean error at 0.9: {over_seeds(slow).show(0, '%')}",
        positive([lead]),
        f"The error is averaged over {len(LENGTHS)} lengths of training.",
    )
    timid = np.abs(100 * expected("slow") * (1 - DISCOUNTS[0]) / cost - 100)
    yield Claim(
        "Too low a learning rate fails",
        "Section V-B; not tested there",
        f"Error at {_SLOW}: {over_seeds(timid).show(0, '%')}",
        f"At the paper's rate: {final[f'discount {DISCOUNTS[0]}'].show(0, '%')}",
        positive([over_seeds(timid - errors[DISCOUNTS[0]][:, -1])]),
        "It says the same of too high a rate. We don't run that, since a diverging stage stops.",
    )


def _delays(run: Trained) -> Iterator[Exhibit]:
    played: dict[str, dict[str, dict[str, Metrics]]] = {kind: {} for kind in LOADS}
    for kind, loads in LOADS.items():
        for place, load in enumerate(loads):
            stage = f"{kind}_{place}"
            simulation = run.setting(run.stages[stage].env)
            played[kind][f"{load['rate' if kind == 'SGU' else 'primary_rate']}"] = {
                name: run.play(run.matches(stage, simulation=simulation, scripts=scripts))
                for name, scripts in RULES.items()
            }

    def panel(title: str, kind: str, role: str, metric: str) -> Sheet:
        rows = {
            rate: {name: estimate(metrics[role, metric]) for name, metrics in row.items()}
            for rate, row in played[kind].items()
        }
        return Sheet(title, f"{kind} arrival rate", rows, digits=3)

    def saved(rule: str, kind: str, roles: tuple[str, ...], metric: str) -> dict[str, Estimate]:
        return {
            f"{role.replace('sgu_', 'SGU ')} at {rate}": difference(
                row["no priority"][role, metric], row[rule][role, metric]
            )
            for rate, row in played[kind].items()
            for role in roles
        }

    note = "Stages in which the SGU waited, per packet that it sent."
    for metric, roles, start, what in (
        ("delay", ("sgu_1",), 6, "SGU 1's delay"),
        ("emergency_delay", ("sgu_1", "sgu_8"), 8, "the emergency delay of SGUs 1 and 8"),
    ):
        panels = [
            panel(r.replace("sgu_", "SGU "), kind, r, metric) for kind in LOADS for r in roles
        ]
        words = metric.replace("_", " ")
        yield Plot(f"Figures {start} and {start + 1}: {words}", note, panels, f"{words}, stages")
        for number, kind in enumerate(LOADS, start):
            gains = saved("HDP", kind, roles, metric)
            yield Claim(
                f"Priority lowers {what} at every {kind} rate",
                f"Figure {number}",
                f"Stages saved, {span(gains, 3)}",
                f"Without learning, {span(saved('highest weight first', kind, roles, metric), 3)}",
                positive(gains.values()),
                "The weights and rates are ours. HDP trains at each load, and is then frozen. "
                "A class has one weight, and no priority means service at random."
                if number == 6
                else "As for figure 6.",
            )

    heavy = {kind: [*rates.values()][-1] for kind, rates in played.items()}
    rises = {}
    for kind, rates in played.items():
        light, key = next(iter(rates.values())), ("sgu_1", "delay")
        rises[kind] = {rule: difference(heavy[kind][rule][key], light[rule][key]) for rule in RULES}
    ends = "The lowest rate is compared with the highest."
    yield Claim(
        "SGU 1's delay stays low under heavy SGU traffic",
        "Figure 6",
        f"{rises['SGU']['HDP'].show(3)} stages more",
        f"Without priority: {rises['SGU']['no priority'].show(3)}",
        verdict([rises["SGU"]["HDP"].value < rises["SGU"]["no priority"].value / 2]),
        f"{ends} It must rise by under half as much as without priority.",
    )
    yield Claim(
        "Heavy PU traffic delays even SGU 1",
        "Figure 7",
        f"{rises['PU']['HDP'].show(3)} stages more",
        f"Without priority: {rises['PU']['no priority'].show(3)}",
        positive([rises["PU"]["HDP"]]),
        ends,
    )
    urgent = {
        rule: {f"SGU {n}": estimate(metrics[f"sgu_{n}", "emergency_delay"]) for n in range(1, 9)}
        for rule, metrics in heavy["SGU"].items()
    }
    own, free = (
        [figure.value for figure in urgent[rule].values()] for rule in ("HDP", "no priority")
    )
    yield Claim(
        "Emergency delay is similarly low for all SGUs",
        "Section V-C",
        span(urgent["HDP"], 3),
        f"Without priority, {span(urgent['no priority'], 3)}",
        verdict([max(own) < min(free) / 2, max(own) < 2 * min(own)]),
        "At the highest SGU rate. Low means under half of the least delay without priority, and "
        "similar within a factor of two.",
    )

    def cheaper(rule: str) -> dict[str, Estimate]:
        costs = {
            f"{kind} rate {rate}": [row[name]["all", "cost"].total for name in (rule, "HDP")]
            for kind, rates in played.items()
            for rate, row in rates.items()
        }
        return {load: percent(ruled - learned, ruled) for load, (ruled, learned) in costs.items()}

    plain, index = cheaper("highest weight first"), cheaper("index rule")
    beaten = any(saving.high < 0 for saving in (*plain.values(), *index.values()))
    yield Claim(
        "HDP finds the optimal schedule",
        "Section IV; it is never compared with plain priority",
        f"Cost saved against highest weight first, {span(plain, unit='%')}",
        f"Against weight ÷ √packets, {span(index, unit='%')}",
        NOT_REPRODUCED if beaten else NOT_COMPARABLE,
        "A rule that costs less refutes it. The optimum itself can't be computed at this size.",
    )
    for kind in LOADS:
        title = f"Beyond the paper: the stages that a packet waits, by {kind} rate"
        yield panel(title, kind, "all", "packet_delay")
