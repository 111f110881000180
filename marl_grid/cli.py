"""The `marl-grid` command. Imports wait until a command runs, so that --help is quick."""

import atexit
import gc
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from marl_grid.core.errors import InputError, TrainingError
from marl_grid.core.imports import trusting
from marl_grid.reproduction import PAPERS

app = typer.Typer(
    help="Attack and defend learning agents in a smart grid.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigName = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file, or a preset.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as seed=3 env.buyers=20.")
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A new or empty folder for the output.")
]
Address = Annotated[
    str | None,
    typer.Option(metavar="ADDR", help="A Ray cluster: HOST:PORT or auto. By default, RAY_ADDRESS."),
]
Trust = Annotated[
    bool, typer.Option("--trust", help="Let saved runs import the code that they name.")
]
Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE... [KEY=VALUE]...", help="Meter files, then options such as dates=day-first."
    ),
]


def _paths_and_settings(words: list[str]) -> tuple[list[str], list[str]]:
    paths = [word for word in words if "=" not in word or Path(word).exists()]
    return paths, [word for word in words if word not in paths]


def _options(settings: list[str], where: str = "") -> dict[str, Any]:
    """A reader's options, checked before they become keyword arguments."""
    from marl_grid.core.settings import parse
    from marl_grid.data.options import ReadOptions

    given = dict(word.split("=", 1) for word in settings)
    return parse(ReadOptions, given, where).model_dump(exclude_unset=True)


@contextmanager
def _one_message() -> Iterator[None]:
    try:
        yield
    except (InputError, TrainingError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        raise typer.Exit(128 + getattr(stop, "number", 2)) from None


@app.callback()
def _leave_quickly() -> None:
    # On its way out, Python would search torch's and Ray's objects for garbage for a second.
    atexit.register(gc.freeze)


@app.command()
def run(
    config: ConfigName,
    overrides: Overrides = None,
    out: Out = None,
    address: Address = None,
    trust: Trust = False,
) -> None:
    """Train, evaluate and write the report."""
    from marl_grid.runs import commands

    with _one_message():
        commands.run(config, overrides or [], out=out, address=address, trust=trust)


@app.command()
def train(
    config: ConfigName,
    overrides: Overrides = None,
    out: Out = None,
    address: Address = None,
    trust: Trust = False,
) -> None:
    """Train only."""
    from marl_grid.runs import commands

    with _one_message():
        commands.train(config, overrides or [], out=out, address=address, trust=trust)


@app.command()
def resume(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")],
    overrides: Overrides = None,
    address: Address = None,
    trust: Trust = False,
) -> None:
    """Finish a run, a benchmark or a reproduction, or train a run longer."""
    from marl_grid import benchmarking
    from marl_grid.benchmarking.commands import go_on as go_on_benchmark
    from marl_grid.reproduction.commands import go_on
    from marl_grid.reproduction.request import REQUEST
    from marl_grid.runs import commands

    with _one_message():
        begun: dict[str, Callable[..., object]] = {
            REQUEST: go_on,
            benchmarking.REQUEST: go_on_benchmark,
        }
        finish = next((begun[file] for file in begun if (run / file).exists()), commands.resume)
        finish(run, overrides or [], address=address, trust=trust)


@app.command()
def benchmark(
    task: Annotated[
        str,
        typer.Argument(
            metavar="TASK", help="market, meters, spectrum or grid; or a result.json to check."
        ),
    ],
    overrides: Overrides = None,
    filters: Annotated[
        list[str] | None,
        typer.Option("--filter", metavar="NAME", help="One of ours, or MODULE:CLASS. Repeatable."),
    ] = None,
    policies: Annotated[
        list[str] | None,
        typer.Option("--policy", metavar="ROLE=MODULE:NAME", help="Your policy for a role."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="One seed of the three. The result is unofficial.")
    ] = False,
    out: Out = None,
    address: Address = None,
    trust: Trust = False,
) -> None:
    """Attack your filter or policy with the standard suite, and rank it beside our defenses."""
    from marl_grid.benchmarking import commands

    with _one_message():
        players: dict[str, str] = {}
        for word in policies or []:
            role, _, name = word.partition("=")
            if not (role and name) or role in players:
                raise InputError(f"--policy {word}: write ROLE=MODULE:NAME, once for each role")
            players[role] = name
        commands.benchmark(
            task,
            overrides or [],
            filters=filters or [],
            policies=players,
            quick=quick,
            out=out,
            address=address,
            trust=trust,
        )


@app.command()
def reproduce(
    paper: Annotated[str, typer.Argument(metavar="PAPER", help=f"One of {', '.join(PAPERS)}.")],
    overrides: Overrides = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="A reduced version, which gives no verdicts.")
    ] = False,
    out: Out = None,
    address: Address = None,
) -> None:
    """Run a paper's published protocol, and check each of its claims."""
    from marl_grid.reproduction import commands

    with _one_message():
        commands.reproduce(paper, overrides or [], quick=quick, out=out, address=address)


