"""The EV market: one double auction a slot, between buyers, sellers and an attacker."""

from functools import partial

from gymnasium.spaces import Discrete

from marl_grid.core.presentation import Presentation
from marl_grid.core.simulation import Catalog, Role, paths
from marl_grid.envs.market import observations
from marl_grid.envs.market.dynamics import Trading
from marl_grid.envs.market.figures import draw_episode
from marl_grid.envs.market.metrics import market_metrics
from marl_grid.envs.market.orders import ORDERS
from marl_grid.envs.market.settings import MarketSettings
from marl_grid.envs.market.threat import threat

_SCRIPTS = "Truthful", "ConstantLie", "ConstantOrder", "Shill", "Withhold", "Manipulator"


class Market(Trading):
    settings_class = MarketSettings
    catalog = Catalog(
        paths(f"{__package__}.scripts", *_SCRIPTS, zic="ZeroIntelligence"),
        paths(f"{__package__}.filters", "Plausibility", "RobustAggregate"),
    )
    known_by = observations.known_by()
    observe, metrics = observations.observe, market_metrics

    def __init__(self, settings: MarketSettings) -> None:
        super().__init__(settings)
        menus = {"price_and_volume": ORDERS}
        self.roles = {
            side: Role(
                count, Discrete(ORDERS.size), observations.reads(self, side), menus, "truthful"
            )
            for side, count in self.honest.items()
        }
        if self.adversary:
            leaves = self.processes[self.adversary.side].growth.once
            self.roles["attacker"] = self.adversary.role(leaves)
        self.fields = observations.fields(self)
        self.threat = threat(self)
        self.presentation = Presentation(
            ("all", "welfare"), draw_episode=partial(draw_episode, self)
        )
