"""The evasion paper's four experiments, with its three architectures."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

from marl_grid.core.arrays import Key, Metrics
from marl_grid.evaluation.statistics import Estimate
from marl_grid.experiment.config import Config
from marl_grid.reproduction.claims import (
    Claim,
    Plot,
    Sheet,
    curves,
    difference,
    in_percent,
    listed,
    over_seeds,
    positive,
    span,
    verdict,
)
from marl_grid.reproduction.paper import Exhibit, Paper
from marl_grid.reproduction.trained import Trained

NETWORKS = "ffnn", "cnn", "gru"
ATTACKS = {"ddqn": "DDQN", "fgsm": "FGSM"}
FIGURES: dict[str, Key] = {
    "ACC": ("detector", "accuracy"),
    "precision": ("detector", "precision"),
    "recall": ("detector", "recall"),
    "FA": ("detector", "false_alarms"),
    "HD": ("detector", "highest_difference"),
    "F1": ("detector", "f1"),
    "EVR": ("attacker", "evasion_rate"),
    "ASR": ("attacker", "success_rate"),
    "TR": ("attacker", "transfer_rate"),
    "ACC adv": ("detector", "accuracy_adv"),
    "ACC all": ("detector", "accuracy_all"),
    "kWh stolen": ("attacker", "stolen_share"),
}
_HARDENED = "ASR", "ACC", "ACC adv", "ACC all", "FA", "kWh stolen"
_CASES = "A case is written detector/substitute."


class Evasion(Paper):
    citation = "El-Toukhy, Mahmoud, Bondok, Fouda and Alsabaan, IEEE Access, 2023"
    preset = "meters-published"
    varied = "budgets", "env.attackers", "env.thieves"
    shrink = 20
    quick = ("evaluation.episodes=20",)

    def runs(self, preset: Config) -> dict[str, Config]:
        return {"experiments": preset}

    def examine(self, runs: Mapping[str, Trained]) -> Iterator[Exhibit]:
        (run,) = runs.values()
        yield from _detectors(run)
        yield from _attacks(run)
        yield from _hardening(run)
        yield from _other_attack(run)


def _cases(run: Trained, hardened_on: str, attack: str) -> dict[str, Metrics]:
    """Each detector against the attack, made on each substitute."""
    return {
        f"{detector}/{substitute}": run.play(
            run.matches(detector + hardened_on, f"{attack}_{substitute}"), 1.0
        )
        for detector, substitute in product(NETWORKS, repeat=2)
    }


def _sheet(title: str, cases: Mapping[str, Metrics], figures: tuple[str, ...]) -> Sheet:
    rows = {
        name: {figure: in_percent(metrics[FIGURES[figure]]) for figure in figures}
        for name, metrics in cases.items()
    }
    return Sheet(f"{title}, %", "Detector/substitute" if "/" in min(cases) else "Detector", rows)


def _spans(sheet: Sheet, *figures: str) -> str:
    return ". ".join(f"{name}, {span(sheet.column(name), unit='%')}" for name in figures)


def _all_within(sheet: Sheet, figure: str, low: float = 0, high: float = 100) -> bool:
    return all(low <= case.value <= high for case in sheet.column(figure).values())


def _detectors(run: Trained) -> Iterator[Exhibit]:
    plain = run.setting({"attackers": 0, "meters": 2 * run.simulation.settings.thieves})
    played = {name: run.play(run.matches(name, simulation=plain)) for name in NETWORKS}
    table = _sheet(
        "Table 4: the detectors", played, ("ACC", "precision", "recall", "FA", "HD", "F1")
    )
    yield table
    yield Claim(
        "DDQN detects theft from one day",
        "Table 4; the text implies ACC of about 88 to 92%",
        f"ACC, {listed(table.column('ACC'), unit='%')}",
        "One answer for all: 50%",
        verdict([_all_within(table, "ACC", low=88)]),
        "Other homes than the paper's Irish ones, split by household. The layers, batch sizes "
        "and learning rates are ours.",
    )
    accuracy = {name: metrics[FIGURES["ACC"]] for name, metrics in played.items()}
    leads = {
        f"{first} over {second}": difference(accuracy[first], accuracy[second], 100)
        for first, second in (("cnn", "gru"), ("gru", "ffnn"))
    }
    yield Claim(
        "CNN is best, and FFNN worst",
        "Table 4",
        f"Points of ACC, {listed(leads)}",
        "No difference: 0",
        positive(leads.values()),
        "All three get the same number of updates.",
    )


def _attacks(run: Trained) -> Iterator[Exhibit]:
    learning = {name: run.curve(f"ddqn_{name}", "attacker/utility") for name in NETWORKS}
    rates = {f"{name} substitute": 100 * values for name, (_, values) in learning.items()}
    note = "The share of its samples that pass its substitute, with exploration."
    panel = curves("The DDQN attacker", "thousand samples", learning["cnn"][0] / 1000, rates)
    yield Plot("Figure 5: the attacker's training", note, [panel], "passed, %")
    gains = {name: over_seeds(values[:, -1] - values[:, 0]) for name, values in rates.items()}
    yield Claim(
        "The DDQN attacker improves with training",
        "Figure 5",
        f"Points gained, {span(gains)}",
        f"Its first round, {span({n: over_seeds(v[:, 0]) for n, v in rates.items()}, unit='%')}",
        positive(gains.values()),
        "It multiplies β-theft by 1, 1.5, 2, 2.5, 3, 4, 5, 7 or 10. The paper gives no set.",
    )

    figures = "EVR", "ASR", "TR", "ACC adv", "kWh stolen"
    played = {attack: _cases(run, "", attack) for attack in ATTACKS}
    tables = {a: _sheet(f"Table 5: {ATTACKS[a]}", cases, figures) for a, cases in played.items()}
    yield from tables.values()
    controls = {}
    for name in ("nearly_honest", "noise", "beta"):
        cases = {}
        for detector, substitute in product(NETWORKS, repeat=2):
            models = run.matches(detector, f"fgsm_{substitute}")
            matches = [
                replace(match, substitute=other.substitute)
                for match, other in zip(run.matches(detector, name), models, strict=True)
            ]
            cases[f"{detector}/{substitute}"] = run.play(matches, 1.0)
        yield (sheet := _sheet(f"Control for table 5: {name}", cases, figures))
        controls[name] = sheet
    yield Claim(
        "DDQN samples evade the detector",
        "ASR 92.9 to 99.96%, EVR 97.9 to 99.98%, ACC 41.2 to 46.6%",
        _spans(tables["ddqn"], "ASR", "EVR", "ACC adv", "kWh stolen"),
        f"Reporting 99% of the truth: {_spans(controls['nearly_honest'], 'ASR')}",
        verdict([_all_within(tables["ddqn"], "ASR", low=92.9)]),
        f"{_CASES} Its ACC is our ACC adv. The paper never measures what is stolen: a negative "
        "share means that the thief pays more than it should.",
    )
    yield Claim(
        "FGSM samples evade the detector",
        "ASR 48.5 to 95.5%, EVR 72.9 to 94.2%, ACC 44.9 to 65.6%",
        _spans(tables["fgsm"], "ASR", "EVR", "ACC adv", "kWh stolen"),
        f"Noise as large: {_spans(controls['noise'], 'ASR')}",
        verdict([_all_within(tables["fgsm"], "ASR", low=48.5)]),
        f"A reading moves by {run.simulation.settings.attacker.epsilon:g} kWh. The paper tunes "
        "this size and doesn't give it.",
    )
    leads = {
        case: difference(ddqn[FIGURES["ASR"]], played["fgsm"][case][FIGURES["ASR"]], 100)
        for case, ddqn in played["ddqn"].items()
    }
    yield Claim(
        "DDQN evades more often than FGSM",
        "Table 5",
        f"Points of ASR, {span(leads)}",
        f"Plain β-theft: {_spans(controls['beta'], 'ASR')}",
        positive(leads.values()),
        "This rests on our size for FGSM.",
    )


def _hardening(run: Trained) -> Iterator[Exhibit]:
    published = {
        "ddqn": (
            9.2,
            "ASR 1.8 to 9.2%, ACC 85.1 to 93.3%, ACC adv 92.3 to 97%, ACC all 88.9 to 95.2%",
        ),
        "fgsm": (
            14.4,
            "ASR 0.67 to 14.4%, ACC 84.0 to 92.8%, ACC adv 80.0 to 96.5%, ACC all 82.0 to 93.6%",
        ),
    }
    for attack, (most, stated) in published.items():
        title = f"Table 6: hardened on {ATTACKS[attack]}, under {ATTACKS[attack]}"
        yield (table := _sheet(title, _cases(run, f"_on_{attack}", attack), _HARDENED))
        yield _holds(f"Adversarial training stops {ATTACKS[attack]} samples", stated, table, most)


def _holds(claim: str, stated: str, table: Sheet, most: float) -> Claim:
    return Claim(
        claim,
        stated,
        _spans(table, "ASR", "ACC"),
        f"Flagging everybody gives ASR 0 and ACC 50%. Our {_spans(table, 'FA')}",
        verdict([_all_within(table, "ASR", high=most) and _all_within(table, "ACC", low=84)]),
        f"It needs ASR up to {most:g}% and ACC from 84% in every case. The attacker isn't new.",
    )


def _other_attack(run: Trained) -> Iterator[Exhibit]:
    published = {
        "fgsm": (7, "ddqn", (62.0, 91.6), (0.6, 10.7), "ACC 84.8 to 93.9%"),
        "ddqn": (8, "fgsm", (97.5, 97.8), (2.2, 3.8), "ACC 86.0 to 93.0%"),
    }
    for attack, (number, known, passes, stopped, accuracy) in published.items():
        name, other = ATTACKS[attack], ATTACKS[known]
        one, both = (
            _sheet(
                f"Table {number}: hardened on {words}, under {name}",
                _cases(run, f"_on_{on}", attack),
                _HARDENED,
            )
            for on, words in ((known, other), ("both", "both"))
        )
        yield from (one, both)
        yield Claim(
            f"Hardening on {other} leaves a detector open to {name}",
            "ASR {:g} to {:g}%".format(*passes),
            _spans(one, "ASR"),
            f"Hardened on both: {_spans(both, 'ASR')}",
            verdict([_all_within(one, "ASR", low=passes[0])]),
            "A detector is hardened on the samples of all three substitutes.",
        )
        stated = "ASR {:g} to {:g}%, ".format(*stopped) + accuracy
        yield _holds(f"Hardening on both stops {name} samples", stated, both, stopped[1])

    adapted = {n: run.play(run.matches(f"{n}_on_both", f"thief_vs_{n}"), 1.0) for n in NETWORKS}
    title = "Beyond the paper: hardened on both, under a thief that adapts to it"
    yield (table := _sheet(title, adapted, ("ASR", "kWh stolen")))
    plain: dict[str, Estimate] = {
        n: in_percent(run.play(run.matches(f"{n}_on_both", "beta"), 1.0)[FIGURES["kWh stolen"]])
        for n in NETWORKS
    }
    yield Claim(
        "The hardened detector is robust against future attacks",
        "Section V-B; not tested there",
        _spans(table, "ASR", "kWh stolen"),
        f"kWh stolen by plain β-theft, {span(plain, unit='%')}",
        verdict([_all_within(table, "ASR", high=14.4)]),
        "A new thief trains against the hardened detector, may report any shape, and is paid for "
        "what it steals. Robust means the paper's worst ASR after hardening, 14.4%.",
    )
