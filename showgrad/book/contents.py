"""The book's chapters, in the order of a first course."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from showgrad.derive.derivation import Derivation
from showgrad.models import catalog
from showgrad.reports import memory
from showgrad.reports.document import Code, Section
from showgrad.results import activations, descent, initialisation, learning, slips
from showgrad.results.writing import say, table

TITLE = "Backward passes, derived and checked"
PREFACE = (
    "Each model in this book is a short Python function that computes a forward pass. Its backward "
    "equations were derived from that function by SymPy, and none was typed in. A model’s section gives its "
    "symbols, the forward pass, the backward pass step by step, and what was done to check it.",
    "The results that are not gradients, such as limits, variances and closed forms, were computed from the "
    "same functions. Each was checked numerically or against PyTorch when the book was built.",
)


@dataclass(frozen=True)
class Chapter:
    """An opening paragraph, then sections on `topics`, then `models`: catalog names and their titles."""

    title: str
    opening: str
    topics: tuple[Callable[[], Section], ...] = ()
    models: Mapping[str, str] = field(default_factory=dict)


def _activations_compared() -> Section:
    rows = []
    for name in activations.NAMES:
        found = activations.checked(catalog[name])
        sides = [
            side for side, slope in zip(("left", "right"), found.slope_limits, strict=True) if slope == 0
        ]
        rows.append(
            [
                Code(name),
                activations.interval(found),
                activations.steepest(found),
                " and ".join(sides) or "neither",
            ]
        )
    return Section(
        "The functions compared",
        [
            say(
                "A function saturates on a side where its slope tends to zero, and there it stops gradients."
            ),
            table(["Function", "Range", "Largest slope", "Saturates"], rows),
        ],
    )


def _memories_compared() -> Section:
    return Section(
        "How far back a gradient reaches",
        [
            say(
                "In the plain network, every step back multiplies the gradient by the recurrent matrix and "
                "by the slope of tanh. The gated networks add a path on which it is only multiplied by a "
                "gate. With random weights a gate is about one half, so their gradients fade as well; the "
                "difference is that a gate can learn to stay near 1."
            ),
            memory.comparison(Derivation(catalog[name]) for name in ("rnn", "gru", "lstm")),
        ],
    )


CHAPTERS = (
    Chapter(
        "Neurons and layers",
        "A neuron adds up its weighted inputs and applies an activation function. One layer of them "
        "separates classes by a plane; a hidden layer lifts that limit, provided that its activation is not "
        "linear.",
        (learning.xor,),
        {"mlp": "The multilayer perceptron"},
    ),
    Chapter(
        "Activation functions",
        "An activation acts on each entry alone, so its backward pass multiplies each entry of the incoming "
        "gradient by one slope. A deep network multiplies many such slopes, which is why their size matters.",
        (_activations_compared,),
        {
            "sigmoid": "Sigmoid",
            "tanh": "Tanh",
            "relu": "ReLU",
            "leaky_relu": "Leaky ReLU",
            "softplus": "Softplus",
            "silu": "SiLU",
            "gelu": "GELU",
            "elu": "ELU",
        },
    ),
    Chapter(
        "Optimisers",
        "A backward pass gives the gradients. An optimiser turns them into a change of the parameters.",
        (descent.plain_descent, descent.momentum, descent.against_pytorch),
    ),
    Chapter(
        "Losses",
        "A loss is the one number from which every backward pass starts. Regression mostly uses the squared "
        "error. Classification turns scores into probabilities, and compares those with the labels.",
        models={
            "mse": "Mean squared error",
            "cross_entropy": "Cross-entropy",
            "entropy": "Entropy",
            "kl_divergence": "Kullback–Leibler divergence",
            "softmax": "Softmax",
            "softmax_cross_entropy": "Softmax with cross-entropy",
        },
    ),
    Chapter(
        "Initialisation",
        "Initial weights that are too small let a signal die out on its way through the layers, and ones "
        "that are too large blow it up. Equal ones never come apart.",
        (initialisation.variances, initialisation.symmetry),
    ),
    Chapter(
        "Regularisation",
        "A model that follows its training set too closely does badly on new data. Penalties on the "
        "weights, and noise in the units, hold it back.",
        (learning.bias_and_variance,),
        {"l1_penalty": "The L1 penalty", "l2_weight_decay": "The L2 penalty", "dropout": "Dropout"},
    ),
    Chapter(
        "Convolutional networks",
        "A feature of an image is local, and may appear anywhere. A convolution therefore applies the same "
        "small kernel at every position, and the kernel’s gradient adds up over all of them. Pooling then "
        "lowers the resolution.",
        models={
            "conv2d": "Convolution",
            "max_pool2d": "Max pooling",
            "avg_pool2d": "Average pooling",
            "lenet5": "LeNet-5",
        },
    ),
    Chapter(
        "Recurrent networks",
        "A recurrent network applies the same weights at every step of a sequence, and carries a state from "
        "one step to the next. Its backward pass is a recurrence too, which runs from the last step to the "
        "first.",
        (_memories_compared,),
        {
            "rnn": "The plain recurrent network",
            "rnn_language_model": "A language model",
            "rnn_linear": "A linear recurrent network",
            "gru": "The gated recurrent unit",
            "gru_torch": "The gated recurrent unit in PyTorch",
            "lstm": "Long short-term memory",
        },
    ),
    Chapter(
        "Normalisation, attention and variants of the LSTM",
        "The same few rules carry over to normalisation, to attention and to variants of the LSTM. A mean "
        "or a variance ties entries together, so that each one’s gradient gets a term from all the others.",
        models={
            "layer_norm": "Layer normalisation",
            "rms_norm": "RMS normalisation",
            "batch_norm": "Batch normalisation",
            "attention": "Attention",
            "lstm_peephole": "An LSTM with peepholes",
            "lstm_layer_norm": "An LSTM with layer normalisation",
        },
    ),
    Chapter(
        "Common slips",
        "These mistakes are easy to make in lecture notes, and most of them give code that runs. Every "
        "number in the counterexamples was computed when this book was built.",
        slips.SLIPS,
    ),
)
