/* value.h: a template's values, which behave as Python's do, and the machine that holds them.
 *
 * The machine keeps its first error. After that every call gives some harmless value at once, so
 * only loops and writes to new memory need a check. Values never change, but for namespaces. */
#ifndef SC_JINJA_VALUE_H
#define SC_JINJA_VALUE_H

#include "base/shape.h"
#include "text/jinja/jinja.h"

#include <string.h>

typedef enum value_kind {
    UNDEFINED,
    ABSENT, /* an argument that was not given */
    NONE,
    BOOLEAN,
    INTEGER,
    REAL,
    STRING,
    LIST, /* from here to GENERATOR, each has `list` */
    TUPLE,
    RANGE,
    VIEW,      /* of a dict's keys, values or items */
    GENERATOR, /* what map and select give: always true, with no length, and good for one use */
    DICT,
    NAMESPACE,
    LOOP,
    MACRO,
    FUNCTION
} value_kind;

typedef struct string {
    const char *chars;
    int64_t size;
    const sc_jinja_run *runs;  /* NULL if all of it has the value's origin */
    int32_t run_count, offset; /* a part shares the whole's runs, from that byte on */
} string;

typedef struct value {
    uint8_t kind;
    bool is_safe; /* Jinja's Markup, which escapes the HTML in what is added to it */
    uint32_t origin;
    union {
        const char *name; /* of what is undefined, or NULL */
        int64_t integer;  /* of a boolean too */
        double real;
        const string *string;
        struct list *list; /* a dict's or namespace's keys and values take turns */
        struct loop *loop;
        const struct macro *macro;
        const struct function *function;
    };
} value;

typedef struct list {
    value *items;
    int64_t count, capacity;
    bool is_spent;
} list;

/* A string in the making. Start as {0}. */
typedef struct builder {
    char *chars;
    sc_jinja_run *runs;
    int64_t size, capacity, run_count, run_capacity;
} builder;

typedef struct machine {
    sc_region *region;
    const char *name;
    int line, depth;
    int64_t steps, most_steps, memory;
    sc_date today;
    scull_status status;
} machine;

enum { MOST_PARAMETERS = 4, BYTES_IN_A_STEP = 16 };

typedef struct call {
    value self;      /* a method's object, or what a filter or test is applied to */
    list positional; /* as they were given */
    list named;      /* names and values take turns */
    value arguments[MOST_PARAMETERS]; /* in the order of the builtin's parameters */
    int variant;
} call;

/* A filter, test, method or global function. A table of them ends with {0}. */
typedef struct builtin {
    const char *name;
    value (*run)(machine *m, const call *c);
    const char *parameters; /* such as "old|new|count"; NULL if it takes any */
    int required, variant;
} builtin;

typedef struct function {
    const char *name;
    const builtin *builtin; /* NULL for one that Python has and we lack */
    value self;
} function;

static inline value undefined(const char *name) { return (value){UNDEFINED, .name = name}; }
static inline value none(void) { return (value){.kind = NONE}; }
static inline value boolean(bool truth) { return (value){BOOLEAN, .integer = truth}; }
static inline value integer(int64_t number) { return (value){INTEGER, .integer = number}; }
static inline bool is_whole(value v) { return v.kind == BOOLEAN || v.kind == INTEGER; }
static inline bool is_number(value v) { return is_whole(v) || v.kind == REAL; }
static inline bool is_indexed(value v) { return v.kind >= LIST && v.kind <= RANGE; }
static inline bool is_given(value v) { return v.kind != ABSENT && v.kind != NONE; }
static inline double real_of(value v) { return v.kind == REAL ? v.real : (double)v.integer; }
static inline bool is_word(value v, const char *word) {
    return v.kind == STRING && (size_t)v.string->size == strlen(word) &&
           !memcmp(v.string->chars, word, strlen(word));
}

/* machine.c. Those that fail give an undefined value, false or NULL. */
value sc_jinja_fail(machine *m, const char *format, ...) SC_PRINTF(2, 3);
/* For what Jinja can do and we cannot. It adds "is not supported". */
value sc_jinja_refuse(machine *m, const char *format, ...) SC_PRINTF(2, 3);
value sc_jinja_exceed(machine *m, int64_t limit, const char *unit);
value sc_jinja_misuse(machine *m, const char *use, value v);
void *sc_jinja_alloc(machine *m, int64_t count, size_t size);
/* Makes room for `needed` items in an array that holds `count`. */
bool sc_jinja_reserve(machine *m, void *pointer_to_array, int64_t *capacity, int64_t count,
                      int64_t needed, size_t size);
