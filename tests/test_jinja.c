/* test_jinja.c: the template language. tests/finetune compares it with Jinja on random templates.
 */
#include "base/os.h"
#include "support/fixture.h"
#include "text/jinja/jinja.h"

#include <stdlib.h>

static char shown[1024];

/* In `shown`, the data's text is within «», and a generation's within ⟦⟧. */
static void show(const sc_jinja_output *o, bool marks_data) {
    char *to = shown;
    *to = 0;
    for (int64_t i = 0, at = 0; i < o->run_count && o->size < 200; at = o->runs[i++].end) {
        bool is_data = marks_data && o->runs[i].origin, is_tagged = o->runs[i].is_generation;
        to += sprintf(to, "%s%s%.*s%s%s", is_tagged ? "⟦" : "", is_data ? "«" : "",
                      (int)(o->runs[i].end - at), o->text + at, is_data ? "»" : "",
                      is_tagged ? "⟧" : "");
    }
}

static scull_status render_in(scull_context *in, const char *source, bool marks_data) {
    json_t *s = json_string(" a,é\n"),
           *d = json_pack("{sis[nb]sf}", "b", 1, "items", true, "A", 1e-5);
    sc_jinja_variable variables[] = {{"s", s, 1, NULL}, {"d", d, 2, NULL}, {"bos", s, 0, NULL}};
    sc_jinja_input input = {variables, COUNT(variables), .today = {2024, 2, 29}, .most_steps = 0};
    sc_region region = {.host = sc_host_of(in)};
    const sc_jinja *template;
    sc_jinja_output output;
    if (strstr(source, "{# few steps #}")) input.most_steps = 10000;
    scull_status status =
        sc_jinja_compile(&region, "t", source, (int64_t)strlen(source), &template);
    if (!status) status = sc_jinja_render(template, &input, &region, &output);
    if (!status) show(&output, marks_data);
    sc_region_free(&region);
    json_decref(s);
    json_decref(d);
    return status;
}
#define RENDER(source) render_in(context, source, false)

static const char *const known[][2] = {
    {"a\r\n  {% if 1 %}\n b\n\t{#- c #}\n{% endif +%}\n {{- 1 -}} \n2\n\n", "a\n b12\n"},
    {" {%+ set x = 1 %} {{ '\\x41\\u00e9\\q' \"}}\" }}", "  Aé\\q}}"},
    {"{{ 1 if 0 else 1 + 2 * -5 // 4 * 2 + 1, -7 % 3, 2 ** 10, 7 / 2 }}", "(-4, 2, 1024, 3.5)"},
    {"{{ 'a' + s | trim + 'b' }} {{ 1 < 2 < 2 }} {{ '' or none }} {{ 1 == 1.0 and 'a' in s }}",
     "aa,éb False None True"},
    {"{{ d }} {{ [s, \"'\", 1e16, 100.0, missing] }}",
     "{'b': 1, 'items': [None, True], 'A': 1e-05} [' a,é\\n', \"'\", 1e+16, 100.0, Undefined]"},
    {"{{ d | tojson }}{{ s | tojson }}{{ '<😀' | tojson(ensure_ascii=true) }}",
     "{\"b\": 1, \"items\": [null, true], \"A\": 1e-05}\" a,é\\n\"\"<\\ud83d\\ude00\""},
    {"{{ {'b': [1], 'a': {}} | tojson(indent=1, sort_keys=true) }}",
     "{\n \"a\": {},\n \"b\": [\n  1\n ]\n}"},
    {"{{ d.items is callable }} {{ d['items'][-1] }} {{ d.c }}{{ d.get('c', 2) }} {{ d.pop is "
     "defined }}",
     "True True 2 False"},
    {"{{ s[3] }}{{ s[1:-2] }}{{ s.strip()[::-1] }}{{ s | length }}{{ [1, 2, 3][::2] }}",
     "éa,é,a5[1, 3]"},
    {"{{ s.split(',') }}{{ ' a b c '.rsplit(none, 1) }}{{ s.replace('a', 'bb').find('é') }}",
     "[' a', 'é\\n'][' a b', 'c']4"},
    {"{{ 'straße' | upper }} {{ 'ΟΔΟΣ' | capitalize }} {{ \"it's x-y\" | title }}",
     "STRASSE Οδος It's X-Y"},
    {"{{ '%s=%d' % ('a', 1) }} {{ '{}{x}'.format(1, x=2) }} {{ 'a\\nb' | indent(1) }}",
     "a=1 12 a\n b"},
    {"{{ '<' | safe + '<' }} {{ '<' | safe ~ '<' }} {{ '2.5' | int }} {{ 'x' | float }}",
     "<&lt; << 2 0.0"},
    {"{{ d | dictsort | map('first') | join('-') }} {{ ['b', 'A', 'a'] | sort | unique | list }}",
     "A-b-items ['A', 'b']"},
    {"{{ [d, {}] | selectattr('b', 'eq', 1) | map(attribute='b') | sum }}{{ 'x' if [] | select }}",
     "1x"},
    {"{% set x = 1 %}{% for i in 'ab' %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}", "1a1b1"},
    {"{% set n = namespace(x=0) %}{% for i in range(9) if n.x < 2 %}{% set n.x = i %}{{ i }}{% "
     "endfor %}",
     "012"},
    {"{% for k, v in d.items() if k != 'items' %}{{ loop.index, loop.last, loop.previtem }}{% "
     "endfor %}",
     "(1, False, Undefined)(2, True, ('b', 1))"},
    {"{% for i in [1, 2, 3, 4] %}{% if i == 2 %}{% continue %}{% elif i == 4 %}{% break %}{% endif "
     "%}{{ i }}{% endfor %}{% for i in missing %}{% else %}e{% endfor %}",
     "13e"},
    {"{% macro f(n, m=n + 1) %}{{ f(n - 1) if n }}{{ m }}{% endmacro %}{{ f(2, **{'m': 9}) | "
     "length }}{{ f(*[2]) }}",
     "3123"},
    {"{% macro f() %}{{ s }}{% endmacro %}{{ f() }}{% set s | upper %}x{% endset %}{{ f() }}", "X"},
    {"{{ strftime_now('%a %-d %B %Y, %d %b %y-%m %H') }}{{ s | nothing if false }}",
     "Thu 29 February 2024, 29 Feb 24-02 00"},
};

