"""Seeded random templates against Jinja, as Transformers sets it up."""

import json
import os
import random
import subprocess
import warnings
from collections import Counter
from copy import deepcopy
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

VARIABLES = {
    "s": ' Straße, it\'s "ΟΔΟΣ" <b>\n\tof é-x 😀\u00a0',
    "n": 7,
    "r": [0.1, 1e16, 1e-05, -2.5, 123456789.125, 3.0],
    "words": ["b", "A", "a", "", "10"],
    "d": {"b": 1, "items": [None, True], "A": {"x": "\x00\x7f\u200b"}, "e": {}},
    "rows": [{"k": 2, "v": "x"}, {"k": 1, "v": "Y"}, {"k": 2}],
}
LEAVES = {
    "S": [
        "s",
        "'a'",
        "' '",
        "''",
        "'a,b,,c'",
        "'1.5'",
        "'-12'",
        r"'\t\x41\u00e9\q'",
        '"it" "s"',
        "words[1]",
    ],
    "N": ["n", "0", "1", "2", "-1", "-3", "true", "2.5", "1_0", "r[0]", "r.1", "r[2]", "1e3"],
    "L": ["words", "r", "[]", "[3, 1, 2]", "(1,)", "('a', 'b')", "range(4)", "d['items']"],
    "D": ["d", "{}", "{'a': 1, 2: none, 'a': 3}", "rows[0]", "dict(a=1, **rows[1])"],
    "R": ["rows"],
    "X": ["none", "missing", "d.missing", "false", "d.items", "d.pop", "s.zfill"],
}
# Each capital after $ stands for an expression of that kind, and $X for any.
FORMS = {
    "S": """$S + $S; $X ~ $X; $S * $N; $S[$N]; $S[$N:$N]; $S[::$N]; $S.strip(); $S.lstrip($S)
        $S.rstrip($S); $S.replace($S, $S); $S.replace($S, $S, $N); $S.upper(); $S.title()
        $S.capitalize(); $X|lower; $X|title; $X|capitalize; $X|trim; $X|trim($S); $X|string
        $X|tojson; $X|tojson(indent=$N); $X|tojson(ensure_ascii=true, sort_keys=true); $S|safe
        $D|tojson(separators=(',', ':')); $L|join; $L|join($X); $S.join($L); $X|replace($X, $X)
        $S|indent; $S|indent($N, true, blank=$N); '%s-%d%%' % ($X, $N); '{}{{{a}'.format($X, a=$X)
        '%s'|format($X); $S|reverse; $R|join(',', attribute='v')
        strftime_now('%A %a %b %B %F %y')""",
    "N": """$N + $N; $N - $N; $N * $N; $N / $N; $N // $N; $N % $N
        $N ** 2; -$N; +$N; $X|length; $X|int
        $X|float; $X|int(5); $N|abs; $L|sum; $S.find($S); $S.count($S); $L.count($X); $L.index($X)
        $X == $X; $X != $X; $N < $N <= $N; $S > $S; $L >= $L; $X in $X; $S not in $S; not $X
        $S.startswith($S); $S.endswith(($S, $S)); $X is string; $X is not defined; $X is sequence
        $X is iterable; $X is mapping; $X is number; $X is integer; $X is float; $X is none
        $X is true; $X is boolean; $X is callable; $N is odd
        $N is divisibleby 3; $X is sameas false
        $X is in $L; $X is eq($X)""",
    "L": """[$X, $X]; ($X, $X); $L + $L; $L * $N; $L[$N:]; $L[$N:$N:$N]; $S.split(); $S.split($S)
        $S.split(none, $N); $S.rsplit($S, $N); $S.rsplit(none, $N)
        $S.splitlines(); $X|list; $L|sort
        $L|sort(reverse=true); $L|sort(case_sensitive=true); $L|unique|list; $L|reverse|list
        $L|select|list; $L|reject('string')|list; $L|map('string')|list; $L|select('>', $N)|list
        $D|dictsort; $D|items|list; $D.keys()|list; $D.values()|list; $D.items()|list; $L|select
        range($N, $N, $N)|list; $R|map(attribute='v')|list
        $R|map(attribute='v', default=$X)|list""",
    "D": "{$S: $X, $S: $X}; dict($D, z=$X); $R|first; $R[$N]; $R|max(attribute='k')",
    "R": """$R|selectattr('v')|list; $R|rejectattr('k', 'equalto', $N)|list; $R[::-1]
        $R|sort(attribute='k', reverse=$N is odd); $R|unique(attribute='k')|list""",
    "X": """$X if $X else $X; $X if $X; $X and $X; $X or $X; $X|default($X); $X|d($X, true); $X[$X]
        $D.b; $D.get($S); $D.get($S, $X); $L|first; $L|last; $L|min; $L|max; $X.k; $L[$N]""",
}


