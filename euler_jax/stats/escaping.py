"""A user's label as text in LaTeX or in Markdown."""

import re
import unicodedata

# A bare pdfLaTeX lacks these in text, or would take them from a bitmap font, which is Type 3.
_MATHEMATICS = {
    # Unicode spells lambda without the b.
    **{
        letter: "\\" + case(unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA"))
        for case, letters in ((str.lower, "αβγδεζηθικλμνξπρστυφχψω"), (str.title, "ΓΔΘΛΞΠΣΦΨΩ"))
        for letter in letters
    },
    **dict(zip("ϵϕµ$", (r"\epsilon", r"\phi", r"\mu", r"\$"), strict=True)),
    **dict(zip("≤≥≠≈∈∝→←", (r"\leq", r"\geq", r"\neq", r"\approx", r"\in", r"\propto", r"\to", r"\gets"), strict=True)),
    **dict(zip("±·÷√∞†§", (r"\pm", r"\cdot", r"\div", r"\surd", r"\infty", r"\dagger", r"\S"), strict=True)),
    "\N{MINUS SIGN}": "-",
    "\N{MULTIPLICATION SIGN}": r"\times",
    "\N{PRIME}": "'",
    "°": r"^\circ",
    **{sign: f"^{plain}" for sign, plain in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-", strict=True)},
    **{sign: f"_{plain}" for sign, plain in zip("₀₁₂₃₄₅₆₇₈₉", "0123456789", strict=True)},
}
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after a row's \\ they would be its arguments
    **{sign: f"${command}$" for sign, command in _MATHEMATICS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
}


def latex_text(label: str) -> str:
    """TeX needs an accent joined to its letter, and stops at a sign that prints nothing."""
    signs = filter(str.isprintable, unicodedata.normalize("NFC", label))
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(_LATEX.get(sign, sign) for sign in signs))  # no ligatures


def markdown_text(label: str) -> str:
    return re.sub(r"[\\`*|\[\]$<>&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", label)
