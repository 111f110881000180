"""The `marl-grid` command. Imports wait until a command runs, so that --help is quick."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from marl_grid.core.errors import InputError, TrainingError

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


@contextmanager
def _one_message() -> Iterator[None]:
    try:
        yield
    except (InputError, TrainingError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


@app.command()
def run(config: ConfigName, overrides: Overrides = None, out: Out = None) -> None:
    """Train, evaluate and write the report."""
    from marl_grid.experiment import commands

    with _one_message():
        commands.run(config, overrides or [], out=out)


@app.command()
def train(config: ConfigName, overrides: Overrides = None, out: Out = None) -> None:
    """Train only."""
    from marl_grid.experiment import commands

    with _one_message():
        commands.train(config, overrides or [], out=out)


@app.command()
def evaluate(
    arguments: Annotated[
        list[str], typer.Argument(metavar="DIR... [KEY=VALUE]...", help="Runs, then overrides.")
    ],
    out: Out = None,
) -> None:
    """Play saved attackers against saved defenses, within or across runs."""
    from marl_grid.experiment import commands

    runs = [word for word in arguments if "=" not in word or Path(word).is_dir()]
    with _one_message():
        commands.evaluate(runs, [word for word in arguments if word not in runs], out=out)


@app.command("config")
def show_config(config: ConfigName, overrides: Overrides = None) -> None:
    """Check a config, and print it with every default filled in."""
    from marl_grid.experiment.loading import dump_config, load_config

    with _one_message():
        loaded = load_config(config, overrides or [])
        from marl_grid.experiment.plan import Plan

        print(dump_config(Plan(loaded).config), end="")


@app.command("list")
def show_list() -> None:
    """Show the presets, and the names that a config can use."""
    from marl_grid.attacks import PERTURBATIONS
    from marl_grid.core.player import SCRIPTS
    from marl_grid.defenses import FILTERS
    from marl_grid.envs import ENVIRONMENTS, simulation_class
    from marl_grid.experiment.presets import presets
    from marl_grid.networks import NETWORKS
    from marl_grid.training import ALGORITHMS

    print("Presets")
    for name, path in presets().items():
        summary = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"  {name:18}{summary}")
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
            "scripts": {**domain.scripts},
            "filters": {**domain.filters},
        }
    for title, kinds in groups.items():
        print(f"\n{title}")
        for kind, names in kinds.items():
            print(f"  {kind:18}{', '.join(names)}")
