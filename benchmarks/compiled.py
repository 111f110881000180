"""Whether torch.compile would pay: PPO's loss and gradients on 1,280 rows. It needs a C++ compiler.

python benchmarks/compiled.py
"""

import time

import torch
from measuring import timed

from marl_grid.networks.architectures import MLP

ROWS, STEPS = 1280, 50


def compare(name, width, outputs):
    actor, critic = MLP().layers(width, outputs), MLP().layers(width, 1)
    parameters = [*actor.parameters(), *critic.parameters()]
    seen, choices = torch.randn(ROWS, width), torch.randint(outputs, (ROWS, 1))
    old, gain = torch.randn(2, ROWS)

    def loss():
        ratio = (actor(seen).log_softmax(1).gather(1, choices)[:, 0] - old).exp()
        clipped = torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
        return torch.nn.functional.mse_loss(critic(seen)[:, 0], gain) - clipped

    for kind, work in (("eager", loss), ("compiled", torch.compile(loss))):

        def steps(work=work):
            for _ in range(STEPS):
                torch.autograd.grad(work(), parameters)

        start = time.perf_counter()
        steps()
        first = time.perf_counter() - start
        print(
            f"{name}, {kind}: {1000 * timed(steps) / STEPS:.2f} ms a step; at first {first:.1f} s"
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    compare("market", 5, 100)
    compare("meters", 161, 2)
