"""Train an LSTM to predict the next character of a multiplication table in words, and let it recite."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import training
from training import Arrays

import showgrad as sg

lstm = sg.catalog["lstm"]
UNITS = "zero one two three four five six seven eight nine"
TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
TENS = "twenty thirty forty fifty sixty seventy eighty"
LENGTH, BATCH, HIDDEN = 48, 32, 64
SETTINGS: Arrays = {"lr": 1.0, "momentum": 0.9}


def in_words(number: int) -> str:
    if number < 20:
        return f"{UNITS} {TEENS}".split()[number]
    return TENS.split()[number // 10 - 2] + (f"-{in_words(number % 10)}" if number % 10 else "")


FACTS = [
    f"{in_words(a)} times {in_words(b)} is {in_words(a * b)}." for a in range(2, 10) for b in range(2, 10)
]
TEXT = "\n".join(np.random.default_rng(0).choice(FACTS, 4000))
ALPHABET = sorted(set(TEXT))
GATES = {
    f"{kind}{gate}": shape for gate in "ifoc" for kind, shape in (("W_x", "V H"), ("W_h", "H H"), ("b_", "H"))
}
SHAPES = {"x": "T B: index V", **GATES, "W_hq": "H V", "b_q": "V"}


@sg.model(**SHAPES)
def scores(x, W_xi, W_hi, b_i, W_xf, W_hf, b_f, W_xo, W_ho, b_o, W_xc, W_hc, b_c, W_hq, b_q):
    """The scores of the next character, after each one of x."""
    start = sg.zeros((x.shape[1], len(b_i)))
    tokens = sg.one_hot(x, len(b_q))
    h = lstm(tokens, start, start, W_xi, W_hi, b_i, W_xf, W_hf, b_f, W_xo, W_ho, b_o, W_xc, W_hc, b_c)
    return h @ W_hq + b_q


@sg.model(**SHAPES, y="T B: index V")
def loss(x, y, W_xi, W_hi, b_i, W_xf, W_hf, b_f, W_xo, W_ho, b_o, W_xc, W_hc, b_c, W_hq, b_q):
    o = scores(x, W_xi, W_hi, b_i, W_xf, W_hf, b_f, W_xo, W_ho, b_o, W_xc, W_hc, b_c, W_hq, b_q)
    return sg.cross_entropy(sg.flatten(o, 0, 1), sg.flatten(y))


def encoded(text: str) -> Any:
    return np.searchsorted(ALPHABET, list(text))


def initial(dtype: Any = np.float64) -> Arrays:
    """Xavier's variance for the weights. Biases are zero, but for the forget gate's, which starts it open."""
    rng, sizes, parameters = np.random.default_rng(0), {"V": len(ALPHABET), "H": HIDDEN}, {}
    for name, declared in list(SHAPES.items())[1:]:
        shape = tuple(sizes[each] for each in declared.split())
        drawn = (
            training.weights(rng, shape, 2 / sum(shape)) if len(shape) == 2 else np.full(shape, name == "b_f")
        )
        parameters[name] = drawn.astype(dtype)
    return parameters


def batches() -> Iterator[Arrays]:
    """Stretches of the text that start at a line break, and the same one character later."""
    tokens, rng = encoded(TEXT), np.random.default_rng(1)
    breaks = np.flatnonzero(tokens[: -LENGTH - 1] == ALPHABET.index("\n"))
    while True:
        positions = np.arange(LENGTH)[:, None] + rng.choice(breaks, BATCH)
        yield {"x": tokens[positions], "y": tokens[positions + 1]}


def completed(kernel: sg.Kernel, parameters: Arrays, prompt: str) -> str:
    """The prompt, continued with the likeliest character up to a full stop."""
    while not prompt.endswith(".") and len(prompt) < LENGTH:
        prompt += ALPHABET[kernel(encoded(f"\n{prompt}")[:, None], **parameters)[-1, 0].argmax()]
    return prompt


def main() -> None:
    options = training.command_line(__doc__, "language-model", steps=3000)
    optimiser = sg.SGD(initial(np.float32), **SETTINGS)
    kernel = sg.kernel(loss, options.backend, wrt=optimiser.parameters)
    losses = training.train(kernel, optimiser, batches(), options.steps)
    training.plot(losses, "A character-level LSTM", options.plot)
    writer = sg.kernel(scores, options.backend, wrt=[])
    answers = [completed(writer, optimiser.parameters, fact[: fact.index(" is ")]) for fact in FACTS]
    print(*answers[::9], sep="\n")
    print(f"It has learned {len(set(answers) & set(FACTS))} of the {len(FACTS)} products by heart.")


if __name__ == "__main__":
    main()
