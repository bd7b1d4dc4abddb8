"""Feed-forward networks."""

import showgrad as sg
from showgrad.models import entry
from showgrad.numeric.eager import Array


@entry(x="B D", W_xh="D H", b_h="H", W_hq="H Q", b_q="Q")
def mlp(x: Array, W_xh: Array, b_h: Array, W_hq: Array, b_q: Array) -> Array:
    """A perceptron with one hidden layer of rectifiers and a linear output layer."""
    h = sg.relu(x @ W_xh + b_h)
    o = h @ W_hq + b_q
    return o


Pair = int | tuple[int, int]


@entry(x="N C H W", K="groups*O C/groups U V", b="groups*O")
def conv2d(
    x: Array, K: Array, b: Array, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1, groups: int = 1
) -> Array:
    """A convolutional layer: each kernel slides over the image, and is not flipped."""
    y = sg.conv2d(x, K, b, stride, padding, dilation, groups)
    return y


@entry(x="N C H W")
def max_pool2d(x: Array, kernel_size: Pair = 2, stride: Pair | None = None, padding: Pair = 0) -> Array:
    """The largest value of each window. Unless a stride is given, the windows do not overlap."""
    y = sg.max_pool2d(x, kernel_size, stride, padding)
    return y


@entry(x="N C H W")
def avg_pool2d(x: Array, kernel_size: Pair = 2, stride: Pair | None = None, padding: Pair = 0) -> Array:
    """The mean of each window, padding included. Unless a stride is given, the windows do not overlap."""
    y = sg.avg_pool2d(x, kernel_size, stride, padding)
    return y


# fmt: off
@entry(
    x="N 1 28 28",
    K_1="6 1 5 5", b_1="6",
    K_3="16 6 5 5", b_3="16",
    W_5="400 120", b_5="120",
    W_6="120 84", b_6="84",
    W_7="84 10", b_7="10",
)
def lenet5(
    x: Array,
    K_1: Array, b_1: Array,
    K_3: Array, b_3: Array,
    W_5: Array, b_5: Array,
    W_6: Array, b_6: Array,
    W_7: Array, b_7: Array,
) -> Array:
    """LeNet-5 with rectifiers and max pooling: ten class scores for each 28 × 28 image."""
    c_1 = sg.relu(sg.conv2d(x, K_1, b_1, padding=2))
    s_2 = sg.max_pool2d(c_1, 2)
    c_3 = sg.relu(sg.conv2d(s_2, K_3, b_3))
    s_4 = sg.max_pool2d(c_3, 2)
    v = sg.flatten(s_4, 1)
    f_5 = sg.relu(v @ W_5 + b_5)
    f_6 = sg.relu(f_5 @ W_6 + b_6)
    o = f_6 @ W_7 + b_7
    return o
# fmt: on
