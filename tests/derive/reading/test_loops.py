"""Every form of loop, against the same function under autograd."""

import numpy as np
import pytest
import torch

import showgrad as sg
from showgrad import sigmoid, stack, tanh

SHAPES = {"x": "T B D", "h": "B H", "W": "D H", "U": "H H"}
CELLS = []


def cell(function=None, /, **shapes):
    if function is None:
        return lambda function: cell(function, **shapes)
    CELLS.append(pytest.param(function, {**SHAPES, **shapes}, id=function.__name__))
    return function


@cell
def by_index(x, h, W, U):
    hs = []
    for t in range(len(x)):
        h = tanh(x[t] @ W + h @ U)
        hs.append(h)
    return stack(hs), h


@cell
def backwards(x, h, W, U):
    hs = []
    for x_t in reversed(x):
        h = tanh(x_t @ W + h @ U)
        hs.append(h)
    return stack(hs), stack(hs[::-1]), h


@cell
def backwards_by_index(x, h, W, U):
    hs = []
    for t in range(x.shape[0] - 1, -1, -1):
        h = tanh(x[t] @ W + h @ U)
        hs.insert(0, h)
    return stack(hs, axis=1)


@cell
def mirrored_index(x, h, W, U):
    T = len(x)
    for t in range(T):
        h = tanh((x[T - 1 - t] + x[t] * x[-t - 1]) @ W + h @ U)
    return h


@cell
def neighbours(x, h, W, U):
    for t in range(1, len(x)):
        h = tanh((x[t] - 0.5 * x[t - 1]) @ W + h @ U)
    return h


@cell(y="T B H")
def loss_in_the_loop(x, h, W, U, y):
    loss = 0.0
    for x_t, y_t in zip(x, y, strict=True):
        h = tanh(x_t @ W + h @ U)
        loss += sg.sum((h - y_t) ** 2)
        loss += 0.1 * sg.mean(h)
    return loss / len(x)


@cell(y="T B H")
def opposite_directions(x, h, W, U, y):
    for t, (x_t, y_t) in enumerate(zip(x, reversed(y), strict=True)):
        h = tanh(x_t @ W + h @ U) + 0.9**t * y_t
    return h


@cell
def counting_backwards(x, h, W, U):
    total = 0
    for k, x_t in enumerate(reversed(x), 1):
        h = tanh(x_t @ W + h @ U)
        total = total + h / k
    return total


@cell
def running_sum_that_is_read(x, h, W, U):
    s = 0
    for x_t in x:
        s = s + x_t @ W
        h = tanh(s + h @ U)
    return h, s


@cell(c="B H")
def unused_state(x, h, c, W, U):
    for x_t in x:
        c = c * sigmoid(h)
        h = tanh(x_t @ W + h @ U)
    return h


@cell
def returned_before_its_update(x, h, W, U):
    hs = []
    for x_t in x:
        hs.append(h)
        before = h
        h = tanh(x_t @ W + h @ U)
    return stack(hs), before


@cell(c="B H")
def swapped_states(x, h, c, W, U):
    for x_t in x:
        h, c = c, tanh(x_t @ W + h @ U + c @ U.T)
    return h * c


@cell(c="B H")
def states_that_only_swap(x, h, c, W, U):
    hs = []
    for x_t in x:
        h, c = c, h
        hs.append(h @ U + x_t @ W)
    return stack(hs)


@cell
def rows_coupled(x, h, W, U):
    for x_t in x:
        a = x_t @ W + h @ U
        h = tanh(a - sg.mean(a, axis=0)) + sg.softmax(h @ h.T) @ h
    return h


@cell(x="T D", h="H", W="H D")
def columns(x, h, W, U):
    hs = []
    for x_t in x:
        h = tanh(W @ x_t + U @ h)
        hs += [h]
    return stack(hs)


@cell(x="T D 1", h="H 1", W="H D")
def column_matrices(x, h, W, U):
    hs = []
    for x_t in x:
        h = np.tanh(np.dot(W, x_t) + U.dot(h))
        hs.append(h)
    return np.hstack([np.concatenate(hs, axis=1), h]), np.array(hs)


@cell
def one_after_another(x, h, W, U):
    first, second = [], []
    for x_t in x:
        h = tanh(x_t @ W + h @ U)
        first.append(h)
    for below in reversed(first):
        h = tanh(below @ U.T + h)
        second.append(h)
    second.reverse()
    return sg.concatenate([stack(first), stack(second)], axis=-1)


