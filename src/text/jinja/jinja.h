/* jinja.h: the part of Jinja that chat templates use, set up as Transformers sets it up.
 *
 *     source -> lexer.c -> expressions.c, statements.c -> nodes -> evaluate.c -> text and its runs
 *
 * What is not supported is refused with its line, and never rendered in another way. A template is
 * a stranger's program: it reaches nothing but its variables, and all its work is counted. */
#ifndef SC_JINJA_H
#define SC_JINJA_H

#include "base/region.h"

#include <jansson.h>

enum {
    SC_JINJA_LONGEST_SOURCE = 1 << 20, /* bytes */
    SC_JINJA_MOST_NESTING = 64,        /* of brackets and blocks in the source */
    SC_JINJA_MOST_DEPTH = 400,         /* of expressions, blocks, calls and values, as it runs */
    SC_JINJA_MOST_STEPS = 1 << 25,     /* a step is a node, an item, or 16 bytes of text */
    SC_JINJA_MOST_MEMORY = 256 << 20,  /* bytes */
    SC_JINJA_LONGEST_TEXT = 32 << 20   /* bytes, of the output or any other string */
};

typedef struct sc_jinja sc_jinja;

/* The region keeps the template, and a copy of `name`, with which its messages begin. */
scull_status sc_jinja_compile(sc_region *region, const char *name, const char *source, int64_t size,
                              const sc_jinja **template);
bool sc_jinja_has_generation_tags(const sc_jinja *template);

/* Each byte of text has an origin: 0 for the template's own, or a number below 2^31 that the
 * caller gave to a part of a variable. It stays with the byte through all that a template does. */
typedef struct sc_jinja_variable {
    const char *name;
    const json_t *value;
    uint32_t origin;
    /* The origin of an item (key is NULL) or a member, `depth` levels down. If this is NULL, all
     * parts have the variable's. */
    uint32_t (*origin_within)(uint32_t parent, int depth, int64_t index, const char *key);
} sc_jinja_variable;

typedef struct sc_date {
    int year, month, day; /* as written: January is 1 */
} sc_date;

typedef struct sc_jinja_input {
    const sc_jinja_variable *variables;
    int variable_count;
    sc_date today;      /* for strftime_now, whose time is midnight */
    int64_t most_steps; /* 0 for SC_JINJA_MOST_STEPS */
} sc_jinja_input;

typedef struct sc_jinja_run {
    int32_t end; /* in bytes; it starts where the run before it ends, and is never empty */
    uint32_t origin : 31;
    uint32_t is_generation : 1; /* it lies in {% generation %} */
} sc_jinja_run;

typedef struct sc_jinja_output {
    const char *text; /* UTF-8, with no closing zero */
    int64_t size;
    const sc_jinja_run *runs;
    int64_t run_count;
} sc_jinja_output;

/* The region keeps the output, and all else that was made on the way. The template is only read. */
scull_status sc_jinja_render(const sc_jinja *template, const sc_jinja_input *input,
                             sc_region *region, sc_jinja_output *output);

#endif
