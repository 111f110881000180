"""The anomaly paper: DQN with fuzzy c-means against other classifiers, and its settings."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from marl_grid.core.arrays import Metrics
from marl_grid.core.chain import Match, Rollout
from marl_grid.core.filter import FilterChain
from marl_grid.evaluation.statistics import Estimate, estimate
from marl_grid.plan.config import Config, Stage
from marl_grid.reproduction.claims import (
    NOT_COMPARABLE,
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

FUZZY, PLAIN = "fuzzy_dqn", "plain_dqn"
RIVALS = "logistic", "svm", "cnn", "lstm", "tcn"
AUC, ACC = ("detector", "roc_auc"), ("detector", "accuracy")
# The paper's own choice comes first.
STUDIES: dict[str, tuple[float, ...]] = {
    "width": (128, 32, 64, 256),
    "dropout": (0.5, 0.1, 0.3, 0.7),
    "layers": (5, 1, 3, 7),
}
BATCH_SIZES = 32, 64, 128, 256
USERS = 1000, 3000, 10_000, 30_000


class Anomaly(Paper):
    citation = "Sensors 22(21):8543, 2022"
    preset = "meters-anomaly"
    varied = "budgets", "env.attackers", f"stages.{FUZZY}.learn.detector.network"
    shrink = 10
    quick = (
        "evaluation.episodes=10",
        *(f"stages.{name}.algorithm.updates=35" for name in (FUZZY, PLAIN)),
        *(f"stages.{name}.filters.0.updates=200" for name in RIVALS[2:]),
    )

    def runs(self, preset: Config) -> dict[str, Config]:
        (fuzzy,) = (stage for stage in preset.stages if stage.name == FUZZY)
        # Lengths are shares of the preset's 60 epochs. Batch sizes are compared early.
        variants = {_stage(s, v): (1 / 3, {s: v}) for s, values in STUDIES.items() for v in values}
        variants |= {f"batch_{size}": (1 / 10, {"batch": size}) for size in BATCH_SIZES}
        variants["longer"] = 5 / 3, {}
        stages = [_variant(fuzzy, name, *variant) for name, variant in variants.items()]
        return {
            "classifiers": preset,
            "studies": preset.model_copy(update={"stages": stages}, deep=True),
        }

    def examine(self, runs: Mapping[str, Trained]) -> Iterator[Exhibit]:
        classifiers, studies = runs["classifiers"], runs["studies"]
        played = {name: run.play(run.matches(name)) for run in runs.values() for name in run.stages}
        yield from _classifiers({name: played[name] for name in classifiers.stages})
        yield from _epochs(runs, played)
        yield from _batch_sizes(studies, played)
        yield from _settings(studies, played)
        yield from _times(classifiers)


def _stage(study: str, value: float) -> str:
    if value == STUDIES[study][0]:
        return "usual"
    return f"{study}_{value}".replace(".", "_")


def _variant(stage: Stage, name: str, length: float, change: Mapping[str, Any]) -> Stage:
    chosen: dict[str, Any] = {study: values[0] for study, values in STUDIES.items()} | dict(change)
    stage = stage.model_copy(update={"name": name}, deep=True)
    assert stage.algorithm and stage.steps
    stage.steps = math.ceil(stage.steps * length)
    rows = stage.algorithm["updates"] * stage.algorithm["minibatch"]  # an epoch
    size = chosen.get("batch", stage.algorithm["minibatch"])
    stage.algorithm |= {"minibatch": size, "updates": -(-rows // size)}
    hidden = [chosen["width"]] * chosen["layers"]
    stage.learn["detector"].network = {"hidden": hidden, "dropout": chosen["dropout"]}
    return stage


def _classifiers(played: Mapping[str, Metrics]) -> Iterator[Exhibit]:
    figures = {
        "ACC": ACC,
        "AUC": AUC,
        "PR-AUC": ("detector", "pr_auc"),
        "recall": ("detector", "recall"),
    }
    rows = {name: {f: estimate(m[key]) for f, key in figures.items()} for name, m in played.items()}
    yield Sheet("Table 3: the classifiers", "Classifier", rows, digits=3)
    own, majority = ({f: rows[name][f] for f in ("ACC", "AUC")} for name in (FUZZY, "majority"))
    yield Sheet("Table 2: the fuzzy DQN", "Classifier", {FUZZY: own, "majority": majority}, 3)
    yield Claim(
        "The fuzzy DQN's accuracy and AUC",
        "0.947 and 0.827 in table 2, but 0.882 and 0.879 in table 3",
        listed(own, 3),
        f"Always 'normal', {listed(majority, 3)}",
        NOT_COMPARABLE,
        "The paper's data can't be had. A sample is one day of a home, with β-theft injected at "
        "5.9%. Homes are split 6:2:2, and readings are scaled by the training mean.",
    )
    yield Claim(
        "It beats four earlier systems",
        "Table 2: their AUC is 0.690 to 0.746",
        "Not run",
        "No control",
        NOT_COMPARABLE,
        "They are other papers' systems, which we don't rebuild.",
    )

    def leads(rivals: tuple[str, ...]) -> dict[str, Estimate]:
        return {
            f"{figure} over {rival}": difference(played[FUZZY][key], played[rival][key])
            for figure, key in (("ACC", ACC), ("AUC", AUC))
            for rival in rivals
        }

    for rivals, words, stated, assumed in (
        (
            RIVALS[:2],
            "logistic regression and SVM",
            "Table 3: their ACC is 0.582 and 0.534, and their AUC 0.167 and 0.351, below chance",
            "Both read the raw day. The SVM has a radial kernel and 5,000 examples.",
        ),
        (
            RIVALS[2:],
            "CNN, LSTM and TCN",
            "Table 3: their ACC is 0.823, 0.693 and 0.825, and their AUC 0.860, 0.824 and 0.836",
            "Their layers are ours. The preset gives them as many updates as the DQN.",
        ),
    ):
        yield Claim(
            f"It beats {words}",
            stated,
            listed(leads(rivals), 3),
            f"Gradient boosting's AUC: {rows['boosting']['AUC'].show(3)}",
            positive(leads(rivals).values()),
            assumed,
        )
    yield Claim(
        "Fuzzy c-means improves the DQN",
        "Abstract; the paper has no ablation",
        listed(leads((PLAIN,)), 3),
        f"Without clustering, AUC {rows[PLAIN]['AUC'].show(3)}",
        positive(leads((PLAIN,)).values()),
        "Two clusters, fuzziness 2, and a discount of 0.1.",
    )
    yield Claim(
        "It needs less training data, and does better against unknown attacks",
        "Sections 4.4.1 and 4.4.2; the paper has no experiment on either",
        "Not run",
        "No control",
        NOT_COMPARABLE,
        "No sizes or attacks are given to compare at.",
    )


def _epoch(run: Trained, stage: str) -> int:
    """Its agent steps: a round of whole episodes."""
    episode = run.simulation.decisions("detector")
    return math.ceil((run.stages[stage].algorithm or {})["batch"] / episode) * episode


def _length(run: Trained, stage: str) -> int:
    return math.ceil((run.stages[stage].steps or 0) / _epoch(run, stage))


def _by_epoch(run: Trained, stages: Mapping[str, str]) -> Sheet:
    steps, lines = run.curves(stages, "validation/detector/roc_auc")
    return curves("The fuzzy DQN", "epoch", steps / _epoch(run, min(stages.values())), lines)


def _epochs(runs: Mapping[str, Trained], played: Mapping[str, Metrics]) -> Iterator[Exhibit]:
    studies, usual = runs["studies"], _length(runs["classifiers"], FUZZY)
    method = studies.stages["longer"].algorithm or {}
    epoch = f"An epoch is {method['updates']} updates of {method['minibatch']} samples."
    panel = _by_epoch(studies, {FUZZY: "longer"})
    yield Plot("Figure 2: epochs", f"{epoch} On a few validation episodes.", [panel], "AUC")
    leads = {
        f"{usual} over {_length(studies, name)}": difference(played[FUZZY][AUC], played[name][AUC])
        for name in ("usual", "longer")
    }
    yield Claim(
        "60 epochs are best, and more overfit",
        "Figure 2",
        f"AUC, {listed(leads, 3)}",
        "No difference: 0",
        positive(leads.values()),
        f"{epoch} Theft is drawn anew as training goes on.",
    )
    yield Claim(
        "Its learning curve compares well with four other models'",
        "Figure 2",
        "Only its own curve is drawn",
        "No control",
        NOT_COMPARABLE,
        "The text doesn't name the four, and gives none of their values.",
    )


def _batch_sizes(run: Trained, played: Mapping[str, Metrics]) -> Iterator[Exhibit]:
    stages = {f"batch of {size}": f"batch_{size}" for size in BATCH_SIZES}
    note = "Each size has its own few validation episodes, so compare slopes and not levels."
    yield Plot("Figure 3: batch size", note, [_by_epoch(run, stages)], "AUC")
    smallest, *others = (played[stage][AUC] for stage in stages.values())
    leads = {
        f"over {size}": difference(smallest, other)
        for size, other in zip(BATCH_SIZES[1:], others, strict=True)
    }
    yield Claim(
        "A batch of 32 learns in the fewest epochs",
        "Figure 3",
        f"Its lead in AUC, {listed(leads, 3)}",
        "No difference: 0",
        positive(leads.values()),
        f"Compared after {_length(run, 'batch_32')} epochs.",
    )


def _settings(run: Trained, played: Mapping[str, Metrics]) -> Iterator[Exhibit]:
    panels = [
        Sheet(
            study.capitalize(),
            study,
            {f"{v}": {FUZZY: estimate(played[_stage(study, v)][AUC])} for v in sorted(values)},
        )
        for study, values in STUDIES.items()
    ]
    note = f"On test episodes, after {_length(run, 'usual')} epochs."
    yield Plot("Figure 4: the settings", note, panels, "AUC")
    for study, (best, *others) in STUDIES.items():
        own = played["usual"][AUC]
        leads = {f"over {v}": difference(own, played[_stage(study, v)][AUC]) for v in others}
        yield Claim(
            f"The best {study.replace('layers', 'number of layers')} is {best}",
            "Figure 4",
            f"Its lead in AUC, {listed(leads, 3)}",
            "No difference: 0",
            positive(leads.values()),
            f"{note} The other values are ours.",
        )


def _times(run: Trained) -> Iterator[Exhibit]:
    rows = {
        f"{users}": {
            name: over_seeds(np.array([_milliseconds(run, m, users) for m in run.matches(name)]))
            for name in (FUZZY, *RIVALS)
        }
        for users in USERS
    }
    note = "To score one day of each user, on this machine. Other work on it distorts the times."
    yield Plot("Figure 5: detection time", note, [Sheet("One day", "users", rows)], "milliseconds")
    own, most = [row[FUZZY] for row in rows.values()], rows[f"{USERS[-1]}"]
    yield Claim(
        "Detection takes longer with more users",
        "Figure 5",
        listed({f"{USERS[n]:,} users": own[n] for n in (0, -1)}, unit=" ms"),
        "Any detector that reads every user does",
        verdict(less.value < more.value for less, more in pairwise(own)),
        "One day of each user is scored.",
    )
    yield Claim(
        "It detects fastest, at any number of users",
        "Figure 5",
        f"{most[FUZZY].show(unit=' ms')} for {USERS[-1]:,} users",
        span({name: most[name] for name in RIVALS}, unit=" ms"),
        verdict(min(row, key=lambda name: row[name].value) == FUZZY for row in rows.values()),
        "The rivals are table 3's, on the CPU. Times depend on the machine.",
    )


def _milliseconds(run: Trained, match: Match, users: int) -> float:
    rollout = Rollout(match, run.episodes.part(slice(1)))
    rollout.play_step()  # the meters report
    picks = np.arange(users) % run.simulation.roles["detector"].count
    seen = rollout.sent | {
        name: values[:, picks]
        for name, values in rollout.sent.items()
        if name.startswith("detector.")
    }
    times = []
    for _ in range(3):
        start = perf_counter()
        filtered, *_ = FilterChain(match.filters, run.simulation.knowledge).commit(
            seen, rollout.draws
        )
        match.players["detector"].act(filtered, rollout.draws)
        times.append(perf_counter() - start)
    return 1000 * min(times)
