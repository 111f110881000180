"""Entries ranked on the same seeds and episodes, as a table and in words."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from marl_grid.benchmarking.entries import Entry
from marl_grid.core.threat import Threat
from marl_grid.evaluation.contest import NONE
from marl_grid.evaluation.ranking import VERDICT_COLUMNS, by_sign, cost_counts
from marl_grid.evaluation.statistics import Estimate, mean, percent
from marl_grid.report.tables import Table


class Leaderboard:
    """As in a run's verdict, the entry that leaves most of what is at stake comes first."""

    def __init__(self, entries: Sequence[Entry], threat: Threat) -> None:
        self.entries = sorted(entries, key=lambda entry: -mean(entry.episodes("attacked")).value)
        self.threat, self.bare = threat, next(entry for entry in entries if entry.name == NONE)

    def damage(self, entry: Entry) -> Estimate:
        calm = entry.episodes("calm")
        return percent(calm - entry.episodes("attacked"), calm)

    def cost(self, entry: Entry) -> Estimate:
        usual = self.bare.episodes("utility")
        return percent(usual - entry.episodes("utility"), usual)

    def lead(self, entry: Entry, other: Entry) -> Estimate:
        """How much more it leaves under its worst attack, in points of the undefended stake."""
        more = entry.episodes("attacked") - other.episodes("attacked")
        return percent(more, self.bare.episodes("calm"))

    def verdict(self) -> pd.DataFrame:
        rows = [
            (rank, entry.name, _worst(entry), *self.damage(entry), self.cost(entry).value, True)
            for rank, entry in enumerate(self.entries, start=1)
        ]
        return pd.DataFrame(rows, columns=VERDICT_COLUMNS)

    def table(self) -> Table:
        rows = []
        for rank, entry in enumerate(self.entries, start=1):
            gap = self.lead(self.entries[0], entry)
            behind = "–" if rank == 1 else f"{gap.value:.1f}" if gap.low > 0 else "within noise"
            loss = mean(entry.episodes("attackers_loss")).show(2)
            cost = "–" if entry is self.bare else self.cost(entry).show()
            damage = self.damage(entry).show()
            rows.append([str(rank), entry.name, _worst(entry), damage, behind, cost, loss])
        header = ["Rank", "Defense", "Worst attack", "Damage %", "Behind best", "Cost %"]
        title = f"Defenses by their worst case: damage to {self.threat.stake.words}"
        return Table(title, [*header, "Attacker's loss"], rows)

    def summary(self, entry: Entry) -> list[str]:
        _, stake, verb, link = self.threat.stake
        rank = next(rank for rank, own in enumerate(self.entries, start=1) if own is entry)
        paid = stake if cost_counts(self.threat) else f"the {self.threat.victim}'s utility"
        lines = [
            f"Your defense ranks {rank} of {len(self.entries)}. Its worst attack, {_worst(entry)}, "
            f"{verb} {self.damage(entry).show(unit='%')} {link} {stake}.",
            f"When nobody attacks, it costs {self.cost(entry).show(unit='%')} of {paid}.",
        ]
        opening = "With its cost counted, it is" if cost_counts(self.threat) else "It is"
        best = next(own for own in self.entries if own is not entry)
        rivals = {"no defense": self.bare}
        rivals |= {} if best is self.bare else {f"the best of ours, {best.name}": best}
        for words, rival in rivals.items():
            lead = self.lead(entry, rival)
            verdict = by_sign(lead, "better than", "worse than", "within noise of")
            size = lead if lead.value >= 0 else Estimate(-lead.value, -lead.high, -lead.low)
            side = "ahead" if lead.value >= 0 else "behind"
            lines.append(f"{opening} {verdict} {words}: {size.show(unit=' points')} {side}.")
        if len(entry.seeds) == 1:
            lines.append(
                "This is one seed. Seeds often differ by more than these intervals, which leave "
                "that out, so confirm a small lead on all of them."
            )
        return lines


def attack_table(entry: Entry) -> Table:
    rows = [
        [
            row.name,
            row.kind,
            row.damage_percent.show(),
            row.attackers_loss.show(2),
        ]
        for row in sorted(entry.attacks, key=lambda row: -row.damage_percent.value)
    ]
    header = ["Attack", "Kind", "Damage %", "Attacker's loss"]
    return Table("Each attack on your defense", header, rows)


def _worst(entry: Entry) -> str:
    """For most seeds."""
    return Counter(seed.worst_attack for seed in entry.seeds).most_common(1)[0][0]