@cell
def state_in_a_list(x, h, W, U):
    hs = [h]
    for x_t in x:
        hs.append(tanh(x_t @ W + hs[-1] @ U))
    return stack(hs[1:]), stack(hs), hs[-1], hs[1]


@cell
def list_indexed_by_step(x, h, W, U):
    hs = [h]
    for t in range(len(x)):
        hs.append(tanh(x[t] @ W + hs[t] @ U))
    return sum(sg.sum(each**2) for each in hs[1:])


@cell(x="B T D")
def batch_first(x, h, W, U):
    out = np.zeros((x.shape[0], x.shape[1], h.shape[1]))
    for t in range(x.shape[1]):
        h = np.tanh(x[:, t, :] @ W + h @ U)
        out[:, t] = h
    return out


def _step(x_t, state, W, U):
    h, c = state
    c = 0.5 * c + tanh(x_t @ W + h @ U)
    return sigmoid(c) * c, c


@cell
def state_in_a_tuple(x, h, W, U):
    state, outs = (h, sg.zeros_like(h)), []
    for x_t in x:
        state = _step(x_t, state, W, U)
        outs.append(state)
    return stack([c for _, c in outs]), state[0]


@cell(x="T B H", W="2 H H")
def layers_inside(x, h, W, U):
    states = [h, h]
    for x_t in x:
        below = x_t
        for layer in range(2):
            states[layer] = below = torch.tanh(below @ W[layer] + states[layer] @ U)
    return torch.cat(states, dim=1)


@cell(x="T B H", W="2 H H")
def layers_outside(x, h, W, U):
    for W_l in W:
        state, outputs = h, []
        for x_t in x:
            state = tanh(x_t @ W_l + state @ U)
            outputs.append(state)
        x = stack(outputs)
    return x


@cell(h="H")
def shared_initial_state(x, h, W, U):
    for x_t in x:
        h = 0.5 * h + tanh(x_t @ W)
    return h @ U


@cell(m="T B: mask")
def different_lengths(x, h, W, U, m):
    hs = []
    for x_t, m_t in zip(x, m, strict=True):
        h = sg.where(m_t[:, None], tanh(x_t @ W + h @ U), h)
        hs.append(h * m_t[:, None])
    return stack(hs), h


@cell(lengths="B: index T")
def lengths_as_numbers(x, h, W, U, lengths):
    for t, x_t in enumerate(x):
        h = torch.where((t <= lengths).unsqueeze(1), torch.tanh(x_t @ W + h @ U), h)
    return h


@cell(x="T B: index V", W="V H")
def tokens(x, h, W, U):
    loss = 0
    for token, following in zip(x[:-1], x[1:], strict=True):  # noqa: RUF007
        h = tanh(W[token] + h @ U)
        loss = loss + sg.cross_entropy(h @ W.T, following)
    return loss


@cell
def attends_to_everything(x, h, W, U):
    keys = x @ W
    for _ in range(len(x)):
        weights = sg.softmax(sg.einsum("tbh,bh->bt", keys, h))
        h = tanh(sg.einsum("bt,tbh->bh", weights, keys) @ (2 * U))
    return h


@cell(W="D 3*H", U="H 3*H")
def packed_gates(x, h, W, U):
    for x_t in x.unbind(0):
        i, f, g = (x_t @ W + h @ U).chunk(3, dim=-1)
        i, f = torch.sigmoid(i), f.sigmoid()
        h = f * h + i * g.tanh()
    return h


@cell
def in_place_on_a_copy(x, h, W, U):
    h = h.copy()
    for x_t in x:
        h += np.tanh(x_t @ W)
    return h @ U


@sg.model(**SHAPES)
def simple(x, h, W, U, scale=0.5):
    hs = []
    for x_t in x:
        h = tanh(x_t @ W + scale * h @ U)
        hs.append(h)
    return stack(hs)


@cell(V="2*H H")
def composed(x, h, W, U, V):
    both = sg.concatenate(
        [simple(x, h, W, U), sg.flip(simple(sg.flip(x, 0), h, W, U.T, scale=1), 0)], axis=-1
    )
    return simple(both, h, V, U)


@pytest.mark.parametrize(("function", "shapes"), CELLS)
def test_gradients_match(function, shapes, verified):
    verified(sg.model(**shapes)(function))


def test_a_loop_stays_a_loop():
    assert len(simple.program.equations) == 2


def test_an_accumulated_loss_is_a_sum_and_not_a_state():
    model = sg.model(**SHAPES, y="T B H")(loss_in_the_loop)
    assert [each.target.name for each in model.program.equations if each.target.steps] == ["h"]
