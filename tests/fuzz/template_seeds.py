"""Seeds for the targets in templates.c."""

import json

PART = "\n--part--\n"

TEMPLATES = [
    "a {#- b #} {%+ if x.n > 1 and not x.z %}\n c {%- elif x %}d{% else +%}e{% endif -%}\r\n",
    "{% for k, v in x.items() if k != 'n' %}{{ loop.index, loop.last, loop.nextitem, v }}"
    "{% if v is none %}{% continue %}{% elif loop.revindex0 %}{% break %}{% endif %}"
    "{% else %}{{ x.keys() | list }}{{ x.get('q', 1) }}{% endfor %}",
    "{% set ns = namespace(a=x.s) %}{% set ns.a = ns.a ~ 1.5e3 %}{% set b | upper %}{{ ns.a }}"
    "{% endset %}{% generation %}{{ b[1:-1] + b[::-2] }}{% endgeneration %}",
    "{% macro f(n, m=2) %}{{ f(n - 1, m=m) if n else m ** 3 // 2 % 5 / 4 }}{% endmacro %}{{ f(3) }}"
    "{% filter trim %} a {% endfilter %}{{ dict([(1, 2)], a=-x.n, **x) }}{{ range(*[9])[1] }}",
    "{{ x | tojson(indent=2, sort_keys=true, ensure_ascii=true) }}{{ x }}{{ '\\x41\\u00e9\\1\\n' }}"
    "{{ x | tojson(separators=(',', ':')) | safe + '<' }}{{ strftime_now('%a %-d %B %Y') }}",
    "{{ x.s.split(' ', 1) + x.s.rsplit() + x.s.splitlines() }}"
    "{{ x.s.strip('a').title().find('b') }}"
    "{{ x.s.startswith(('a', 'b')) }}{{ '-'.join(x.s).replace('-', '', 2).count('a') }}"
    "{{ '%s %d%%' % (x, 1) }}{{ '{} {a}'.format(1, a=2) }}{{ x.s | title | indent(2) | lower }}",
    "{{ x.l | map(attribute='a', default=0) | unique | sort(reverse=true) | join(',') }}"
    "{{ x.l | selectattr('a', 'in', [1]) | list | length }}{{ x | dictsort | first | last }}"
    "{{ [1, 2] | reject('odd') | map('string') | map('int') | sum }}{{ [2, 1] | max | abs }}"
    "{{ x | items | reverse }}{{ '1.5' | float | d(2) }}{{ 1 < 2 <= 2 not in [1] * 2 }}",
]


def jinja():
    x = {"n": 2, "z": None, "s": "a ßΣ\nb'", "l": [{"a": 1}, {"b": [True, 0.1]}]}
    for template in TEMPLATES:
        yield (template + PART + json.dumps(x)).encode()


def records():
    def said(role, content, **more):
        return {"role": role, "content": content, **more}

    call = {"id": "1", "function": {"name": "a", "arguments": '{"b": 1}'}}
    turns = [
        said("developer", [{"type": "text", "text": "b"}]),
        said("user", "a</s>"),
        said("assistant", None, tool_calls=[call], reasoning="b"),
        said("tool", {"a": 1}, tool_call_id="1"),
        said("assistant", "ab", weight=0),
        said("user", 12),
        said("assistant", ""),
    ]
    chat = {"messages": turns, "tools": '[{"name": "a"}]', "chat_template_kwargs": {"a": True}}
    shared = [{"from": "human", "value": "a"}, {"from": "function_call", "value": '{"name": "a"}'}]
    pair = {"Prompt": "a", "completion": "b", "label": True}
    for record in (
        chat,
        pair,
        {"prompt": turns[1:2], "completion": turns[-1:], "system": "b"},
        {"conversations": shared, "documents": [{"a": "b"}]},
        {"instruction": "a", "input": "b", "output": "ab", "history": [["a", "b"]]},
        {"text": "<s>ab</s>"},
    ):
        yield json.dumps(record).encode()
    turn = "{{ m.content }}{{ m.tool_calls }}</s>"
    tagged = "{% generation %}" + turn + "{% endgeneration %}"
    for body, end in (turn, "{{ '<s>' if add_generation_prompt else eos_token }}"), (tagged, ""):
        source = "{{ tools }}{% for m in messages %}<s>" + body + "{% endfor %}" + end
        named = [{"name": name, "template": source} for name in ("default", "tool_use")]
        for record, template in (chat, named), (pair, source):
            config = {"chat_template": template, "eos_token": {"content": "</s>"}}
            yield (json.dumps(record) + PART + json.dumps(config)).encode()
    yield (json.dumps(pair) + PART + "{}").encode()