@app.command()
def evaluate(
    arguments: Annotated[
        list[str], typer.Argument(metavar="DIR... [KEY=VALUE]...", help="Runs, then overrides.")
    ],
    out: Out = None,
    address: Address = None,
    trust: Trust = False,
) -> None:
    """Play saved attackers against saved defenses, within or across runs."""
    from marl_grid.runs import commands

    with _one_message():
        commands.evaluate(*_paths_and_settings(arguments), out=out, address=address, trust=trust)


@app.command()
def data(
    arguments: Files,
    charging: Annotated[
        bool, typer.Option("--charging", help="The files are charging records.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Say what is read from meter files or charging records, and what is left out."""
    from marl_grid.data.charging import read_charges
    from marl_grid.data.meters import read_meters

    files, settings = _paths_and_settings(arguments)
    with _one_message():
        given = dict(word.split("=", 1) for word in settings)
        found = (
            read_charges(files, **given) if charging else read_meters(files, **_options(settings))
        )
    print(json.dumps(found.summary(), indent=1) if as_json else found.describe())


@app.command()
def detect(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[RUN] FILE... [KEY=VALUE]...",
            help="Meter files, then options such as dates=day-first. A run adds its own detector.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="CSV", help="A new file for the list. A page goes beside it.")
    ],
    stage: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, the run's last defense.")
    ] = None,
    trial: Annotated[
        int | None, typer.Option(metavar="N", help="Where the run has several trials.")
    ] = None,
    feeders: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of each meter's feeder.")
    ] = None,
    feeder_readings: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The feeder meters' readings, read with feeder.KEY=VALUE."
        ),
    ] = None,
    voltages: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The homes' volts, read with voltage.KEY=VALUE."),
    ] = None,
    price: Annotated[float, typer.Option(metavar="MONEY", help="Of a kWh.")] = 0.15,
    visit_cost: Annotated[float, typer.Option(metavar="MONEY", help="Of one inspection.")] = 30,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Known thieves, to score the ranking by.")
    ] = None,
    trust: Trust = False,
) -> None:
    """List the meters that are worth a visit, and say why."""
    from marl_grid.detection import commands

    files, settings = _paths_and_settings(arguments)
    run = files.pop(0) if files and Path(files[0]).is_dir() else None
    with _one_message():
        options = _options([w for w in settings if not w.startswith(("feeder.", "voltage."))])
        for kind in ("feeder", "voltage"):
            own = [w.removeprefix(f"{kind}.") for w in settings if w.startswith(f"{kind}.")]
            options[f"{kind}_options"] = _options(own, kind)
        found = commands.detect(
            run,
            files,
            out=out,
            stage=stage,
            trial=trial,
            feeders=feeders,
            feeder_readings=feeder_readings,
            voltages=voltages,
            price=price,
            visit_cost=visit_cost,
            labels=labels,
            trust=trust,
            **options,
        )
    print(*found.notes, f"List: {out}", f"Page: {found.page}", sep="\n")


@app.command("config")
def show_config(config: ConfigName, overrides: Overrides = None, trust: Trust = False) -> None:
    """Check a config, and print it with every default filled in."""
    from marl_grid.plan.loading import dump_config, load_config

    with _one_message():
        loaded = load_config(config, overrides or [])
        from marl_grid.plan.experiment import Experiment

        with trusting(trust, loaded.model_dump_json()):
            experiment = Experiment(loaded)
    print(dump_config(experiment.config), end="")
    for warning in experiment.warnings():
        print(f"Warning: {warning}", file=sys.stderr)


@app.command("list")
def show_list() -> None:
    """Show the presets, and the names that a config can use."""
    from marl_grid.attacks import PERTURBATIONS
    from marl_grid.benchmarking.tasks import task_names
    from marl_grid.core.player import SCRIPTS
    from marl_grid.defenses import FILTERS
    from marl_grid.envs import ENVIRONMENTS, simulation_class
    from marl_grid.networks import NETWORKS
    from marl_grid.plan.presets import presets
    from marl_grid.training import ALGORITHMS

    print("Presets")
    for name, path in presets().items():
        summary = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"  {name:20}{summary}")
    print(f"\nBenchmark tasks\n  {', '.join(task_names())}")
    groups = {
        "Any environment": {
            "algorithms": ALGORITHMS,
            "networks": NETWORKS,
            "perturbations": PERTURBATIONS,
            "scripts": SCRIPTS,
            "filters": FILTERS,
        }
    }
    for name in ENVIRONMENTS:
        domain = simulation_class(name)
        groups[f"Environment {name}"] = {
            "scripts": {**domain.catalog.scripts},
            "filters": {**domain.catalog.filters},
            "networks": {**domain.catalog.networks},
        }
    for title, kinds in groups.items():
        print(f"\n{title}")
        for kind, names in kinds.items():
            if names:
                print(f"  {kind:20}{', '.join(names)}")
