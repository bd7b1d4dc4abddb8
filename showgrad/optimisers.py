"""Update rules, and an optimiser that applies them to a kernel's gradients.

The rules are plain arithmetic, so one function runs on arrays, on tensors and on SymPy's symbols. The book
typesets these functions, and proves its statements about them by running them on symbols.
"""

import math
from collections.abc import Mapping
from numbers import Real

import numpy as np

from showgrad.derive.errors import InputError
from showgrad.derive.signature import nearest
from showgrad.numeric.arguments import Arrays, real_type
from showgrad.numeric.eager import Array


def descent(theta: Array, g: Array, eta: Array) -> Array:
    """A step against the gradient g, with learning rate eta."""
    theta = theta - eta * g
    return theta


def heavy_ball(theta: Array, v: Array, g: Array, eta: Array, mu: Array) -> tuple[Array, Array]:
    """Momentum as torch.optim.SGD has it: the velocity v is a discounted sum of gradients."""
    v = mu * v + g
    theta = theta - eta * v
    return theta, v


def moving_average(theta: Array, v: Array, g: Array, eta: Array, mu: Array) -> tuple[Array, Array]:
    """Momentum whose velocity v is a moving average of gradients."""
    v = mu * v + (1 - mu) * g
    theta = theta - eta * v
    return theta, v


def penalised(g: Array, theta: Array, lambda_: Array) -> Array:
    """The gradient g with that of the L2 penalty added."""
    g = g + lambda_ * theta
    return g


def _setting(name: str, value: object, below: float = math.inf) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"below {below:g}"
        raise InputError(f"{name} must be a number that is at least 0 and {limit}, not {value!r}")
    return float(value)


class SGD:
    """Gradient descent with momentum and weight decay, step for step like `torch.optim.SGD`.

    `parameters` maps names to arrays. Each step replaces them with new arrays, and writes to none. With
    `average`, the velocity is a moving average of the gradients, and starts from zero.

    >>> optimiser = SGD({"w": [1.0, 2.0]}, lr=0.5)
    >>> optimiser.step({"w": [2.0, 2.0]})
    {'w': array([0., 1.])}
    """

    def __init__(
        self,
        parameters: Mapping[str, Array],
        lr: float,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        average: bool = False,
    ) -> None:
        if not isinstance(parameters, Mapping):
            raise InputError(f"parameters must map names to arrays, not be a {type(parameters).__name__}")
        self.parameters = {name: _array(name, value) for name, value in parameters.items()}
        self.velocities: dict[str, Array] = dict.fromkeys(parameters, 0.0)
        self.lr = _setting("lr", lr)
        self.momentum = _setting("momentum", momentum, below=1)
        self.weight_decay = _setting("weight_decay", weight_decay)
        self.average = average

    def step(self, gradients: Mapping[str, Array]) -> dict[str, Array]:
        """Update every parameter, and return them all. Gradients of anything else are ignored."""
        if not isinstance(gradients, Mapping):
            raise InputError(f"gradients must map names to arrays, not be a {type(gradients).__name__}")
        found = {name: self._gradient(gradients, name) for name in self.parameters}
        rule = moving_average if self.average else heavy_ball
        parameters, velocities = dict(self.parameters), dict(self.velocities)
        for name, g in found.items():
            theta = parameters[name]
            if self.weight_decay:
                g = penalised(g, theta, self.weight_decay)
            if self.momentum:
                parameters[name], velocities[name] = rule(theta, velocities[name], g, self.lr, self.momentum)
            else:
                parameters[name] = descent(theta, g, self.lr)
        self.parameters, self.velocities = parameters, velocities
        return parameters

    def _gradient(self, gradients: Mapping[str, Array], name: str) -> Array:
        if name not in gradients:
            raise InputError(f"there is no gradient for {name}{nearest(name, gradients)}")
        g, theta = _array(f"the gradient of {name}", gradients[name]), self.parameters[name]
        if g.shape != theta.shape:
            raise InputError(f"{name} has shape {tuple(theta.shape)}, but its gradient has {tuple(g.shape)}")
        return g


def _array(name: str, value: Array) -> Array:
    """Arrays and tensors stay as they are, and lists and numbers become float64."""
    array = value if hasattr(value, "shape") else Arrays().given(name, value)
    real_type(name, str(array.dtype).removeprefix("torch."))
    return array if array is value else array.astype(np.float64)
