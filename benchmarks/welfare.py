"""The demo's traders against truthful bidding, by market and training seed.

python benchmarks/welfare.py [--charging FILE] [KEY=VALUE ...]
"""

import argparse

from measuring import run_part


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--charging", help="a file of charging records")
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    markets = {f"{n} a side": [f"env.buyers={n}", f"env.sellers={n}"] for n in (5, 20)}
    if options.charging:
        markets["charging records"] = [f"env.charging={options.charging}"]
    for name, market in markets.items():
        for seed in range(3):
            overrides = [*market, f"seed={seed}", *options.overrides]
            table = run_part("market", ["victims"], [], overrides)
            row = table.set_index("metric").loc["welfare_percent_of_truthful"]
            print(
                f"{name}, seed {seed}: {row.value:.1f}% ({row.low:.1f} to {row.high:.1f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
