"""Checks that the public interface is not broken by accident.
Usage: check_interface.py SCULL [--record]

include/interface.txt has a line for each function, field, number and option that programs may rely
on, and --record adds the new ones. A line may go or change only where users gain by it, and they
must be told what to do. So write the upgrade step in CHANGELOG.md first, with the name in
backquotes. --record then lets that line go, while the entry is not yet committed.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast, c_generator

ROOT = Path(__file__).resolve().parents[1]
INCLUDE = ROOT / "include"
STANDARD_TYPES = "bool size_t int32_t uint32_t int64_t uint64_t"


def text_of(node: Any, *, keeps_name: bool = False) -> str:
    """Without the names of parameters, which no program depends on."""
    inner = node
    while hasattr(inner, "type") and not isinstance(inner, c_ast.TypeDecl):
        for parameter in getattr(getattr(inner, "args", None), "params", []):
            text_of(parameter)
        inner = inner.type
    if not keeps_name:
        inner.declname = None
    return str(c_generator.CGenerator().visit(node))


def facts_of_type(name: str, body: Any) -> Iterator[str]:
    if isinstance(body, c_ast.Enum):
        number = -1
        for item in body.values.enumerators:
            number = (
                int(c_generator.CGenerator().visit(item.value), 0) if item.value else number + 1
            )
            yield f"enum {name}: {item.name} = {number}"
        return
    for place, field in enumerate(body.decls):
        yield f"struct {name}: {place} is {text_of(field, keeps_name=True)}"
    if body.decls[0].name != "size":
        yield f"struct {name}: has no size, so it stays at {len(body.decls)} fields"


def facts_of_headers(folder: Path) -> Iterator[str]:
    text = "".join((folder / name).read_text("utf-8") for name in ("scull.h", "device.h"))
    text = re.sub(r"/\*.*?\*/|#ifdef .*?#endif", "", text, flags=re.DOTALL)
    for name, value in re.findall(r"^#define (\w+) +(.*\S)", text, flags=re.MULTILINE):
        if not name.endswith("_VERSION"):
            yield f"#define {name} {value}"
    prelude = "".join(f"typedef int {name};" for name in STANDARD_TYPES.split())
    code = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
    for node in CParser().parse(prelude + code).ext[len(STANDARD_TYPES.split()) :]:
        body = node.type.type if isinstance(node.type, c_ast.TypeDecl) else node.type
        if getattr(body, "decls", None) or getattr(body, "values", None):
            yield from facts_of_type(node.name or body.name or "{}", body)
        else:
            yield text_of(node, keeps_name=True)


def facts_of_command(scull: str) -> Iterator[str]:
    def listed(pattern: str, *words: str) -> list[str]:
        help_text = subprocess.check_output([scull, *words, "--help"], text=True)
        return re.findall(pattern, help_text, flags=re.MULTILINE)

    for command in listed(r"^  ([a-z]+)  "):
        for line in listed(r"^  (--[\w-]+(?: \S+)?)", command):
            option, _, value = line.partition(" ")
            choices = value.split("|") if value.islower() else [value and "VALUE"]
            yield from (f"scull {command} {option} {choice}".strip() for choice in choices)


def is_unlisted(scull: str, line: str) -> bool:
    """Whether it is an option that the command takes, though its help has no use for it."""
    if not re.fullmatch(r"scull \w+ --[\w-]+( VALUE)?", line):
        return False
    words = line.replace(" VALUE", "=1").split()[1:]
    return not subprocess.run([scull, *words, "--help"], capture_output=True).returncode


def name_in(line: str) -> str:
    """The option, number, struct or function that a line is about."""
    found = re.search(r"--[\w-]+|SCULL_\w+|(?<=^struct )\w+|scull_\w+(?=\(|$)", line)
    return found[0] if found else line


def new_in_changelog() -> str:
    """The lines that the last commit lacks. An old entry explains no new break."""
    old = subprocess.run(["git", "show", "HEAD:CHANGELOG.md"], cwd=ROOT, capture_output=True)
    if old.returncode:
        return ""
    lines = set((ROOT / "CHANGELOG.md").read_text("utf-8").splitlines())
    return "\n".join(lines - set(old.stdout.decode().splitlines()))


def fields_in_padding(promised: list[str], new: list[str]) -> Iterator[str]:
    """An old program's `size` covers the padding at its struct's end, which may hold anything."""
    for line in new:
        field = re.fullmatch(r"(struct \w+): (\d+) is (.*)", line)
        if field and not re.search(r"\*|\b(u?int64_t|double|size_t)\b", field[3]):
            before = f"{field[1]}: {int(field[2]) - 1} is "
            if any(old.startswith(before) for old in promised):
                yield line


def main(scull: str, records: bool) -> None:
    record = INCLUDE / "interface.txt"
    promised = record.read_text("utf-8").splitlines()
    present = [*facts_of_headers(INCLUDE / "scull"), *facts_of_command(scull)]
    present += [line for line in promised if line not in present and is_unlisted(scull, line)]
    gone = [line for line in promised if line not in present]
    steps = new_in_changelog() if records else ""
    broken = [line for line in gone if not re.search(rf"`{re.escape(name_in(line))}[` ]", steps)]
    new = [line for line in present if line not in promised]
    if broken:
        remedy = "Restore them, or give the upgrade step in CHANGELOG.md and then use --record."
        lines = ["Programs rely on these, which are gone or have changed:", *broken]
        sys.exit("\n  ".join(lines) + f"\n{remedy}")
    if hidden := list(fields_in_padding(promised, new)):
        sys.exit("\n  ".join(["A struct must grow by a field of eight bytes first:", *hidden]))
    if new and not records:
        sys.exit("\n  ".join([f"These are new. Promise them with --record, into {record}:", *new]))
    if new or gone:
        record.write_text("".join(f"{line}\n" for line in present), "utf-8")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:] == ["--record"])
