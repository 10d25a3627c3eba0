"""Writes the pages of docs/reference that come from the source. Usage: write_reference.py SCULL

The options come from the command's --help, the C interface from scull.h, and the Python interface
from the package. tests/docs fails when a page is out of date.
"""

import ast
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "docs/reference"
NOTICE = "<!-- scripts/write_reference.py writes this page from {}. Edit that, not this. -->"
# Each page begins at the paragraph of scull.h that has this text.
C_PAGES = {
    "c-context": ("tensors, contexts and replicas", "#define SCULL_VERSION"),
    "c-graph": ("graphs", "-- Graph --"),
    "c-ops": ("ops, losses and layers", "*scull_constant("),
    "c-model": ("models", "-- Model --"),
    "c-files": ("ONNX files and tokenizers", "-- ONNX --"),
    "c-direct": ("direct calls, and checking a device", "-- Direct calls --"),
    "c-jobs": ("jobs", "-- Jobs --"),
}
COMMENT = re.compile(r"^/\*(.*?)\*/$\n?", re.S | re.M)


def escaped(prose: str) -> str:
    """Markdown that shows the prose as it is, with names as code."""
    parts = re.split(r"(`[^`]*`|\b(?:scull|SCULL)_\w+|(?<!\w)--[a-z][\w-]*)", prose)
    parts[::2] = [re.sub(r"[*<|\\]", r"\\\g<0>", part) for part in parts[::2]]
    parts[1::2] = [f"`{part.strip('`')}`" for part in parts[1::2]]
    return "".join(parts)


def options_page(scull: str) -> str:
    def help_of(*words: str) -> str:
        return subprocess.check_output([scull, *words, "--help"], encoding="utf-8")

    groups: dict[str, dict[tuple[str, str], list[str]]] = {}
    commands = re.findall(r"^  ([a-z]+)  ", help_of(), re.M)
    for command in commands:
        for title, rows in re.findall(
            r"^(\w.*):\n((?:  --.*\n(?:   .*\n)*)+)", help_of(command), re.M
        ):
            for option, text in re.findall(r"^  (--\S+(?: \S+)?)(.*\n(?:   .*\n)*)", rows, re.M):
                row = option, " ".join(text.split())
                groups.setdefault(title, {}).setdefault(row, []).append(command)
    lines = ["# Options", "", NOTICE.format("src/config/options.c and cli/help.c"), ""]
    lines += [
        "These are the rows of `scull COMMAND --help`. [The commands](commands.md) and",
        "[Training](training.md) give the rules behind them. In C and Python, a job has the same",
        "options, except that the device and its threads are those of the context.",
    ]
    for title, table in groups.items():
        lines += ["", f"## {title}", "", "| Option | Meaning | Commands |", "|---|---|---|"]
        for (option, text), users in table.items():
            name, meaning = option.replace("|", "\\|"), escaped(text[0].upper() + text[1:])
            lines.append(f"|`{name}`|{meaning}|{'all' if users == commands else ', '.join(users)}|")
    return "\n".join(lines) + "\n"


def prose_of(comment: str) -> str:
    """A comment's sentences, and the items of its list."""
    paragraphs = re.split(r"\n\n|\n(?=- )", re.sub(r"\n \* ?", "\n", comment).strip())
    texts = [escaped(" ".join(paragraph.split())) for paragraph in paragraphs]
    return "\n\n".join(textwrap.fill(text, 100, break_on_hyphens=False) for text in texts)


def blocks_of(paragraph: str) -> Iterator[str]:
    """Some declarations that no empty line parts, each after its comment."""
    if section := re.fullmatch(r"/\* -+ (.*?) -+ \*/", paragraph):
        yield f"## {section[1]}"
        return
    code = re.sub(r"/\*.*?\*/", "", paragraph, flags=re.S)
    names = re.findall(r"(?:#define |^typedef \w+ |\b(?=\w+\())((?:scull|SCULL)_\w+)", code, re.M)
    if names:
        shown = ", ".join(f"`{name}`" for name in names[:3])
        yield f"### {shown}{' and others' * (len(names) > 3)}"
    for place, part in enumerate(COMMENT.split(paragraph)):
        if part.strip():
            yield prose_of(part) if place % 2 else f"```c\n{part.rstrip()}\n```"


def c_pages() -> dict[str, str]:
    header = (ROOT / "include/scull/scull.h").read_text("utf-8")
    rules = header[header.index("These rules hold") : header.index("*/")]
    body = header[header.index("#define SCULL_VERSION") : header.rindex("#ifdef __GNUC__")]
    pages: dict[str, list[str]] = {}
    blocks: list[str] = []
    for paragraph in re.split(r"\n\n(?=\S)", body.strip()):
        for page, (title, start) in C_PAGES.items():
            if start in paragraph:
                blocks = pages[page] = [f"# C reference: {title}", NOTICE.format("scull.h")]
                blocks.append(
                    "This is a part of [`scull.h`](../../include/scull/scull.h). "
                    "[The C library](library.md) explains how the parts fit, and links to the rest."
                )
                blocks += [prose_of(rules)] * (len(pages) == 1)
        blocks += blocks_of(paragraph)
    assert pages.keys() == C_PAGES.keys(), "scull.h has lost the start of a page"
    return {page: "\n\n".join(blocks) + "\n" for page, blocks in pages.items()}


def signature_of(function: ast.FunctionDef) -> str:
    arguments = function.args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    is_property = any(ast.unparse(mark) == "property" for mark in function.decorator_list)
    listed = re.sub(r"^self(, )?", "", ast.unparse(arguments))
    return function.name + ("" if is_property else f"({listed})")


def python_page() -> str:
    package = ROOT / "python/scull"
    trees = [ast.parse(path.read_text("utf-8")) for path in sorted(package.glob("*.py"))]
    public = re.findall(
        r'"(\w+)"', (package / "__init__.py").read_text("utf-8").split("__all__")[1]
    )
    nodes = [node for tree in trees for node in tree.body if getattr(node, "name", "") in public]

    def text_of(node: ast.FunctionDef | ast.ClassDef) -> str:
        return escaped(" ".join((ast.get_docstring(node) or "").split()))

    def item(function: ast.FunctionDef, name: str = "") -> str:
        signature = signature_of(function).replace("__init__", name)
        return f"- `{signature}`: {text_of(function)}".removesuffix(": ")

    lines = ["# Python reference", "", NOTICE.format("python/scull"), ""]
    lines += [
        "[Python](python.md) explains the package, and has the jobs, such as `scull.train`.",
        "A method with no description here is [the C function](library.md) of the same name.",
    ]
    lines += ["", "## Functions", "", *(item(n) for n in nodes if isinstance(n, ast.FunctionDef))]
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            lines += ["", f"## {node.name}", "", text_of(node), ""]
            for member in node.body:
                if isinstance(member, ast.FunctionDef):
                    if member.name == "__init__" or member.name[0] != "_":
                        lines.append(item(member, node.name))
                elif isinstance(member, ast.AnnAssign | ast.Assign):
                    target = re.split(r"[:=]", ast.unparse(member))[0]
                    names = [f"`{name}`" for name in re.findall(r"\b[a-z]\w*", target)]
                    lines += [f"- {', '.join(names)}"] * bool(names)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).rstrip() + "\n"


def pages_from_source(scull: str) -> dict[Path, str]:
    pages = {"options": options_page(scull), **c_pages(), "python-api": python_page()}
    return {FOLDER / f"{name}.md": text for name, text in pages.items()}


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for path, text in pages_from_source(sys.argv[1]).items():
        path.write_text(text, "utf-8")
