"""Models that between them use every kind of node, and the programs that check a report's looks."""

import html
import json
import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import showgrad as sg
from showgrad import sigmoid, stack, tanh


@sg.model(Q="B T d", K="B S d", V="B S e", mask="T S: mask")
def attention(Q, K, V, mask):
    scores = Q @ K.transpose(-1, -2) / Q.shape[-1] ** 0.5
    A = torch.softmax(scores.masked_fill(mask == 0, float("-inf")), dim=-1)
    return A @ V


@sg.model(x="N 1 12 12", K="O 1 3 3", b="O", W="9*O C", y="N: index C")
def convolutional(x, K, b, W, y):
    h = F.leaky_relu(F.conv2d(x, K, b, padding=1))
    p = F.avg_pool2d(F.max_pool2d(h, 2), 2)
    logits = p.flatten(1) @ W
    loss = F.cross_entropy(logits, y)
    return loss


@sg.model(tokens="T B: index V", targets="T B: index V", E="V D", W="D+H 4*H", W_out="H V")
def language_model(tokens, targets, E, W, W_out):
    h = torch.zeros(tokens.shape[1], W_out.shape[0])
    c = torch.zeros(tokens.shape[1], W_out.shape[0])
    loss = 0
    for t in range(len(tokens)):
        gates = torch.cat([E[tokens[t]], h], dim=1) @ W
        i, f, g, o = gates.chunk(4, dim=1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
        loss = loss + F.cross_entropy(h @ W_out, targets[t])
    return loss


@sg.model(x="T D", f="H", g="H", W1="D H", U1="H H", W2="D H", U2="H H")
def bidirectional(x, f, g, W1, U1, W2, U2):
    for x_t in x:
        f = tanh(x_t @ W1 + f @ U1)
    for x_t in reversed(x):
        g = tanh(x_t @ W2 + g @ U2)
    return f * g


@sg.model(x="n", A="n n", theta_1="")
def pairwise(x, A, theta_1):
    D = x[:, None] - x[None, :]
    K = sg.exp(-theta_1 * D**2)
    return x @ A @ x + sg.sum(sg.max(K * A, axis=0))


@sg.model(x="B T D", W_q="D G E")
def rearranged(x, W_q):
    q = np.einsum("btd,dge->bgte", x, W_q)
    s = np.einsum("bgte,bgse->bgts", q, q)
    d = np.diagonal(np.flip(np.cumsum(s, axis=2), 1), axis1=2, axis2=3)
    return np.concatenate([d, np.var(s, axis=2)], axis=0)[:, :, 1:].transpose(2, 0, 1)


@sg.model(input_sequence="T B D", previous_hidden_state="B D", recurrent_weight_matrix="D D", scale="D")
def long_winded(input_sequence, previous_hidden_state, recurrent_weight_matrix, scale, eps=1e-5):
    states = []
    for observation in input_sequence:
        mixed = previous_hidden_state @ recurrent_weight_matrix
        previous_hidden_state = sg.where(
            observation * mixed + scale > previous_hidden_state,
            sg.gelu(mixed * observation + scale) / sg.sqrt(mixed**2 + observation**2 + scale**2 + eps),
            sigmoid(observation) * tanh(previous_hidden_state * scale) - sg.exp(-(mixed**2) * observation**2),
        )
        states.append(previous_hidden_state)
    return stack(states)


MODELS = {
    each.name: each
    for each in (attention, convolutional, language_model, bidirectional, pairwise, rearranged, long_winded)
}


@cache
def derived(name):
    return sg.differentiate(MODELS.get(name) or sg.catalog[name])


@pytest.fixture(scope="session")
def derivation_of():
    return derived


@pytest.fixture(params=[*MODELS, "lstm", "softmax_cross_entropy", "sigmoid"])
def derivation(request):
    return derived(request.param)


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture
def pdflatex(tmp_path):
    """Compiles LaTeX, fails on any error or overfull box, and gives the PDF."""
    command = [program("pdflatex"), "-interaction=nonstopmode", "-no-shell-escape", "main.tex"]

    def compiled(source):
        (tmp_path / "main.tex").write_text(source, encoding="utf-8")
        log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace").stdout
        assert [line for line in log.splitlines() if line.startswith(("!", "Overfull"))] == []
        return (tmp_path / "main.pdf").read_bytes()

    return compiled


@pytest.fixture
def pdftotext():
    command = program("pdftotext")

    def extracted(pdf, *options):
        return subprocess.run(
            [command, *options, "-", "-"], input=pdf, capture_output=True, check=True
        ).stdout.decode()

    return extracted


@pytest.fixture
def chromium(tmp_path):
    """Opens a page in a frame as wide as a phone, and gives what a script makes of its `document`."""
    command = [program("chromium"), "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]
    command += ["--disable-background-networking", f"--user-data-dir={tmp_path / 'profile'}"]

    def evaluated(page, script):
        (tmp_path / "phone.html").write_text(
            f"<script>function measure(document) {{ {script} }}</script>"
            '<iframe style="width: 360px; height: 700px; border: 0" scrolling="no" '
            "onload=\"document.title = '[' + JSON.stringify(measure(this.contentDocument)) + ']'\" "
            f'srcdoc="{html.escape(page)}"></iframe><meta charset="utf-8">',
            encoding="utf-8-sig",
        )
        dom = subprocess.run(
            [*command, (tmp_path / "phone.html").as_uri()], capture_output=True, check=True, timeout=120
        )
        return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom.stdout.decode())[1]))[0]

    return evaluated
