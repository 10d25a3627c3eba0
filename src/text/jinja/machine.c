/* machine.c: errors, counted memory, and calls of builtins. */
#include "formats/quote.h"
#include "text/jinja/value.h"

#include <stdio.h>

SC_PRINTF(4, 0)
static void stop(machine *m, scull_status status, const char *ending, const char *format,
                 va_list args) {
    if (m->status) return;
    char cause[SC_MESSAGE_SIZE / 2];
    vsnprintf(cause, sizeof cause, format, args);
    m->status =
        sc_fail(m->region->host, status, "%s, line %d: %s%s", m->name, m->line, cause, ending);
}

value sc_jinja_fail(machine *m, const char *format, ...) {
    va_list args;
    va_start(args, format);
    stop(m, SCULL_ERR_DATA, "", format, args);
    va_end(args);
    return undefined(NULL);
}

value sc_jinja_refuse(machine *m, const char *format, ...) {
    va_list args;
    va_start(args, format);
    stop(m, SCULL_ERR_UNSUPPORTED, " is not supported", format, args);
    va_end(args);
    return undefined(NULL);
}

value sc_jinja_exceed(machine *m, int64_t limit, const char *unit) {
    return sc_jinja_refuse(m, "going past the limit of %lld %s", (long long)limit, unit);
}

value sc_jinja_misuse(machine *m, const char *use, value v) {
    if (v.kind == UNDEFINED && v.name)
        return sc_jinja_fail(m, "%s cannot take '%s', which is undefined", use,
                             sc_printable_of(v.name).chars);
    return sc_jinja_fail(m, "%s cannot take %s", use, sc_jinja_kind_name(v));
}

void *sc_jinja_alloc(machine *m, int64_t count, size_t size) {
    m->memory += sc_min(count, SC_JINJA_MOST_MEMORY) * (int64_t)size + (int64_t)sizeof(max_align_t);
    if (m->memory > SC_JINJA_MOST_MEMORY)
        sc_jinja_exceed(m, SC_JINJA_MOST_MEMORY, "bytes of memory");
    if (m->status) return NULL;
    void *memory = sc_region_alloc(m->region, (size_t)count, size);
    if (!memory) m->status = SCULL_ERR_MEMORY;
    return memory;
}

bool sc_jinja_reserve(machine *m, void *pointer_to_array, int64_t *capacity, int64_t count,
                      int64_t needed, size_t size) {
    if (needed <= *capacity) return !m->status;
    int64_t larger = sc_max(sc_max(needed, 4), 2 * *capacity);
    void *old, *array = sc_jinja_alloc(m, larger, size);
    if (!array) return false;
    memcpy(&old, pointer_to_array, sizeof old);
    if (count) memcpy(array, old, (size_t)count * size);
    memcpy(pointer_to_array, &array, sizeof array);
    *capacity = larger;
    return true;
}

const builtin *sc_jinja_find(const builtin *table, value name) {
    for (; table->name; table++)
        if (is_word(name, table->name)) return table;
    return NULL;
}

static void bind_arguments(machine *m, const builtin *b, call *c) {
    int64_t taken = 0, count = 0;
    for (int i = 0; i < MOST_PARAMETERS; i++) c->arguments[i] = (value){.kind = ABSENT};
    for (const char *rest = b->parameters; *rest; count++) {
        string name = {.chars = rest, .size = (int64_t)strcspn(rest, "|")};
        rest += name.size + (rest[name.size] == '|');
        const value *given = count < c->positional.count
                                 ? &c->positional.items[count]
                                 : sc_jinja_member(m, &c->named, (value){STRING, .string = &name});
        if (given) c->arguments[count] = *given, taken++;
        if (!given && count < b->required)
            sc_jinja_fail(m, "'%s' needs its argument '%.*s'", b->name, (int)name.size, name.chars);
    }
    if (taken < c->positional.count + c->named.count / 2)
        sc_jinja_refuse(m, "giving '%s' other arguments than (%s)", b->name, b->parameters);
}

value sc_jinja_invoke(machine *m, const builtin *b, call *c) {
    if (b->parameters) bind_arguments(m, b, c);
    c->variant = b->variant;
    if (!descend(m)) return undefined(NULL);
    value result = b->run(m, c);
    m->depth--;
    return result;
}
