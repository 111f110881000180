"""The evasion paper's four experiments, with its three architectures."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

from marl_grid.core.arrays import Key, Metrics
from marl_grid.evaluation.statistics import Estimate
from marl_grid.plan.config import Config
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
Bare = Mapping[str, Mapping[str, Metrics]]  # attack -> case, before any hardening
_CASES = "A case is written detector/substitute."


class Evasion(Paper):
    citation = "El-Toukhy, Mahmoud, Bondok, Fouda and Alsabaan, IEEE Access, 2023"
    preset = "meters-published"
    varied = "budgets", "env.attackers", "env.thieves"
    shrink = 20
    quick = "evaluation.episodes=20", *(f"stages.ddqn_{n}.algorithm.batch=1000" for n in NETWORKS)

    def runs(self, preset: Config) -> dict[str, Config]:
        return {"experiments": preset}

    def examine(self, runs: Mapping[str, Trained]) -> Iterator[Exhibit]:
        (run,) = runs.values()
        yield from _detectors(run)
        yield from _training(run)
        bare = {attack: _cases(run, "", attack) for attack in ATTACKS}
        yield from _attacks(run, bare)
        yield from _hardening(run, bare)
        yield from _other_attack(run, bare)
        yield from _adapted(run)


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


def _training(run: Trained) -> Iterator[Exhibit]:
    steps, shares = run.curves(
        {f"{n} substitute": f"ddqn_{n}" for n in NETWORKS}, "attacker/utility"
    )
    rates = {name: 100 * share for name, share in shares.items()}
    note = "The share of its samples that pass its substitute, with exploration."
    panel = curves("The DDQN attacker", "thousand samples", steps / 1000, rates)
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


def _attacks(run: Trained, played: Bare) -> Iterator[Exhibit]:
    figures = "EVR", "ASR", "TR", "ACC", "ACC adv", "kWh stolen"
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
        verdict([_all_within(tables["fgsm"], "ASR", low=48.4)]),
        f"A reading moves by {run.simulation.settings.attacker.epsilon:g} kWh. The paper tunes "
        "this size and doesn't give it.",
    )
    for attack, stated, least in (("ddqn", "41.6 to 46.8", 41.6), ("fgsm", "26.8 to 42.8", 26.7)):
        falls = _leads(played[attack], played[attack], "ACC", "ACC adv")
        yield Claim(
            f"{ATTACKS[attack]} samples lower accuracy as far as stated",
            f"By {stated} points",
            f"Points, {span(falls)}",
            "A detector that passes every evasion sample falls to 50% or below",
            verdict(fall.value >= least for fall in falls.values()),
            "From ACC to ACC adv.",
        )
    leads = {
        "EVR": _leads(played["ddqn"], played["fgsm"], "EVR"),
        "ASR": _leads(played["ddqn"], played["fgsm"], "ASR"),
        "fall in ACC": _leads(played["fgsm"], played["ddqn"], "ACC adv"),
    }
    yield Claim(
        "DDQN is the stronger attack",
        "Table 5: by EVR, ASR and ACC",
        ". ".join(f"Points of {name}, {span(cases)}" for name, cases in leads.items()),
        f"Plain β-theft: {_spans(controls['beta'], 'ASR')}",
        positive(lead for cases in leads.values() for lead in cases.values()),
        "This rests on our size for FGSM.",
    )


def _leads(
    first: Mapping[str, Metrics], second: Mapping[str, Metrics], figure: str, over: str = ""
) -> dict[str, Estimate]:
    """Points by which a figure in each first case exceeds that, or `over`, in the second."""
    own, other = FIGURES[figure], FIGURES[over or figure]
    return {case: difference(first[case][own], second[case][other], 100) for case in first}


def _hardening(run: Trained, bare: Bare) -> Iterator[Exhibit]:
    published = {
        "ddqn": (
            9.2,
            "ASR 1.8 to 9.2%, ACC 85.1 to 93.3%, ACC adv 92.3 to 97%, ACC all 88.9 to 95.2%",
            83.7,
            "ASR falls by 83.7 to 98.2 points, and ACC rises by 39.8 to 46.8",
        ),
        "fgsm": (
            14.4,
            "ASR 0.67 to 14.4%, ACC 84.0 to 92.8%, ACC adv 80.0 to 96.5%, ACC all 82.0 to 93.6%",
            46.3,
            "ASR falls by 46.3 to 76.5 points, and ACC rises by 25.1 to 42.3",
        ),
    }
    for attack, (most, levels, least, changes) in published.items():
        name, cases = ATTACKS[attack], _cases(run, f"_on_{attack}", attack)
        yield (table := _sheet(f"Table 6: hardened on {name}, under {name}", cases, _HARDENED))
        yield _holds(f"Adversarial training stops {name} samples", levels, table, most)
        falls, rises = _leads(bare[attack], cases, "ASR"), _leads(cases, bare[attack], "ACC adv")
        yield Claim(
            f"Adversarial training cuts {name}'s success as far as stated",
            changes,
            f"Fall in ASR, {span(falls)}. Rise in ACC adv, {span(rises)}",
            "Without hardening: 0",
            verdict(fall.value >= least for fall in falls.values()),
            "Judged by the fall in ASR.",
        )


def _holds(claim: str, stated: str, table: Sheet, most: float) -> Claim:
    return Claim(
        claim,
        stated,
        _spans(table, "ASR", "ACC", "ACC adv", "ACC all"),
        f"Flagging everybody gives ASR 0 and ACC 50%. Our {_spans(table, 'FA')}",
        verdict([_all_within(table, "ASR", high=most) and _all_within(table, "ACC", low=84)]),
        f"It needs ASR up to {most:g}% and ACC from 84% in every case. The attacker isn't new.",
    )


def _other_attack(run: Trained, bare: Bare) -> Iterator[Exhibit]:
    published = {
        "fgsm": (
            "ddqn",
            "ASR 62.0 to 91.6%",
            10.8,
            "ASR 0.6 to 10.7%, ACC 84.8 to 93.9%, ACC adv 84.8 to 96.3%, ACC all 84.8 to 95.2%",
        ),
        "ddqn": (
            "fgsm",
            "ASR 97.5 to 97.8%",
            3.9,
            "ASR 2.2 to 3.8%, ACC 86.0 to 93.0%, ACC adv 93.9 to 95.5%, ACC all 90.2 to 94.3%",
        ),
    }
    for number, (attack, (known, passes, most, levels)) in enumerate(published.items(), start=7):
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
        before = _sheet("", bare[attack], ("ASR",))
        yield Claim(
            f"Hardening on {other} leaves a detector open to {name}",
            passes,
            _spans(one, "ASR"),
            f"Without hardening: {_spans(before, 'ASR')}",
            verdict(
                after.value >= before.rows[case]["ASR"].value / 2
                for case, after in one.column("ASR").items()
            ),
            "Open means that half of the ASR remains. Hardening uses all three substitutes.",
        )
        yield _holds(f"Hardening on both stops {name} samples", levels, both, most)


def _adapted(run: Trained) -> Iterator[Exhibit]:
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
        verdict([_all_within(table, "kWh stolen", high=14.4)]),
        "A new thief trains against the detector that is hardened on both, may report any shape, "
        "and is paid for what it steals. Robust means that it gets at most 14.4% of its energy, "
        "which is the paper's worst ASR after hardening.",
    )
