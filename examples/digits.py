"""Train LeNet-5 on scikit-learn's handwritten digits, and test it on a quarter that it has not seen.

The images are E. Alpaydin's and C. Kaynak's, from the UCI Machine Learning Repository.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import training
from sklearn.datasets import load_digits
from training import Arrays

import showgrad as sg

lenet5 = sg.catalog["lenet5"]
BATCH = 64
SETTINGS: Arrays = {"lr": 0.02, "momentum": 0.9, "weight_decay": 5e-4}


@sg.model(**lenet5.shapes, y="N: index 10")
def loss(x, y, K_1, b_1, K_3, b_3, W_5, b_5, W_6, b_6, W_7, b_7):
    return sg.cross_entropy(lenet5(x, K_1, b_1, K_3, b_3, W_5, b_5, W_6, b_6, W_7, b_7), y)


def data(dtype: Any = np.float64) -> tuple[Arrays, Arrays]:
    """The training and the held-out images. Each 8 × 8 image is enlarged to 24 × 24 and given a margin."""
    digits = load_digits()
    images = (digits.images / 16).repeat(3, axis=1).repeat(3, axis=2)
    x = np.pad(images, ((0, 0), (2, 2), (2, 2)))[:, None].astype(dtype)
    order = np.random.default_rng(0).permutation(len(x))
    held_out, seen = np.split(order, [len(x) // 4])
    return {"x": x[seen], "y": digits.target[seen]}, {"x": x[held_out], "y": digits.target[held_out]}


def initial(dtype: Any = np.float64) -> Arrays:
    """Kaiming's variance for the weights, and biases of zero."""
    rng, parameters = np.random.default_rng(0), {}
    for name, spec in list(lenet5.specs.items())[1:]:
        shape = tuple(map(int, spec.shape))
        fan_in = int(np.prod(shape[1:])) if name.startswith("K") else shape[0]
        variance = 0 if name.startswith("b") else 2 / fan_in
        parameters[name] = training.weights(rng, shape, variance).astype(dtype)
    return parameters


def batches(dtype: Any = np.float64) -> Iterator[Arrays]:
    seen, rng = data(dtype)[0], np.random.default_rng(1)
    while True:
        order = rng.permutation(len(seen["y"]))
        for start in range(0, len(order) - BATCH + 1, BATCH):
            yield {name: values[order[start : start + BATCH]] for name, values in seen.items()}


def main() -> None:
    options = training.command_line(__doc__, "digits", steps=300)
    optimiser = sg.SGD(initial(np.float32), **SETTINGS)
    kernel = sg.kernel(loss, options.backend, wrt=optimiser.parameters)
    losses = training.train(kernel, optimiser, batches(np.float32), options.steps)
    training.plot(losses, "LeNet-5 on digits", options.plot)
    held_out = data(np.float32)[1]
    scores = sg.kernel(lenet5, options.backend, wrt=[])(held_out["x"], **optimiser.parameters)
    print(f"Accuracy on {len(scores)} held-out images: {np.mean(scores.argmax(1) == held_out['y']):.1%}")


if __name__ == "__main__":
    main()
