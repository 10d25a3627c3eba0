/* names.h: a set of strings, numbered as they arrive: classes, categories, columns. */
#ifndef SC_NAMES_H
#define SC_NAMES_H

#include "base/region.h"

#include <jansson.h>

typedef struct sc_name {
    const char *text; /* as first spelt */
    const char *key;  /* what is compared */
    uint64_t hash;
    int64_t uses; /* how often it was added */
    /* Where several names have one key, as a and A may: the text in NFC, which tells them apart.
     * Else NULL. The first of them is found by the key, and the others by this. */
    const char *spelling;
    bool is_later_twin;
} sc_name;

/* A longer text, or one with more combining marks in a row, is not normalized, and only its ASCII
 * letters lose their case. Normalizing takes 24 times its size, and the square of such a run. */
enum { SC_LONGEST_NORMALIZED = 4096 /* bytes */, SC_MOST_MARKS_IN_A_ROW = 30 };

/* Start as {.region.host = host}. */
typedef struct sc_names {
    sc_region region;
    bool ignores_case; /* and the ways to encode one letter (NFKC); names are then UTF-8 */
    sc_name *items;
    int64_t count, capacity;
    int64_t *slots, slot_count; /* a hash table of sample numbers plus one */
    int32_t *scratch;
    int64_t scratch_capacity;
} sc_names;

/* *index is the name's number, which sc_names_find sets to -1 for an absent one. */
scull_status sc_names_add(sc_names *names, const char *text, int64_t *index);
scull_status sc_names_add_all(sc_names *names, const sc_names *others);
scull_status sc_names_find(sc_names *names, const char *text, int64_t *index);
/* Adds a name of its own, even if it differs from one that is there only in what is ignored. Each
 * of the two is then found only by its own spelling. */
scull_status sc_names_add_apart(sc_names *names, const char *text, int64_t *index);
/* *composed is the text in NFC, until the next call on the set. */
scull_status sc_names_compose(sc_names *names, const char *text, const char **composed);
/* Drops those with fewer uses, and renumbers the rest in order: numbers by value, then words. */
scull_status sc_names_sort(sc_names *names, int64_t least_uses);
void sc_names_free(sc_names *names);

/* The first few, for a message. */
typedef struct sc_names_text {
    char chars[400];
} sc_names_text;
sc_names_text sc_text_of_names(const sc_names *names);

json_t *sc_names_to_json(const sc_names *names); /* NULL when there is no memory */
/* SCULL_ERR_DATA, with no message, unless it is a list of distinct strings. */
scull_status sc_names_from_json(sc_names *names, const json_t *list);

#endif
