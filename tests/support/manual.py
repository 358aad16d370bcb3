"""The pages of the manual, and the examples in them."""

import re

from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def python_examples():
    """Each example by its first line, which is a comment with the name to save it under."""
    found = [code for path in PAGES for code in blocks(path.read_text("utf-8"), r"py\w*")]
    examples = {code.splitlines()[0].removeprefix("# "): code for code in found}
    assert len(examples) == len(found), "two examples have the same name"
    return examples