static inline bool spend(machine *m, int64_t steps) {
    if ((m->steps += steps) > m->most_steps) sc_jinja_exceed(m, m->most_steps, "steps");
    return !m->status;
}
/* If it gives true, take 1 off the depth afterwards. */
static inline bool descend(machine *m) {
    if (m->depth == SC_JINJA_MOST_DEPTH) sc_jinja_exceed(m, m->depth, "levels of depth");
    if (!spend(m, 1)) return false;
    m->depth++;
    return true;
}
const builtin *sc_jinja_find(const builtin *table, value name); /* or NULL */
value sc_jinja_invoke(machine *m, const builtin *b, call *c);

/* value.c */
const char *sc_jinja_kind_name(value v);
value sc_jinja_real(machine *m, double number);
void sc_jinja_push(machine *m, list *to, value item);
value sc_jinja_collection(machine *m, value_kind kind, list items);
value *sc_jinja_member(machine *m, const list *dict, value key); /* or NULL */
void sc_jinja_set_member(machine *m, list *dict, value key, value item);
list sc_jinja_pairs(machine *m, const list *dict); /* as tuples */
list sc_jinja_iterate(machine *m, value v);        /* not to be changed */
int64_t sc_jinja_length(machine *m, value v);
bool sc_jinja_is_true(value v);
value sc_jinja_from_json(machine *m, const sc_jinja_variable *variable);

/* strings.c. Places are in bytes. */
value sc_jinja_string(machine *m, const char *chars, int64_t size, uint32_t origin); /* no copy */
value sc_jinja_word(machine *m, const char *word);
const char *sc_jinja_chars(machine *m, value text); /* a copy with a closing zero */
value sc_jinja_part(machine *m, value text, int64_t start, int64_t end);
uint32_t sc_jinja_origin_at(value text, int64_t at);
void sc_jinja_put(machine *m, builder *to, const char *chars, int64_t size, uint32_t origin);
void sc_jinja_put_word(machine *m, builder *to, const char *word, uint32_t origin);
void sc_jinja_put_code(machine *m, builder *to, int32_t code, uint32_t origin);
void sc_jinja_put_part(machine *m, builder *to, value text, int64_t start, int64_t end);
value sc_jinja_finish(machine *m, const builder *from);
int32_t sc_jinja_next_code(const string *s, int64_t *at);
int32_t sc_jinja_previous_code(const string *s, int64_t *at);
bool sc_jinja_is_space(int32_t code);
int64_t sc_jinja_search(machine *m, value text, int64_t from, value part); /* or -1 */

/* print.c */
void sc_jinja_print(machine *m, builder *to, value v); /* as Python's str */
value sc_jinja_text(machine *m, value v);
value sc_jinja_tojson(machine *m, const call *c);

/* operators.c */
typedef enum operation {
    ADD,
    SUBTRACT,
    JOIN,
    MULTIPLY,
    DIVIDE,
    FLOOR_DIVIDE,
    MODULO,
    POWER,
    EQUAL,
    UNEQUAL,
    LESS,
    AT_MOST,
    GREATER,
    AT_LEAST,
    IN,
    NOT_IN
} operation;
extern const char *const sc_jinja_operators[NOT_IN + 1];
value sc_jinja_operate(machine *m, operation op, value a, value b);
bool sc_jinja_equal(machine *m, value a, value b);
int sc_jinja_compare(machine *m, value a, value b); /* below, at or above 0 */
/* Items in the order of their keys; equal ones stay in theirs. */
list sc_jinja_sort(machine *m, list items, list keys, bool is_reversed);

/* access.c */
value sc_jinja_attribute(machine *m, value v, value name); /* v.name */
value sc_jinja_item(machine *m, value v, value key);       /* v[key] */
value sc_jinja_slice(machine *m, value v, const value bounds[3]);

/* evaluate.c */
value sc_jinja_loop_attribute(machine *m, struct loop *loop, value name);

/* format.c */
value sc_jinja_format_percent(machine *m, value format, value arguments);
value sc_jinja_format_braces(machine *m, const call *c);
value sc_jinja_strftime(machine *m, const call *c);

/* string_methods.c, functions.c, filters.c and predicates.c */
extern const builtin sc_jinja_string_methods[], sc_jinja_dict_methods[], sc_jinja_list_methods[],
    sc_jinja_functions[], sc_jinja_filters[], sc_jinja_tests[];
/* Calls a string's method by its name. */
value sc_jinja_string_method(machine *m, const char *name, value text, list positional);

#endif