TEST(it_renders_as_jinja_does) {
    for (int i = 0; i < COUNT(known); i++) {
        OK(RENDER(known[i][0]));
        assert_string_equal(shown, known[i][1]);
    }
}

TEST(bytes_keep_their_origins) {
    static const char *const cases[][2] = {
        {"{{ '<' + s | trim + '>' ~ bos[1] }}", "<«a,é»>a"},
        {"{{ ('x' + s + 'y')[2:].split(',') | join('|') | upper }}", "«A»|«É\n»Y"},
        {"{{ ('<' ~ s).replace('a', 'b').strip() }}{{ ('xy' ~ s)[::-1][3:] }}", "<« »b«,éa »yx"},
        {"{{ {'k': 'x' ~ s, 'v': d['items']} | tojson }}",
         "{\"k\": \"x« a,é\\n»\", \"v\": «[null, true]»}"},
        {"{% macro f(x) %}({{ '%s.' % x }}){% endmacro %}{{ f(d | first) }}", "(«b».)"},
        {"{% set t %}1{% generation %}2{{ s[1] }}{% endgeneration %}3{% endset %}{{ t[1:] }}",
         "⟦2⟧⟦«a»⟧3"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        OK(render_in(context, cases[i][0], true));
        assert_string_equal(shown, cases[i][1]);
    }
}

TEST(what_it_lacks_is_refused_by_name) {
    static const char *const cases[][2] = {
        {"\n\n{% include 'x' %}", "t, line 3: the tag 'include' is not supported"},
        {"{{ 1 }}\n{{ '\n' ~\n s | wordwrap }}", "line 4: the filter 'wordwrap'"},
        {"{{ s is upper }}", "the test 'upper'"},
        {"{{ s.zfill(3) }}", "the method 'zfill'"},
        {"{{ s.startswith('a', 1) }}", "'startswith'"},
        {"{{ s.__class__ }}", "'__class__'"},
        {"{% for i in s recursive %}{% endfor %}", "recursive"},
        {"{% for i in s %}{{ loop.cycle(1) }}{% endfor %}", "loop.cycle"},
        {"{% macro f() %}{{ varargs }}{% endmacro %}", "'varargs'"},
        {"{{ s | map('upper') }}", "printing a generator"},
        {"{% set g = s | select %}{{ g | first }}{{ g | first }}", "second use"},
        {"{% for i in 'a' %}{% for j in 'b' %}{{ s }}{% endfor %}{% set s = 1 %}{% endfor %}",
         "'s' within a block that sets it later"},
        {"{% set n = namespace() %}{% for i in s %}{% macro f() %}{% endmacro %}{% set n.f = f "
         "%}{% endfor %}{{ n.f() }}",
         "calling a macro after"},
        {"{{ 2 ** 64 }}", "64 bits"},
        {"{{ '%5s' % s }}", "%5"},
        {"{{ strftime_now('%U') }}", "%U"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        REFUSED(RENDER(cases[i][0]), SCULL_ERR_UNSUPPORTED, cases[i][1]);
}

TEST(faults_name_their_cause) {
    static const char *const cases[][2] = {
        {"{{ raise_exception('No ' ~ 1 ~ '\\x1b') }}", "the template says: No 1\\x1b"},
        {"{{ 'a' + d.content }}", "'content', which is undefined"},
        {"{{ missing.x }}", "'missing'"},
        {"{{ 'a' + 1 }}", "a string and an integer"},
        {"{{ 1 // 0 }}", "zero"},
        {"{% set d.x = 1 %}", "a dict"},
        {"{% set a, b = [1] %}", "1 values"},
        {"{% if 1 %}\n{% endfor %}", "line 2: the tag 'endfor' is out of place"},
        {"{% if 1 %}", "expected endif"},
        {"{% break %}", "out of place"},
        {"{{ 'a }}", "never closed"},
        {"{# a", "never closed"},
        {"{{ (1 }}", "never closed"},
        {"\xff", "UTF-8"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        REFUSED(RENDER(cases[i][0]), SCULL_ERR_DATA, cases[i][1]);
}

#define DOUBLING(start, times, step)                                                               \
    "{% set n = namespace(x=" start ") %}{% for i in range(" times ") %}{% set n.x = " step        \
    " %}{% endfor %}"

TEST(a_template_cannot_ask_for_endless_work) {
    static const char *const cases[][2] = {
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "400 levels of depth"},
        {DOUBLING("[]", "500", "[n.x]") "{{ n.x }}", "levels of depth"},
        {"{# few steps #}{% for i in range(200) %}{% for j in range(200) %}{% endfor %}{% endfor "
         "%}",
         "10000 steps"},
        {"{# few steps #}" DOUBLING("[]", "99", "[n.x, n.x]") "{{ n.x | tojson }}", "steps"},
        {"{% set x = 'a' * 1024 * 1024 %}{% for i in range(600) %}{{ 'b' in x }}{% endfor %}",
         "33554432 steps"},
        {DOUBLING("'ab'", "99", "n.x + n.x"), "33554432 bytes of text"},
        {DOUBLING("'a' * 1024 * 1024", "999", "n.x + ''"), "268435456 bytes of memory"},
        {"{{ range(100001) }}", "100000 items"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        REFUSED(RENDER(cases[i][0]), SCULL_ERR_UNSUPPORTED, "limit of", cases[i][1]);
    char *source = calloc(SC_JINJA_LONGEST_SOURCE + 2, 1);
    assert_non_null(source);
    for (const char *mark = "(-["; *mark; mark++) {
        memset(stpcpy(source, "{{ "), *mark, 200);
        memset(source + 203, *mark == '-' ? ' ' : ')', 200);
        memcpy(source + 403, "}}", 3);
        REFUSED(RENDER(source), SCULL_ERR_UNSUPPORTED, "64 levels of nesting");
    }
    memset(source, 'a', SC_JINJA_LONGEST_SOURCE + 1);
    REFUSED(RENDER(source), SCULL_ERR_UNSUPPORTED, "bytes of source");
    free(source);
}

static int64_t allocations_left, allocations_held;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    void *memory;
    (void)user;
    if (!allocations_left-- || !(memory = sc_system_allocate(NULL, bytes, alignment))) return NULL;
    allocations_held++;
    return memory;
}

static void release(void *user, void *memory) {
    (void)user;
    allocations_held--;
    sc_system_release(NULL, memory);
}

TEST(any_allocation_may_fail) {
    scull_options options = {sizeof options, "ref", .allocate = allocate, .release = release};
    scull_context *rationed;
    allocations_left = -1;
    OK(scull_open(&options, &rationed));
    for (int64_t allowed = 0, i = 0, held = allocations_held; i < COUNT(known); allowed++) {
        allocations_left = allowed;
        scull_status status = render_in(rationed, known[i][0], false);
        assert_int_equal(status, allocations_left < 0 ? SCULL_ERR_MEMORY : SCULL_OK);
        assert_int_equal(allocations_held, held);
        if (!status) i++, allowed = -1;
    }
    scull_close(rationed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(it_renders_as_jinja_does, "ref"),
        ON_DEVICE(bytes_keep_their_origins, "ref"),
        ON_DEVICE(what_it_lacks_is_refused_by_name, "ref"),
        ON_DEVICE(faults_name_their_cause, "ref"),
        ON_DEVICE(a_template_cannot_ask_for_endless_work, "ref"),
        ON_DEVICE(any_allocation_may_fail, "ref"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
