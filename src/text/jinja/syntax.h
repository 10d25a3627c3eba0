/* syntax.h: a template's tokens, and the tree that the parser makes of them. */
#ifndef SC_JINJA_SYNTAX_H
#define SC_JINJA_SYNTAX_H

#include "text/jinja/value.h"

typedef struct token {
    enum { END, TEXT, PRINT_START, BLOCK_START, TAG_END, NAME, LITERAL, SYMBOL } kind;
    int line;
    value value; /* a string for all but numbers */
} token;

/* Beside each kind are its children, in order. */
typedef enum node_kind {
    CONSTANT,
    VARIABLE,
    COLLECTION, /* items, or keys and values by turns; `code` is the value_kind */
    ATTRIBUTE,  /* object */
    ITEM,       /* object, key */
    SLICE,      /* object, start, stop, step */
    CALL,       /* function, arguments */
    APPLY,      /* subject, arguments: a filter, or a test if `code` is 1 */
    KEYWORD,    /* argument; or a macro's parameter, with its default if it has one */
    UNPACK,     /* what follows *, or ** if `code` is 1 */
    SIGN,       /* number; `code` is 1 or -1 */
    NOT,        /* operand */
    AND,        /* left, right */
    OR,         /* left, right */
    BINARY,     /* left, right; `code` is the operation */
    COMPARISON, /* first, and then OPERANDs */
    OPERAND,    /* right; `code` is the operation */
    CHOICE,     /* condition, then, perhaps otherwise */
    CAPTURE,    /* body, whose output is the value */
    BODY,       /* statements */
    PRINT,      /* expression */
    IF,         /* conditions and bodies by turns, and perhaps a last body */
    FOR,        /* target, sequence, condition, body, body for an empty sequence */
    SET,        /* target, expression */
    DEFINE,     /* target, body, parameters */
    GENERATION, /* body */
    BREAK,
    CONTINUE
} node_kind;

typedef struct node {
    node_kind kind;
    int line;
    int code;    /* for a variable or parameter, the place of its name in the template's names */
    value value; /* a constant, or a name */
    const builtin *builtin;
    struct node *first, *last, *next; /* its children, and its next sibling */
    /* Of a variable that is read: how many scopes deep, and the read before it in the source. */
    int scopes;
    struct node *earlier_read;
    bool is_set_later; /* by a scope around it, which may hide the caller's variable */
} node;

struct sc_jinja {
    const char *name;
    const node *body;
    /* Each variable's name, and how the outermost scope first meets it. Jinja hides the caller's
     * variable of a name that is set there before it is read. */
    list names;
    bool has_generation_tags;
};
enum { LOOP_NAME }; /* the first of the names */
enum { NOT_MET, READ_FIRST, SET_FIRST };

typedef struct parser {
    machine *m;
    sc_jinja *template;
    const token *at;
    int nesting, scopes, branches;
    bool is_in_loop, is_target;
    node *latest_read, *read_before_scope;
    node spare; /* stands for any node after an error */
} parser;

/* lexer.c. The last token is END. NULL after an error. */
const token *sc_jinja_tokenize(machine *m, const char *source, int64_t size);

/* expressions.c */
node *sc_jinja_node(parser *p, node_kind kind, node *first_child /* or NULL */);
node *sc_jinja_adopt(parser *p, node *parent, node *child); /* gives the parent */
node *sc_jinja_constant(parser *p, value v);
bool sc_jinja_sees(const parser *p, const char *word); /* a name or a symbol */
bool sc_jinja_takes(parser *p, const char *word);
void sc_jinja_expect(parser *p, const char *word);
void sc_jinja_unexpected(parser *p, const char *wanted);
bool sc_jinja_nest(parser *p); /* if true, take 1 off the nesting afterwards */
value sc_jinja_parse_name(parser *p);
node *sc_jinja_parse_variable(parser *p);
node *sc_jinja_parse_expression(parser *p);
node *sc_jinja_parse_condition(parser *p); /* an expression with no `if` outside brackets */
node *sc_jinja_parse_primary(parser *p);
node *sc_jinja_parse_filter(parser *p, node *subject);
/* One part, or a tuple of those that commas divide. */
node *sc_jinja_parse_tuple(parser *p, node *(*part)(parser *));

#endif
