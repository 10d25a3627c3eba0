"""The manual's pages, by their paths in docs/ without the suffix, and the code in them."""

import os
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCULL = Path(os.environ["SCULL"]).resolve()
PAGES = {"../README": ROOT / "README.md"} | {
    path.relative_to(ROOT / "docs").as_posix().removesuffix(".md"): path
    for path in sorted(ROOT.glob("docs/**/*.md"))
}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)


def blocks(page, *languages):
    return [text for name, text in FENCE.findall(PAGES[page].read_text()) if name in languages]
