#include "data/names.h"

#include "base/number.h"
#include "formats/quote.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>
#include <xxhash.h>

/* The text in one letter case and normal form. It lasts until the next call; NULL for no memory. */
static const char *fold(sc_names *names, const char *text) {
    enum { MOST_CODES_PER_BYTE = 6 }; /* by Unicode's tables, for folding and decomposing */
    const utf8proc_option_t options =
        UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD;
    int64_t length = (int64_t)strlen(text), room = length * MOST_CODES_PER_BYTE;
    if (!sc_reserve(names->region.host, &names->scratch, &names->scratch_capacity, room + 1,
                    sizeof *names->scratch))
        return NULL;
    char *folded = (char *)names->scratch;
    int64_t i = 0;
    for (; i <= length && !(text[i] & 0x80); i++)
        folded[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
    if (i > length) return folded;
    utf8proc_ssize_t codes =
        utf8proc_decompose((const utf8proc_uint8_t *)text, length, names->scratch, room, options);
    bool done =
        codes >= 0 && codes <= room && utf8proc_reencode(names->scratch, codes, options) >= 0;
    return done ? folded : text;
}

/* The name's slot, or the empty one where it would go. */
static int64_t *slot_of(const sc_names *names, const sc_name *name) {
    for (uint64_t at = name->hash;; at++) {
        int64_t *slot = &names->slots[at & (uint64_t)(names->slot_count - 1)];
        if (!*slot) return slot;
        const sc_name *held = &names->items[*slot - 1];
        if (held->hash == name->hash && !strcmp(held->key, name->key)) return slot;
    }
}

static scull_status make_slots(sc_names *names, int64_t slot_count) {
    int64_t *slots = sc_alloc(names->region.host, (size_t)slot_count, sizeof *slots);
    if (!slots) return SCULL_ERR_MEMORY;
    sc_free(names->region.host, names->slots);
    names->slots = slots;
    names->slot_count = slot_count;
    for (int64_t i = 0; i < names->count; i++) *slot_of(names, &names->items[i]) = i + 1;
    return SCULL_OK;
}

static scull_status look_up(sc_names *names, const char *text, sc_name *name, int64_t *index) {
    *name = (sc_name){.text = text, .key = names->ignores_case ? fold(names, text) : text};
    *index = -1;
    if (!name->key) return SCULL_ERR_MEMORY;
    name->hash = XXH3_64bits(name->key, strlen(name->key));
    if (names->count) *index = *slot_of(names, name) - 1;
    return SCULL_OK;
}

scull_status sc_names_find(sc_names *names, const char *text, int64_t *index) {
    sc_name name;
    return look_up(names, text, &name, index);
}

scull_status sc_names_add(sc_names *names, const char *text, int64_t *index) {
    sc_name name;
    SC_TRY(look_up(names, text, &name, index));
    if (*index < 0) {
        if (2 * names->count >= names->slot_count)
            SC_TRY(make_slots(names, names->slot_count ? 2 * names->slot_count : 16));
        sc_region *region = &names->region;
        name.text = sc_region_copy(region, text, strlen(text) + 1, 1);
        name.key = !strcmp(name.key, text)
                       ? name.text
                       : sc_region_copy(region, name.key, strlen(name.key) + 1, 1);
        if (!name.text || !name.key ||
            !sc_reserve(region->host, &names->items, &names->capacity, names->count + 1,
                        sizeof name))
            return SCULL_ERR_MEMORY;
        *index = names->count++;
        names->items[*index] = name;
        *slot_of(names, &name) = names->count;
    }
    names->items[*index].uses++;
    names->items[*index].respelt |= strcmp(names->items[*index].text, text) != 0;
    return SCULL_OK;
}

static int in_order(const void *first, const void *second) {
    const char *a = ((const sc_name *)first)->key, *b = ((const sc_name *)second)->key;
    double x, y;
    bool a_is_number = sc_parse_real(a, &x), b_is_number = sc_parse_real(b, &y);
    if (a_is_number != b_is_number) return a_is_number ? -1 : 1;
    if (a_is_number && x != y) return x < y ? -1 : 1;
    return strcmp(a, b);
}

scull_status sc_names_sort(sc_names *names, int64_t least_uses) {
    int64_t kept = 0;
    if (!names->count) return SCULL_OK;
    for (int64_t i = 0; i < names->count; i++)
        if (names->items[i].uses >= least_uses) names->items[kept++] = names->items[i];
    names->count = kept;
    qsort(names->items, (size_t)kept, sizeof *names->items, in_order);
    return make_slots(names, names->slot_count);
}

void sc_names_free(sc_names *names) {
    const scull_host *host = names->region.host;
    sc_free(host, names->items);
    sc_free(host, names->slots);
    sc_free(host, names->scratch);
    sc_region_free(&names->region);
    *names = (sc_names){.region.host = host, .ignores_case = names->ignores_case};
}

sc_names_text sc_text_of_names(const sc_names *names) {
    enum { SHOWN = 20 };
    sc_names_text text = {{0}};
    char *at = text.chars;
    const char *last_start =
        text.chars + sizeof text.chars - sizeof(sc_printable) - sizeof ", , ...";
    int64_t i = 0;
    for (; i < names->count && i < SHOWN && at < last_start; i++)
        at += sprintf(at, "%s%s", i ? ", " : "", sc_printable_of(names->items[i].text).chars);
    if (i < names->count) sprintf(at, ", ...");
    return text;
}

json_t *sc_names_to_json(const sc_names *names) {
    json_t *list = json_array();
    for (int64_t i = 0; i < names->count; i++) {
        if (!json_array_append_new(list, json_string(names->items[i].text))) continue;
        json_decref(list);
        return NULL;
    }
    return list;
}

scull_status sc_names_from_json(sc_names *names, const json_t *list) {
    if (!json_is_array(list)) return SCULL_ERR_DATA;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i));
        int64_t index = -1;
        if (text) SC_TRY(sc_names_add(names, text, &index));
        if (index != (int64_t)i) return SCULL_ERR_DATA;
    }
    return SCULL_OK;
}
