"""SGUs that share channels with primary users, under a scheduler for each neighbourhood."""

from functools import partial

from gymnasium.spaces import Box

from marl_grid.core.arrays import Arrays, Metrics
from marl_grid.core.presentation import Presentation
from marl_grid.core.simulation import Catalog, Data, Role, paths
from marl_grid.envs.spectrum import attacker, observations, threat
from marl_grid.envs.spectrum.dynamics import Radio
from marl_grid.envs.spectrum.figures import draw_timeline
from marl_grid.envs.spectrum.metrics import COLUMNS, radio_metrics
from marl_grid.envs.spectrum.settings import SpectrumSettings

RULES = "NoPriority", "RoundRobin", "FiveQueues", "HighestWeight", "LongestQueue", "Index"


class Spectrum(Radio):
    settings_class = SpectrumSettings
    catalog = Catalog(
        paths(
            f"{__package__}.scripts", *RULES, "Honest", "FalseClaim", "FalsePrimary", "Opportunist"
        )
        | paths(f"{__package__}.optimum", "Optimal"),
        paths(f"{__package__}.filters", "RateLimit", "Reputation", "Occupancy"),
        paths(f"{__package__}.scorer", "Scorer") | paths(f"{__package__}.hdp", hdp="HDPNetwork"),
    )
    known_by = observations.KNOWN_BY

    def __init__(self, settings: SpectrumSettings) -> None:
        super().__init__(settings)
        self.fields, priorities = observations.fields(settings), Box(-1, 1, (settings.sgus,))
        self.roles = {
            "scheduler": Role(
                settings.neighbourhoods, priorities, observations.SCHEDULER, script="highest_weight"
            )
        }
        if settings.attacker:
            self.roles["attacker"] = attacker.role(settings)
        self.threat = threat.threat(settings)
        self.data = Data("All traffic is synthetic.", self.overload())
        draw, drawn = partial(draw_timeline, settings), ("was_posed", "was_primary", "channel")
        self.presentation = Presentation(("all", "cost"), -1, COLUMNS, draw, drawn, drawn_steps=150)

    def observe(self, state: Arrays) -> Arrays:
        return observations.observe(self.settings, state)

    def metrics(self, state: Arrays) -> Metrics:
        return radio_metrics(self.settings, state)

    def truncated(self, state: Arrays, role: str) -> bool:
        return not (role == "attacker" and self.settings.reactive)  # no other reads the time
