"""Times one whole training step of a small language model on the CPU, with and without a showgrad layer.

    python benchmarks/training_step.py [--rounds N] [--vocabulary V] [--optimiser sgd|adam]

The step is an embedding, a GRU with T = 35, B = 32 and H = 64, an output layer, the cross-entropy, the
backward pass and the optimiser. Only the GRU differs between contenders. Each runs in its own process, in
turn, with one thread for PyTorch and with all; its losses are checked against the eager loop's.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

import showgrad as sg

T, B, H = 35, 32, 64
WARM_STEPS, SECONDS = 5, 0.7
OPTIMISERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.5),
    "adam": lambda parameters: torch.optim.Adam(parameters, lr=0.01, fused=True),
}


def gru(x, h, W_xr, W_hr, b_r, W_xz, W_hz, b_z, W_xh, W_hh, b_h):
    """It resets the state before multiplying it, which nn.GRU cannot do."""
    hs = []
    for x_t in x:
        r = torch.sigmoid(x_t @ W_xr + h @ W_hr + b_r)
        z = torch.sigmoid(x_t @ W_xz + h @ W_hz + b_z)
        h = z * h + (1 - z) * torch.tanh(x_t @ W_xh + (r * h) @ W_hh + b_h)
        hs.append(h)
    return torch.stack(hs)


def tuned_gru(x, h, W_xr, W_hr, b_r, W_xz, W_hz, b_z, W_xh, W_hh, b_h):
    """The same loop as an expert writes it: gates packed, and the input's products taken out."""
    projected = x @ torch.cat([W_xr, W_xz, W_xh], 1) + torch.cat([b_r, b_z, b_h])
    W_hrz, hs = torch.cat([W_hr, W_hz], 1), []
    for gates, candidate in zip(*projected.split([2 * H, H], 2), strict=True):
        r, z = torch.sigmoid(torch.addmm(gates, h, W_hrz)).chunk(2, 1)
        h = torch.lerp(torch.tanh(torch.addmm(candidate, r * h, W_hh)), h, z)
        hs.append(h)
    return torch.stack(hs)


WEIGHTS = {
    f"{kind}{gate}": shape for gate in "rzh" for kind, shape in (("W_x", "H H"), ("W_h", "H H"), ("b_", "H"))
}
CONTENDERS = {
    "eager loop": lambda: gru,
    "tuned eager loop": lambda: tuned_gru,
    "showgrad": lambda: sg.torch_function(sg.model(gru, x="T B H", h="B H", **WEIGHTS)),
}


class LanguageModel(nn.Module):
    def __init__(self, cell, vocabulary):
        super().__init__()
        self.cell, self.embedding, self.output = cell, nn.Embedding(vocabulary, H), nn.Linear(H, vocabulary)
        self.weights = nn.ParameterList(torch.randn([H] * len(each.split())) / H for each in WEIGHTS.values())

    def forward(self, tokens):
        return self.output(self.cell(self.embedding(tokens), torch.zeros(B, H), *self.weights))


def measure(contender, threads, options):
    """The first losses, and the median time of a step in a steady loop."""
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    model = LanguageModel(CONTENDERS[contender](), options.vocabulary)
    optimiser = OPTIMISERS[options.optimiser](model.parameters())
    tokens = torch.randint(options.vocabulary, (T + 1, B))

    def step():
        optimiser.zero_grad()
        loss = F.cross_entropy(model(tokens[:-1]).flatten(0, 1), tokens[1:].flatten())
        loss.backward()
        optimiser.step()
        return loss.item()

    losses, times = [step() for _ in range(WARM_STEPS)], []
    deadline = time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < deadline:
        step()
        times.append(time.perf_counter() - start)
    return losses, statistics.median(times)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--vocabulary", type=int, default=65, help="the number of different tokens")
    parser.add_argument("--optimiser", choices=OPTIMISERS, default="adam")
    parser.add_argument("--only", choices=CONTENDERS, help=argparse.SUPPRESS)
    options, counts = parser.parse_args(), sorted({1, torch.get_num_threads()})
    if options.only:
        print(json.dumps([measure(options.only, threads, options) for threads in counts]))
        return
    times, expected = {name: [float("inf")] * len(counts) for name in CONTENDERS}, None
    for name in [*CONTENDERS] * options.rounds:
        output = subprocess.check_output([sys.executable, __file__, *sys.argv[1:], "--only", name])
        for place, (losses, seconds) in enumerate(json.loads(output)):
            expected = expected or losses
            torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
            times[name][place] = min(times[name][place], seconds)
    print(f"| GRU | {' | '.join(f'ms, torch threads = {each}' for each in counts)} | Speed-up |")
    print(f"|---|{'--:|' * (len(counts) + 1)}")
    for name, own in times.items():
        cells = " | ".join(f"{1e3 * each:.2f}" for each in own)
        print(f"| {name} | {cells} | {min(times['eager loop']) / min(own):.2f}× |")


if __name__ == "__main__":
    main()
