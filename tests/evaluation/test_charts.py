import pytest
from labels import faults
from matplotlib.figure import Figure

import marl_grid

pytestmark = pytest.mark.slow
DEFENSE, ATTACKER = (f"{kind}_with_a_name_as_long_as_any_may_be".ljust(64, "s") for kind in "da")
HOMES = "synthetic: {homes: 30}"
SMALL = {
    "market": ("buyers: 3, sellers: 3", "plausibility", "lie"),
    "meters": (f"meters: 20, days: 3, history: 4, {HOMES}", "own_history", "reports"),
    "spectrum": ("stages: 20", "rate_limit", "both"),
    "grid": (f"households: 12, days: 1, slots: 4, meters: {{{HOMES}}}", "plausibility", "all"),
}


def test_the_check_finds_both_faults():
    figure = Figure((2, 2))
    for x, y, words in ((0.9, 0.9, "off the page"), (0.1, 0.5, "one"), (0.12, 0.5, "other")):
        figure.text(x, y, words)
    assert faults(figure) == ["'off the page' is clipped", "'one' overlaps 'other'"]


@pytest.mark.parametrize("env", SMALL)
def test_long_names_are_neither_clipped_nor_overlap(env, tmp_path, label_faults, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings, screen, menu = SMALL[env]
    stages = "".join(
        f"  - {{name: {DEFENSE[:-1]}{n}, filters: [{', '.join([screen] * n)}]}}\n"
        f"  - {{name: {ATTACKER[:-1]}{n}, base: {DEFENSE[:-1]}{n}, steps: 200,\n"
        f"     learn: {{attacker: {{menu: {menu}}}}}, algorithm: {{name: ppo, batch: 100}}}}\n"
        for n in (1, 2)
    )
    config = tmp_path / "long.yaml"
    config.write_text(
        f"env: {{name: {env}, {settings}}}\nattacks: {{{ATTACKER}: random}}\nstages:\n{stages}"
    )
    result = marl_grid.run(config, ["evaluation.episodes=4"], out="<b>x</b>", quiet=True)
    assert len(label_faults) >= 4 and not any(label_faults)
    assert "<h1>&lt;b&gt;x&lt;/b&gt;</h1>" in (result.folder / "report.html").read_text()
