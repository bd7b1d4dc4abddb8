"""Train a perceptron with one hidden layer on XOR."""

import itertools
from collections.abc import Iterator

import numpy as np
import training
from training import Arrays

import showgrad as sg

mlp = sg.catalog["mlp"]
X = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
Y = np.array([0, 1, 1, 0])
HIDDEN = 8
SETTINGS: Arrays = {"lr": 0.1, "momentum": 0.9}


@sg.model(x="B D", y="B: index Q", W_xh="D H", b_h="H", W_hq="H Q", b_q="Q")
def loss(x, y, W_xh, b_h, W_hq, b_q):
    return sg.cross_entropy(mlp(x, W_xh, b_h, W_hq, b_q), y)


def initial() -> Arrays:
    rng = np.random.default_rng(0)
    return {
        "W_xh": training.weights(rng, (2, HIDDEN), 2 / 2),
        "b_h": np.full(HIDDEN, 0.1),
        "W_hq": training.weights(rng, (HIDDEN, 2), 2 / (HIDDEN + 2)),
        "b_q": np.zeros(2),
    }


def batches() -> Iterator[Arrays]:
    return itertools.repeat({"x": X, "y": Y})


def main() -> None:
    options = training.command_line(__doc__, "xor", steps=200)
    optimiser = sg.SGD(initial(), **SETTINGS)
    kernel = sg.kernel(loss, options.backend, wrt=optimiser.parameters)
    losses = training.train(kernel, optimiser, batches(), options.steps)
    training.plot(losses, "XOR", options.plot)
    scores = sg.kernel(mlp, options.backend, wrt=[])(X, **optimiser.parameters)
    for (a, b), answer in zip(X, scores.argmax(1), strict=True):
        print(f"{a:.0f} xor {b:.0f} = {answer}")


if __name__ == "__main__":
    main()
