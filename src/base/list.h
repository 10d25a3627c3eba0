/* list.h: lists within one string, as options and tables of names give them. */
#ifndef SC_LIST_H
#define SC_LIST_H

#include <stdbool.h>

/* The place of `word`, which may be NULL, in a list such as "a|b|c"; -1 if it is not there. */
int sc_index_in(const char *list, const char *word);

typedef struct sc_entry {
    char chars[512];
} sc_entry;
/* Takes the next entry off a list, which may be NULL. False at the end. */
bool sc_next_entry(const char **list, char separator, sc_entry *entry);
/* The same for "name=value,...": `name` is cut at the "=". *value is "" where there is none. */
bool sc_next_pair(const char **list, sc_entry *name, const char **value);

/* But for the case of ASCII letters, and spaces around them. */
bool sc_is_same_name(const char *a, const char *b);

/* For comparing names. tolower would follow the locale. */
static inline char sc_ascii_lower(char c) {
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

#endif
