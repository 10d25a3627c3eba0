#include "base/list.h"

#include <stdio.h>
#include <string.h>

int sc_index_in(const char *list, const char *word) {
    for (int index = 0; word; index++, list++) {
        const char *rest = word;
        for (; *list && *list != '|' && *list == *rest; list++) rest++;
        if (!*rest && (!*list || *list == '|')) return index;
        while (*list && *list != '|') list++;
        if (!*list) break;
    }
    return -1;
}

bool sc_next_entry(const char **list, char separator, sc_entry *entry) {
    if (!*list || !**list) return false;
    size_t length = strcspn(*list, (char[]){separator, 0});
    snprintf(entry->chars, sizeof entry->chars, "%.*s", (int)length, *list);
    *list += length + ((*list)[length] == separator);
    return true;
}

bool sc_next_pair(const char **list, sc_entry *name, const char **value) {
    if (!sc_next_entry(list, ',', name)) return false;
    char *equals = strchr(name->chars, '=');
    if (equals) *equals = 0;
    *value = equals ? equals + 1 : "";
    return true;
}

bool sc_is_same_name(const char *a, const char *b) {
    a += strspn(a, " "), b += strspn(b, " ");
    while (*a && sc_ascii_lower(*a) == sc_ascii_lower(*b)) a++, b++;
    return !a[strspn(a, " ")] && !b[strspn(b, " ")];
}
