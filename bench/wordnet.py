"""Records for each task on texts, from Princeton's WordNet 3.0 as Debian's wordnet-base has it.

The definitions, their classes and their words are the lexicographers' own. The tags are made up by
a rule: a run of capitalized words is an entity if WordNet has it as a person, a place or a group.
"""

import json
import random
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

NOUNS = Path("/usr/share/wordnet/data.noun")
CLASSES = {4: "act", 6: "artifact", 7: "attribute", 9: "cognition", 10: "communication"}
CLASSES |= {11: "event", 14: "group", 26: "state"}
ENTITIES = {18: "PER", 15: "LOC", 17: "LOC", 14: "ORG"}
Record = dict[str, Any]


@dataclass
class Sense:
    lexicon: int  # the number of its lexicographer's file
    words: list[str]
    gloss: str  # the definition, and any examples

    @property
    def definition(self) -> str:
        return self.gloss.split('; "')[0]


@cache
def senses() -> list[Sense]:
    found = []
    for line in NOUNS.read_text("utf-8").splitlines():
        if not line.startswith(" "):
            fields, _, gloss = line.partition(" | ")
            _, lexicon, _, count, *rest = fields.split()
            words = [word.replace("_", " ") for word in rest[: 2 * int(count, 16) : 2]]
            found.append(Sense(int(lexicon), words, gloss.strip()))
    random.Random(0).shuffle(found)
    return found


def classified() -> list[Record]:
    return [
        {"text": s.gloss, "label": CLASSES[s.lexicon]} for s in senses() if s.lexicon in CLASSES
    ]


def tagged() -> list[Record]:
    kinds = {w: ENTITIES[s.lexicon] for s in senses() if s.lexicon in ENTITIES for w in s.words}
    records = []
    for sense in senses():
        words, tags = re.findall(r"\w+|[^\w\s]", sense.gloss), list[str]()
        while (at := len(tags)) < len(words):
            names = [" ".join(words[at : at + n]) for n in (3, 2, 1) if words[at][0].isupper()]
            name = next((name for name in names if name in kinds), None)
            tags += [f"B-{kinds[name]}", *[f"I-{kinds[name]}"] * name.count(" ")] if name else ["O"]
        if set(tags) != {"O"}:
            records.append({"tokens": words, "ner_tags": tags})
    return records


def related() -> list[Record]:
    by_word = {s.words[0]: s.definition for s in senses()}
    by_definition = {definition: word for word, definition in by_word.items()}
    return [{"anchor": word, "positive": text} for text, word in by_definition.items()]


def judged() -> list[Record]:
    """Each word's definition, among three of other words in the same lexicographer's file."""
    records: list[Record] = []
    for lexicon in CLASSES:
        alike = [s for s in senses() if s.lexicon == lexicon]
        for group in zip(*[iter(alike)] * 4, strict=False):
            records += [
                {"query": group[0].words[0], "passage": s.definition, "label": int(s is group[0])}
                for s in group
            ]
    queries = {r["query"]: records[i : i + 4] for i, r in enumerate(records) if not i % 4}
    return [r for q in random.Random(0).sample(sorted(queries), len(queries)) for r in queries[q]]


TASKS = {
    "text-classification": classified,
    "token-classification": tagged,
    "embedding": related,
    "reranking": judged,
}


def write(path: Path, records: list[Record]) -> str:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return str(path)
