"""Every format is valid, keeps within its page, and prints the user's text as typed."""

import html
import re

import pypandoc
import pytest
import sympy
import typst

import showgrad as sg
from showgrad import reports
from showgrad.reports import formats
from showgrad.reports.document import Code, Document, Items, Section, Strong, Table, paragraph
from showgrad.reports.expressions import expression

AWKWARD = r"100% of $x_1$ & \input{secret} #1 <script>alert(1)</script> [a](b) *c* a--b ~^ @d // `e` ]"
A4_WIDTH, MARGIN = 595.3, 70.8


def awkward_document(text):
    blocks = [paragraph(text), Items([[Strong(text)]]), Table(["x"], [[[text]]]), paragraph(Code(text))]
    return Document(text, [Section(text, blocks)])


def squashed(text):
    return re.sub(r"\s|\u200b", "", text)


@pytest.mark.parametrize(
    "style", [{"detail": "full"}, {"notation": "bar", "time": "superscript", "figures": False}]
)
def test_latex_compiles_with_no_overfull_line(derivation, style, pdflatex):
    assert pdflatex(reports.latex(derivation, **style)).startswith(b"%PDF")


@pytest.mark.parametrize("name", ["lstm", "long_winded", "convolutional"])
def test_a_fragment_fits_a_plain_article_with_only_the_ams_packages(name, derivation_of, pdflatex, tmp_path):
    fragment = reports.latex(derivation_of(name), fragment=True)
    assert r"\documentclass" not in fragment
    (tmp_path / "part.tex").write_text(fragment, encoding="utf-8")
    host = (
        r"\documentclass[12pt]{article}\usepackage{amsmath,amssymb}\begin{document}\input{part}\end{document}"
    )
    assert pdflatex(host).startswith(b"%PDF")


def test_nothing_in_the_pdf_runs_into_the_margin(derivation, pdftotext):
    words = pdftotext(reports.render(derivation, ".pdf", detail="full"), "-bbox")
    overhang = 5  # Typst lets punctuation hang.
    assert max(map(float, re.findall(r'xMax="([\d.]+)"', words))) < A4_WIDTH - MARGIN + overhang


def test_html_fits_a_phone_and_offers_each_equation_s_latex(derivation_of, chromium):
    derivation = derivation_of("lstm")
    page = reports.render(derivation, ".html").decode()
    assert not re.search(r'(src|href)="(?!data:|#)|url\((?!data:)', page)
    found = chromium(
        page,
        """
        const all = (selector) => [...document.querySelectorAll(selector)];
        let copied;
        const clipboard = {writeText: (text) => copied = text};
        Object.defineProperty(document.defaultView.navigator, "clipboard", {value: clipboard});
        all("#eq2 ~ .tag input")[0].click();
        return {
            width: document.documentElement.scrollWidth,
            scrolling: all(".right, p, .line").filter((box) => box.scrollWidth > box.clientWidth + 2).length,
            shown: all(".source").filter((each) => each.offsetHeight).map((each) => each.textContent),
            dead: all("a").filter((a) => !document.getElementById(a.getAttribute("href").slice(1))).length,
            copied,
        };
        """,
    )
    second = r"\mathbf{i}_{t} = \sigma(\mathbf{a}_{t}^{i})"
    assert found == {"width": 360, "scrolling": 0, "shown": [second], "dead": 0, "copied": second}


def test_pandoc_reads_all_the_mathematics_in_the_markdown(derivation):
    markdown = reports.render(derivation, ".md", detail="full", figures=False).decode()
    page = pypandoc.convert_text(markdown, "html", "gfm", ["--mathml", "--fail-if-warnings"])
    assert page.count('display="block"') == markdown.count("$$") // 2
    assert "$" not in page


def test_the_bars_of_an_absolute_value_hug_their_contents_in_the_pdf(pdftotext):
    value = expression(sympy.Abs(-sympy.Symbol("x"), evaluate=False))
    assert "|−𝑥|" in pdftotext(formats.write(Document("", [paragraph(value)]), ".pdf"))


def test_html_uses_only_letters_and_accents_that_its_font_can_set(derivation_of):
    page = reports.render(derivation_of("gru"), ".html", figures=False).decode()
    assert "𝐖" in page
    assert "<mover>" not in page
    assert not re.search("[𝑨-𝒛\u0300-\u036f]", page)


def test_text_stays_text_in_latex(pdflatex, pdftotext):
    pdf = pdflatex(formats.write(awkward_document(AWKWARD), ".tex").decode())
    assert squashed(pdftotext(pdf, "-raw")).count(squashed(AWKWARD)) == 6


def test_latex_takes_any_character(pdflatex, pdftotext):
    text = "σ′(x) ⊙ Wᵀ h̃ naïve Привет 🙂 \beta " + "https://example.org/" + "long" * 40
    printed = pdftotext(pdflatex(formats.write(awkward_document(text), ".tex").decode()))
    assert all(each in printed for each in ("σ", "naïve", r"\beta", "[U+1F642]"))


def test_text_stays_text_in_the_pdf(pdftotext):
    pdf = formats.write(awkward_document(AWKWARD + '"); #panic() //'), ".pdf")
    assert squashed(pdftotext(pdf, "-raw")).count(squashed(AWKWARD)) == 6


def test_text_stays_text_in_html():
    page = formats.write(awkward_document(AWKWARD), ".html").decode()
    assert "<script" not in page
    assert html.unescape(page).count(AWKWARD) == 7


@pytest.mark.parametrize("text", [AWKWARD, "- not a list", "1. not a list", "# not a heading"])
def test_text_stays_text_in_markdown(text):
    markdown = formats.write(awkward_document(text), ".md").decode()
    page = pypandoc.convert_text(markdown, "html", "gfm", ["--wrap=none"])
    assert html.unescape(page).count(text) == 6
    assert "<script" not in page


def chinese_model():
    def layer(输入, W):
        """双曲正切的一层"""
        return sg.tanh(输入 @ W)

    return sg.differentiate(sg.model(layer, 输入="B D", W="D H"))


def test_chinese_prints_with_a_system_font(pdftotext):
    if not re.search("CJK|Han|Hei|Song|Ming", " ".join(typst.Fonts().families())):
        pytest.skip("no Chinese font is installed")
    printed = pdftotext(reports.render(chinese_model(), ".pdf"))
    assert "双曲正切的一层" in printed
    assert printed.count("输入") > 3


def test_without_a_chinese_font_the_error_names_one(monkeypatch):
    compile_ = typst.compile
    monkeypatch.setattr(
        typst, "compile", lambda *given, **named: compile_(*given, **named | {"ignore_system_fonts": True})
    )
    with pytest.raises(sg.Error, match="install Noto Serif CJK"):
        reports.render(chinese_model(), ".pdf")


def test_chinese_in_latex_asks_for_its_package():
    source = reports.latex(chinese_model())
    assert r"\chinese{双曲正切的一层}" in source
    assert r"\usepackage{CJKutf8}" in source
