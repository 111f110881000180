"""What each party in the meter fleet sees."""

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.features import Field
from marl_grid.core.knowledge import OPERATOR
from marl_grid.envs.meters import record
from marl_grid.envs.meters.days import STATISTICS
from marl_grid.envs.meters.dynamics import Fleet

EVADER = ("attacker.use", "attacker.record", "attacker.standing", "attacker.past")
_VERDICTS = "day", "missing", "history", "suspicion", "feeder", "acts"
KNOWN_BY = {
    **{f"detector.{name}": ("detector", OPERATOR) for name in _VERDICTS},
    **dict.fromkeys(("feeder.supplied", "feeder.reported"), ("detector", OPERATOR)),
    **dict.fromkeys(record.NAMES, ("detector", OPERATOR)),
    **dict.fromkeys(("attacker.day", "attacker.beta_day"), ("attacker",)),
}
LARGEST = 1e9  # readings have no natural bound
_FLOOR = 0.01  # of the usual reading, added before taking logarithms


def fields(meters: Fleet) -> dict[str, Field]:
    usual, history = meters.homes.usual, meters.settings.history
    day = Field(0, LARGEST, scale=usual, shape=(meters.intervals,), exposed=True)
    found = {
        "detector.day": day,
        "detector.missing": Field(0, 1),
        "meter.kwh": Field(0, LARGEST, scale=usual * meters.intervals),
        "attacker.day": day,
        "attacker.beta_day": day,
        "attacker.use": Field(-30, 30, shape=(STATISTICS,)),
        "attacker.record": Field(-60, 60, shape=(4,)),
        "attacker.standing": Field(0, 1, centre=0.5, scale=0.5, shape=(4,)),
        "attacker.past": Field(0, 1, scale=0.5, shape=(3,)),
    }
    if history:
        found["detector.history"] = Field(
            0, LARGEST, scale=usual, shape=(history, STATISTICS), exposed=True
        )
    return found


def observe(meters: Fleet, state: Arrays) -> Arrays:
    history, episodes = meters.settings.history, len(state["budget"])
    day, judging = divmod(int(state["turn"][0]), 2)
    over = day >= meters.settings.days
    # Until the next reports come in, the detector has the last day that it judged.
    shown = max(day - (not judging), 0)
    seen: Arrays = {
        "detector.day": state["reported"],
        "detector.missing": state["missing"],
        "detector.suspicion": np.zeros(state["missing"].shape),
        "detector.feeder": np.broadcast_to(
            state.get("mapped", meters.feeder), state["missing"].shape
        ),
        "feeder.supplied": state["supplied"][:, :, shown : shown + history + 1],
        "feeder.reported": state["feeder_reported"],
        "meter.kwh": state["use"],
    }
    if history:
        past = state["history"][:, :, shown : shown + history]
        seen["detector.history"] = past.copy() if judging else past  # faster to read in one piece
    if judging and meters.record:
        seen |= meters.record.arrived(state, day)
    for role, spec in meters.roles.items():
        acts = bool(judging) == (role == "detector") and not over
        seen[f"{role}.acts"] = np.full((episodes, spec.count), acts)
    return seen | {name: state[name] for name in state if name.startswith("attacker.")}


def morning(meters: Fleet, state: Arrays, day: int) -> Arrays:
    """What homes know when a day begins, that day's true use included."""
    homes, history, seats = meters.homes, meters.settings.history, meters.attackers
    use = {"use": homes.total[state["first"][:, meters.others] + history + day]}
    if not len(seats):
        return use

    def level(kwh: np.ndarray) -> np.ndarray:
        return np.log(kwh / homes.usual + _FLOOR)

    rows = state["first"][:, seats] + history + day
    kwh, today = homes.kwh.take(rows, axis=0), homes.statistics.take(rows, axis=0)
    record = np.zeros((*rows.shape, 4))
    if history:
        true = homes.statistics.take(rows[..., None] - np.arange(1, history + 1), axis=0)[..., 0]
        reported = state["history"][..., 0][:, seats, day : day + history]
        parts = true, reported, reported[..., -7:], reported[..., -1:]
        record = np.stack([level(part.mean(axis=2)) for part in parts], axis=2)
        record -= level(today[..., :1])
    caught = meters.reports.traced(state, "inspected", day - 1) if day else False
    standing = state["budget"][:, None], day / meters.settings.days, state["veteran"], caught
    return use | {
        "attacker.day": kwh,
        "attacker.beta_day": state["beta"][:, seats, None].astype(np.float32) * kwh,
        "attacker.use": level(today),
        "attacker.record": record,
        "attacker.standing": np.stack(np.broadcast_arrays(*standing), axis=2),
        "attacker.past": _past(meters, state, day),
    }


def _past(meters: Fleet, state: Arrays, day: int) -> Floats:
    """The shares of its use that a thief hid yesterday and so far, and of days with a visit."""
    past = np.zeros((len(state["budget"]), len(meters.attackers), 3))
    if day:
        hidden, used = (state[name][:, :day, meters.attackers] for name in ("hidden_kwh", "kwh"))
        past[..., 0] = hidden[:, -1] / np.maximum(used[:, -1], 1e-9)
        past[..., 1] = hidden.sum(axis=1) / np.maximum(used.sum(axis=1), 1e-9)
        past[..., 2] = meters.reports.traced(state, "inspected", slice(day)).mean(axis=1)
    return past.clip(0, 1)
