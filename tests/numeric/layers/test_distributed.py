"""Training under DistributedDataParallel. This file is also the script that each process runs."""

import os
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from torch import distributed, nn

import showgrad as sg

LOOPBACK = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]


def rnn(x, h, U, W):
    for x_t in x:
        h = torch.tanh(x_t @ U + h @ W)
    return h


def problem(seed):
    torch.manual_seed(0)
    data = [torch.randn(shape, dtype=torch.float64) for shape in ((5, 6, 3), (6, 4), (6, 4))]
    torch.manual_seed(seed)
    return data, {"U": torch.randn(3, 4).double() / 2, "W": torch.randn(4, 4).double() / 2}


def train(function, parameters, x, h, target):
    optimiser = torch.optim.SGD(parameters, lr=0.1, momentum=0.9)
    for _ in range(5):
        optimiser.zero_grad()
        nn.functional.mse_loss(function(x, h), target).backward()
        optimiser.step()


def work(rank, folder):
    store, timeout = (folder / "store").as_uri(), timedelta(seconds=200)
    distributed.init_process_group("gloo", store, timeout, world_size=2, rank=rank)
    (x, h, target), weights = problem(seed=rank)
    module = sg.torch_module(sg.model(rnn, x="T B D", h="B H", U="D H", W="H H"), **weights)
    shared = nn.parallel.DistributedDataParallel(module)
    train(shared, shared.parameters(), x[:, rank::2], h[rank::2], target[rank::2])
    torch.save(module.state_dict(), folder / f"{rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


@pytest.mark.skipif(
    not (distributed.is_available() and distributed.is_gloo_available() and LOOPBACK),
    reason="needs gloo and a loopback interface",
)
def test_two_processes_train_as_one_does(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK[0], "OMP_NUM_THREADS": "1"}
    workers = [subprocess.Popen([sys.executable, __file__, rank, tmp_path], env=environment) for rank in "01"]
    try:
        assert [each.wait(300) for each in workers] == [0, 0]
    finally:
        for each in workers:
            each.kill()
    data, weights = problem(seed=0)
    train(lambda x, h: rnn(x, h, **weights), [each.requires_grad_() for each in weights.values()], *data)
    for rank in "01":
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), weights)


if __name__ == "__main__":
    work(int(sys.argv[1]), Path(sys.argv[2]))
