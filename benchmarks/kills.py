"""Whether results.csv survives the loss of a worker, a node or the driver at a random moment.

    python benchmarks/kills.py [TIMES]

It first compares one core, all cores and a cluster of two nodes, which it starts on loopback.
"""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

NODE = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100_000_000}
RUN = "run", "market-smoke", "seed=[0,1]", "checkpoint_seconds=0.2"


class Command:
    def __init__(self, *words):
        program = Path(sys.executable).with_name("marl-grid")
        self.errors, self.children = tempfile.TemporaryFile("w+"), set()  # noqa: SIM115
        self.process = psutil.Popen(
            [program, *words], stdout=subprocess.DEVNULL, stderr=self.errors
        )

    def watch(self, until=bool):
        """Whether it still runs."""
        while self.process.poll() is None and not until():
            with suppress(psutil.Error):
                self.children.update(self.process.children(recursive=True))
            time.sleep(0.05)
        return self.process.poll() is None

    def finish(self, code=0):
        self.watch()
        self.errors.seek(0)
        assert self.process.returncode == code, self.errors.read()
        alive = psutil.wait_procs(self.children, timeout=5)[1]
        assert not [one for one in alive if one.status() != psutil.STATUS_ZOMBIE], "left behind"


def results(out):
    return Path(out, "results.csv").read_bytes()


def undisturbed(out, *words):
    """The results, and the seconds from the run's first file until its tasks were done."""
    command = Command(*RUN, *words, "--out", out)
    command.watch(Path(out, "config.yaml").exists)
    start = time.perf_counter()
    command.watch(Path(out, "timings.csv").exists)
    seconds = time.perf_counter() - start
    command.finish()
    return results(out), seconds


def disturbed(out, victim, delay, cluster):
    """The results, or None if the run's tasks were done before the blow."""
    node = victim == "node" and cluster.add_node(**NODE)
    command = Command(*RUN, *["--address", cluster.address] * bool(node), "--out", out)
    command.watch(Path(out, "config.yaml").exists)
    due = time.perf_counter() + delay
    hit = command.watch(lambda: time.perf_counter() > due and (node or command.children))
    hit = hit and not Path(out, "timings.csv").exists()
    if node:
        cluster.remove_node(node, allow_graceful=False)
    elif hit and victim == "worker":
        command.process.children()[-1].kill()
    elif hit:
        command.process.kill()
        command.finish(-9)
        command = Command("resume", out)
    command.finish()
    return results(out) if hit else None


def main(folder, times):
    # With these, Ray asks no metadata address and sends its one usage ping to nobody.
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ |= {"HOME": folder, "RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex()}
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    os.environ["RAY_USAGE_STATS_REPORT_URL"] = "http://127.0.0.1:9"
    from ray.cluster_utils import Cluster

    expected, _ = undisturbed(f"{folder}/one", "parallel=1")
    found, seconds = undisturbed(f"{folder}/all")
    print(f"All cores against one: {'identical' if found == expected else 'DIFFERENT'}", flush=True)
    cluster = Cluster(True, head_node_args=NODE | {"include_dashboard": False})
    try:
        node = cluster.add_node(**NODE)
        found, longer = undisturbed(f"{folder}/cluster", "--address", cluster.address)
        cluster.remove_node(node)
        print(f"Two nodes: {'identical' if found == expected else 'DIFFERENT'}", flush=True)
        rng, same, tried = np.random.default_rng(0), Counter(), Counter()
        while tried.total() < times:
            victim = ("worker", "driver", "node")[tried.total() % 3]
            delay = rng.uniform(0, longer if victim == "node" else seconds)
            if found := disturbed(tempfile.mkdtemp(dir=folder), victim, delay, cluster):
                same[victim], tried[victim] = same[victim] + (found == expected), tried[victim] + 1
    finally:
        cluster.shutdown()
    for victim, count in tried.items():
        print(f"Killing a {victim}: identical {same[victim]} times of {count}, no process left")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        main(folder, int(sys.argv[1]) if sys.argv[1:] else 20)
