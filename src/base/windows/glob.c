/* glob.c: shell patterns, as POSIX's fnmatch has them. Windows's own ignore letter case, and have
 * no sets. Named classes such as [[:digit:]] are not known. */
#include "base/os.h"

static unsigned char next_literal(const char **at) {
    *at += **at == '\\' && (*at)[1];
    return (unsigned char)*(*at)++;
}

/* Moves *pattern past one item. A [ that is never closed stands for itself. */
static bool matches_one(const char **pattern, unsigned char c) {
    if (**pattern == '?') return ++*pattern, true;
    if (**pattern != '[') return next_literal(pattern) == c;
    const char *at = *pattern + 1;
    bool is_negated = *at == '!' || *at == '^', is_in = false;
    for (const char *first = at += is_negated; *at && (*at != ']' || at == first);) {
        unsigned char low = next_literal(&at), high = low;
        if (*at == '-' && at[1] && at[1] != ']') at++, high = next_literal(&at);
        is_in |= low <= c && c <= high;
    }
    if (!*at) return ++*pattern, c == '[';
    *pattern = at + 1;
    return is_in != is_negated;
}

/* After a mismatch, only the last star need take one more character. */
bool sc_glob_matches(const char *pattern, const char *name) {
    const char *after_star = NULL, *resumed = NULL;
    while (*name) {
        if (*pattern == '*')
            after_star = ++pattern, resumed = name;
        else if (*pattern && matches_one(&pattern, (unsigned char)*name))
            name++;
        else if (after_star)
            pattern = after_star, name = ++resumed;
        else
            return false;
    }
    while (*pattern == '*') pattern++;
    return !*pattern;
}
