"""A config turned into objects, so that every mistake shows before any training."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from marl_grid.core.draws import derive
from marl_grid.core.errors import InputError, located, suggest
from marl_grid.core.filter import Filter
from marl_grid.core.player import SCRIPTS
from marl_grid.core.settings import build
from marl_grid.core.simulation import Simulation
from marl_grid.defenses.guard import Guard
from marl_grid.envs import make_simulation
from marl_grid.evaluation.contest import Entrant
from marl_grid.experiment.arena import Arena, check_budgets
from marl_grid.experiment.config import Config, Learner, Stage
from marl_grid.experiment.league_steps import league_steps
from marl_grid.experiment.loading import CONFIG, load_config, merged
from marl_grid.experiment.step import Step
from marl_grid.experiment.trials import expand
from marl_grid.networks.architectures import make_architecture
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies import catalog
from marl_grid.policies.lineup import Lineup, Seat
from marl_grid.policies.storage import hosted, is_saved, load_lineup, load_stage
from marl_grid.training import ALGORITHMS
from marl_grid.training.fitting import tampers, try_filter
from marl_grid.training.methods import Method


class Plan(Arena):
    def __init__(self, config: Config, saved: Path | None = None) -> None:
        """`saved` holds this trial's finished stages, if it has begun."""
        super().__init__(config)
        self.saved = saved
        self.steps: dict[str, Step] = {}
        for stage in config.stages:
            where = f"stages.{stage.name}"
            if stage.run:
                self.steps[stage.name] = self._borrow(stage, where)
            elif stage.league:
                for step in league_steps(self, stage, f"{where}.league"):
                    self.steps[step.stage.name] = step
            else:
                self.steps[stage.name] = self.prepare(stage, where)
        for name in self.attacks:
            self.entrant(name, self.lineups)
        if all(step.lineup.substitute for step in self.steps.values()):
            raise InputError("stages: all are the attacker's substitutes, so nothing is defended")

    @property
    def lineups(self) -> dict[str, Lineup]:
        return {name: step.lineup for name, step in self.steps.items()}

    def _borrow(self, stage: Stage, where: str) -> Step:
        assert stage.run
        with located(f"{where}.run"):
            if self.saved and is_saved(self.saved / stage.name):
                lineup = load_lineup(self.saved / stage.name)  # the other run may be gone
            else:
                lineup = load_stage(stage.run, stage.run_stage or stage.name, self._twin(stage))
        if lineup.env["name"] in self.simulation.catalog.hosts:
            lineup.check_unseen(self.simulation, f"{where}.run")
            with located(f"{where}.run"):
                lineup = hosted(lineup, self.config.env, self.simulation.defenders)
            others = self._inherit(Stage(name=stage.name), where).players
            lineup = replace(lineup, players=others | lineup.players)
        lineup.check_fit(self.simulation, self.config.env["name"], f"{where}.run")
        lineup.check_unseen(self.simulation, f"{where}.run")
        # The keys of the stage that it was may stay, so that `run` works as an override.
        saved = [screen.name for screen in lineup.filters]
        asked = [spec.get("name") for spec in stage.filters]
        if saved[len(saved) - len(asked) :] != asked or not set(stage.learn) <= set(lineup.learned):
            raise InputError(
                f"{where}: a stage taken from a run fits and trains nothing. Put new filters and "
                f"learners in a further stage, with base: {stage.name}"
            )
        return Step(stage, lineup, lineup, self.simulation, self.budgets)

    def _twin(self, stage: Stage) -> int | None:
        """The trial to take a stage from."""
        assert stage.run
        if stage.run_trial is not None or not (stage.run / CONFIG).is_file():
            return stage.run_trial
        trials = expand(load_config(stage.run / CONFIG))
        twins = [t.number for t in trials if len(trials) == 1 or t.config.seed == self.config.seed]
        if len(twins) != 1:
            raise InputError(f"{stage.run} has {len(twins)} trials with this seed. Set run_trial.")
        return twins[0]

    def prepare(self, stage: Stage, where: str, opponent: Lineup | None = None) -> Step:
        simulation = self._simulation(stage, where)
        budgets = check_budgets(stage.budgets or self.budgets, simulation, f"{where}.budgets")
        before = opponent or self._inherit(stage, where)
        attacks = [self.attack(name, stage, where) for name in stage.attack]
        earlier = {name: lineup.players for name, lineup in self.lineups.items()}
        filters = []
        for place, spec in enumerate(stage.filters):
            key = f"{where}.filters.{place}"
            filters.append(screen := catalog.make_filter(spec, type(simulation), key))
            with located(key):
                screen.check(simulation, earlier)
                try_filter(screen, simulation)
        guard = self._guard(stage, simulation, filters, where)
        stage.filters = [screen.model_dump(mode="json") for screen in filters]
        method = None
        if stage.learn:
            method = build(
                stage.algorithm or {"name": "ppo"}, Method, ALGORITHMS, f"{where}.algorithm"
            )
            stage.algorithm = method.model_dump(mode="json")
        roles = [role for role in stage.learn if role not in guard]
        learners = {role: self._learner(stage, simulation, role, where) for role in roles}
        for role, player in (learners | guard).items():
            assert method
            with located(f"{where}.learn.{role}"):
                method.check(player)
        lineup = replace(
            before,
            players=before.players | learners,
            filters=before.filters + filters,
            learned=tuple(stage.learn),
            substitute=stage.substitute or before.substitute,
            record=simulation.data.facts | {"fitted_on": simulation.data.fitted_on},
            interim=False,
        )
        if any(screen.last for screen in lineup.filters[:-1]):
            raise InputError(f"{where}: smoothing must be the last filter, inherited ones included")
        if lineup.substitute and not isinstance(
            lineup.players.get(simulation.threat.victim), NetworkPlayer
        ):
            raise InputError(
                f"{where}: a substitute needs a network for '{simulation.threat.victim}'"
            )
        for name, entrant in zip(stage.attack, attacks, strict=True):
            if not (before if filters else lineup).exposed_to(simulation, entrant.attack):
                raise InputError(f"{where}.attack: '{name}' needs a victim with a network")
        step = Step(stage, lineup, before, simulation, budgets, filters, [*attacks], method)
        for screen in filters:
            if screen.needs_attack and not tampers(step.matches(before), budgets[-1]):
                raise InputError(
                    f"{where}: {screen.name} needs an attack that changes observations, and a "
                    "budget above 0"
                )
        return step

    def _guard(
        self, stage: Stage, simulation: Simulation, filters: list[Filter], where: str
    ) -> dict[str, NetworkPlayer]:
        """The player of the stage's last filter, if that is one that learns."""
        guards = [screen for screen in filters if isinstance(screen, Guard)]
        learner = None if "guard" in simulation.roles else stage.learn.get("guard")
        if not (guards or learner):
            return {}
        if not (learner and len(guards) == 1 and guards[0] is filters[-1]):
            raise InputError(f"{where}: learn.guard and a last filter named guard go together")
        if extra := learner.model_dump(exclude_defaults=True).keys() - {"discount", "network"}:
            raise InputError(f"{where}.learn.guard.{min(extra)}: a guard has no such setting")
        with located(f"{where}.learn.guard"):
            seed = derive(self.config.seed[0], stage.name, "guard")
            filters[-1] = guards[0].seated(simulation, learner.network, seed)
            return {"guard": filters[-1].player}

    def _simulation(self, stage: Stage, where: str) -> Simulation:
        if not stage.env:
            return self.simulation
        if "name" in stage.env:
            raise InputError(f"{where}.env.name: all stages are in the same environment")
        try:
            return make_simulation(merged(self.config.env, stage.env))
        except InputError as error:
            joint = "." if str(error).startswith("env") else ".env: "
            raise InputError(f"{where}{joint}{error}") from None

    def _inherit(self, stage: Stage, where: str) -> Lineup:
        simulation = self.simulation
        players: dict[str, Seat] = {
            role: catalog.default_script(simulation, role) for role in simulation.defenders
        }
        sources = []
        if stage.base:
            sources.append(self.earlier(stage.base, f"{where}.base"))
            players |= sources[0].without_attacker(simulation).players
        for role, spec in stage.players.items():
            key, name = f"{where}.players.{role}", spec.get("name")
            if role == simulation.threat.attacker:
                raise InputError(f"{key}: name the attacker under {where}.attack")
            if role not in players or role in stage.learn:
                problem = "is also under learn." if role in players else "unknown role."
                raise InputError(f"{key}: {problem} {suggest(role, players.keys() - stage.learn)}")
            known = [*self.steps, *SCRIPTS, *simulation.catalog.scripts]
            if isinstance(name, str) and name not in known and ":" not in name:
                raise InputError(
                    f"{key}: no earlier stage or script '{name}'. {suggest(name, known)}"
                )
            if isinstance(name, str) and name in self.steps and len(spec) == 1:
                sources.append(self.steps[name].lineup)
                players[role] = sources[-1].players[role]
            else:
                players[role] = catalog.script_for(spec, simulation, role, key)
        # A policy never plays without its filters, and a filter that two of them share runs once.
        filters = {id(screen): screen for source in sources for screen in source.filters}
        substitute = any(source.substitute for source in sources)
        return Lineup(self.config.env, players, list(filters.values()), substitute=substitute)

    def earlier(self, name: str, where: str) -> Lineup:
        if name not in self.steps:
            raise InputError(f"{where}: no earlier stage '{name}'. {suggest(name, self.steps)}")
        return self.steps[name].lineup

    def attack(self, name: str, stage: Stage, where: str) -> Entrant:
        attacker = self.simulation.threat.attacker
        trained = [name for name, lineup in self.lineups.items() if attacker in lineup.learned]
        if attacker in stage.learn:
            raise InputError(f"{where}.attack: can't be set while the attacker learns")
        if name not in [*self.attacks, *trained]:
            hint = suggest(name, [*self.attacks, *trained])
            raise InputError(f"{where}.attack: unknown attack '{name}'. {hint}")
        return self.entrant(name, self.lineups)

    def _learner(
        self, stage: Stage, simulation: Simulation, role: str, where: str
    ) -> NetworkPlayer:
        roles, learner, key = simulation.roles, stage.learn[role], f"{where}.learn.{role}"
        if role not in roles:
            raise InputError(f"{key}: this environment has no such role. {suggest(role, roles)}")
        if learner.false_alarms and not roles[role].graded:
            raise InputError(f"{key}.false_alarms: '{role}' gives no verdicts")
        if learner.start:
            player = self._continued(learner, simulation, role, f"{key}.start")
        else:
            if learner.menu is not None and learner.menu not in roles[role].menus:
                hint = suggest(learner.menu, roles[role].menus)
                raise InputError(f"{key}.menu: unknown menu '{learner.menu}'. {hint}")
            for name in set(learner.reads or ()) - set(readable := simulation.readable(role)):
                raise InputError(f"{key}.reads: can't read '{name}'. {suggest(name, readable)}")
            architecture = make_architecture(
                learner.network, simulation.catalog.networks, f"{key}.network"
            )
            seed = derive(self.config.seed[0], stage.name, role)
            with located(f"{key}.network"):
                player = NetworkPlayer.untrained(
                    simulation, role, architecture, learner.menu, seed, learner.reads
                )
        if not learner.start:
            learner.network = player.architecture.model_dump(mode="json")
        return player

    def _continued(
        self, learner: Learner, simulation: Simulation, role: str, where: str
    ) -> NetworkPlayer:
        """A copy of an earlier player. It gets that one's weights when its own stage begins."""
        source = self.earlier(str(learner.start), where)
        if not isinstance(player := source.players.get(role), NetworkPlayer):
            raise InputError(f"{where}: '{learner.start}' has no network for '{role}'")
        if learner.menu or learner.reads or learner.network != Learner().network:
            raise InputError(f"{where}: brings its own network, menu and reads. Leave those out.")
        source.check_fit(simulation, self.config.env["name"], where)
        player = deepcopy(player.sized_for(simulation))
        player.threshold = None if player.threshold is None else 0.0
        return player