def expression(draw, kind="X", depth=3):
    if kind == "X" or draw.random() < 0.03:
        kind = draw.choice("SSNNLLDRX")
    if depth == 0 or draw.random() < 0.15:
        return draw.choice(LEAVES[kind])
    first, *rest = draw.choice(FORMS[kind].replace("\n", ";").split(";")).strip().split("$")
    text = first + "".join(
        expression(draw, part[0], draw.randrange(depth)) + part[1:] for part in rest
    )
    return f"({text})" if draw.random() < 0.7 else text


def statements(draw, depth=3, in_loop=False):
    def tag(text, marks="%%"):
        before, after = draw.choices(["", "", "", " ", "\n", "\n  ", "x \r\n\t", "\n\n"], k=2)
        signs = draw.choices(["", "", "-", "+" * (marks != "{}")], k=2)
        return f"{before}{{{marks[0]}{signs[0]} {text} {signs[1]}{marks[1]}}}{after}"

    def block(opening, is_loop=False):
        return tag(opening) + statements(draw, depth - 1, is_loop)

    def value():
        names = ["a", "b", "n", "ns.a", "a ~ b", "a is defined", "ns.a is odd"]
        names += [
            "loop.index",
            "loop.last",
            "loop.revindex",
            "loop.previtem",
            "loop.nextitem",
        ] * in_loop
        return draw.choice(names) if draw.random() < 0.8 else expression(draw, depth=1)

    name = draw.choice("abn")
    choices = [
        lambda: tag(value(), "{}"),
        lambda: tag("note", "##"),
        lambda: tag(f"set {name} = {value()}"),
        lambda: tag(f"set a, b = {value()}, {value()}"),
        lambda: tag("set ns.a = ns.a + 1"),
        lambda: tag(draw.choice(["break", "continue"]) if in_loop else "set b = 1"),
    ]
    loop = f"for {name} in {draw.choice(['words', '[]', 'd'])}{draw.choice(['', ' if ns.a < 3'])}"
    blocks = [
        lambda: (
            block(f"if {value()}", in_loop)
            + block(f"elif {value()}", in_loop)
            + block("else", in_loop)
            + tag("endif")
        ),
        lambda: block(f"if {value()}", in_loop) + tag("endif"),
        lambda: block(loop, True) + block("else") + tag("endfor"),
        lambda: block(f"set {name} | trim") + tag("endset"),
        lambda: block("filter upper") + tag("endfilter"),
        lambda: block("generation") + tag("endgeneration"),
        lambda: (
            block(f"macro f({name}, c={value()})")
            + "{{ c }}"
            + tag("endmacro")
            + tag(f"f({value()})", "{}")
        ),
    ]
    return "".join(
        draw.choice(choices + blocks * (depth > 0))() for _ in range(draw.randrange(1, 4))
    )


def rendered_by_jinja(template):
    with warnings.catch_warnings(action="ignore"):
        try:
            return _compile_jinja_template(template).render(
                deepcopy(VARIABLES)
            )  # `indent` can change a list
        except Exception:  # a template can raise anything
            return None


@pytest.mark.parametrize(
    ("count", "make"),
    [
        (10000, lambda draw: "{{ " + expression(draw) + " }}"),
        (2000, lambda draw: "{% set ns = namespace(a=0) %}" + statements(draw)),
    ],
    ids=["expressions", "statements"],
)
def test_against_jinja(count, make):
    templates = [make(random.Random(seed)) for seed in range(count)]
    lines = "".join(json.dumps({"template": t, "variables": VARIABLES}) + "\n" for t in templates)
    driver = Path(os.environ["SCULL"]).parent / "tests/chat_driver"
    done = subprocess.run([driver], input=lines, capture_output=True, text=True, check=True)
    outcomes, different = Counter(), []
    for template, line in zip(templates, done.stdout.splitlines(), strict=True):
        ours, theirs = json.loads(line).get("text"), rendered_by_jinja(template)
        if ours == theirs:
            outcomes["both fail" if ours is None else "equal"] += 1
        elif ours is None:
            outcomes["refused"] += 1
        else:
            different.append((template, ours, theirs))
    print(outcomes)
    assert not sorted(different, key=lambda case: len(case[0]))[:20]
    assert outcomes["equal"] > count / 2
    assert outcomes["refused"] < outcomes["equal"] / 10
