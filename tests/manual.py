"""The manual's code blocks. A word after the language says where a command is run; see docs/testing.md."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(.*?)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    # The second-level heading that it stands under.
    section: str
    kind: str
    text: str

    def __str__(self) -> str:
        return f"{self.page.name}:{self.line}"


def blocks(page: Path) -> list[Block]:
    text = page.read_text()

    def block(found: re.Match[str]) -> Block:
        before = text[: found.start()]
        section = ["", *re.findall(r"^## (.*)", before, re.MULTILINE)][-1]
        return Block(page, before.count("\n") + 1, section, found[1], found[2])

    return [block(found) for found in FENCE.finditer(text)]


def of_kind(kind: str) -> list[Block]:
    return [block for page in PAGES for block in blocks(page) if block.kind == kind]


def check_outputs(page: Path, kind: str, printed: str) -> None:
    """What the page shows after its blocks of that kind must have been printed, line for line."""
    lines = "\n" + "".join(line.rstrip() + "\n" for line in printed.splitlines())
    for command, shown in itertools.pairwise(blocks(page)):
        if (command.kind, shown.kind) == (kind, "text output"):
            assert "\n" + shown.text in lines, f"{shown} was not printed:\n{printed}"


def manifest_of(block: Block) -> list[Any]:
    """The block's documents. A part of a spec is completed with the rest of the example's."""
    documents = list(yaml.safe_load_all(block.text))
    if "kind" in documents[0]:
        return documents
    _, stack = yaml.safe_load_all((ROOT / "examples/equities.yaml").read_text())
    del stack["spec"]["credentials"]
    stack["spec"] |= documents[0].get("spec", documents[0])
    return [stack]
