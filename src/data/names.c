#include "data/names.h"

#include "base/list.h"
#include "base/number.h"
#include "formats/quote.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>
#include <xxhash.h>

static bool is_combining(utf8proc_int32_t code) {
    enum {
        HALFWIDTH_VOICED_MARK = 0xFF9E
    }; /* it and the next are letters that decompose to marks */
    utf8proc_category_t category = utf8proc_category(code);
    return (code & ~1) == HALFWIDTH_VOICED_MARK || category == UTF8PROC_CATEGORY_MN ||
           category == UTF8PROC_CATEGORY_MC || category == UTF8PROC_CATEGORY_ME;
}

static bool needs_normalizing(const char *text, int64_t length) {
    int64_t at = 0, marks = 0;
    while (at < length && !(text[at] & 0x80)) at++;
    if (at == length || length > SC_LONGEST_NORMALIZED) return false;
    while (at < length && marks <= SC_MOST_MARKS_IN_A_ROW) {
        utf8proc_int32_t code;
        utf8proc_ssize_t size =
            utf8proc_iterate((const utf8proc_uint8_t *)text + at, length - at, &code);
        if (size < 1) return false;
        marks = is_combining(code) ? marks + 1 : 0;
        at += size;
    }
    return marks <= SC_MOST_MARKS_IN_A_ROW;
}

/* In NFC, or if it `folds` in NFKC and one letter case. It lasts until the next call; NULL for no
 * memory. */
static const char *normalized(sc_names *names, const char *text, bool folds) {
    enum { MOST_CODES_PER_BYTE = 6 }; /* by Unicode's tables, for folding and decomposing */
    utf8proc_option_t options =
        UTF8PROC_STABLE | UTF8PROC_COMPOSE | (folds ? UTF8PROC_COMPAT | UTF8PROC_CASEFOLD : 0);
    int64_t length = (int64_t)strlen(text);
    bool is_needed = needs_normalizing(text, length);
    if (!is_needed && !folds) return text;
    int64_t buffer = is_needed ? length * MOST_CODES_PER_BYTE : length / (int64_t)sizeof(int32_t);
    if (!sc_reserve(names->region.host, &names->scratch, &names->scratch_capacity, buffer + 1,
                    sizeof *names->scratch))
        return NULL;
    char *result = (char *)names->scratch;
    if (!is_needed) {
        for (int64_t i = 0; i <= length; i++) result[i] = sc_ascii_lower(text[i]);
        return result;
    }
    utf8proc_ssize_t codes =
        utf8proc_decompose((const utf8proc_uint8_t *)text, length, names->scratch, buffer, options);
    bool done =
        codes >= 0 && codes <= buffer && utf8proc_reencode(names->scratch, codes, options) >= 0;
    return done ? result : text;
}

scull_status sc_names_compose(sc_names *names, const char *text, const char **composed) {
    *composed = normalized(names, text, false);
    return *composed ? SCULL_OK : SCULL_ERR_MEMORY;
}

static const char *sought_by(const sc_name *name) {
    return name->is_later_twin ? name->spelling : name->key;
}

static void set_hash(sc_name *name) {
    name->hash = XXH3_64bits(sought_by(name), strlen(sought_by(name)));
}

/* The name's slot, or the empty one where it would go. */
static int64_t *slot_of(const sc_names *names, const sc_name *name) {
    for (uint64_t at = name->hash;; at++) {
        int64_t *slot = &names->slots[at & (uint64_t)(names->slot_count - 1)];
        if (!*slot) return slot;
        const sc_name *held = &names->items[*slot - 1];
        if (held->hash == name->hash && held->is_later_twin == name->is_later_twin &&
            !strcmp(sought_by(held), sought_by(name)))
            return slot;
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

/* If it is absent, `name` is what to add. */
static scull_status look_up(sc_names *names, const char *text, sc_name *name, int64_t *index) {
    *name =
        (sc_name){.text = text, .key = names->ignores_case ? normalized(names, text, true) : text};
    *index = -1;
    if (!name->key) return SCULL_ERR_MEMORY;
    set_hash(name);
    if (names->count) *index = *slot_of(names, name) - 1;
    if (*index < 0 || !names->items[*index].spelling) return SCULL_OK;
    const sc_name *first = &names->items[*index];
    SC_TRY(sc_names_compose(names, text, &name->spelling));
    if (!strcmp(name->spelling, first->spelling)) return SCULL_OK;
    name->key = first->key;
    name->is_later_twin = true;
    set_hash(name);
    *index = *slot_of(names, name) - 1;
    return SCULL_OK;
}

scull_status sc_names_find(sc_names *names, const char *text, int64_t *index) {
    sc_name name;
    return look_up(names, text, &name, index);
}

/* A lasting copy of `text`, which is `kept` if they are equal. */
static const char *keep(sc_names *names, const char *text, const char *kept) {
    return kept && !strcmp(text, kept) ? kept
                                       : sc_region_copy(&names->region, text, strlen(text) + 1, 1);
}

scull_status sc_names_add(sc_names *names, const char *text, int64_t *index) {
    sc_name name;
    SC_TRY(look_up(names, text, &name, index));
    if (*index < 0) {
        if (2 * names->count >= names->slot_count)
            SC_TRY(make_slots(names, names->slot_count ? 2 * names->slot_count : 16));
        name.text = keep(names, text, NULL);
        if (name.is_later_twin)
            name.spelling = keep(names, name.spelling, name.text);
        else
            name.key = keep(names, name.key, name.text);
        if (!name.text || !sought_by(&name) ||
            !sc_reserve(names->region.host, &names->items, &names->capacity, names->count + 1,
                        sizeof name))
            return SCULL_ERR_MEMORY;
        *index = names->count++;
        names->items[*index] = name;
        *slot_of(names, &name) = names->count;
    }
    names->items[*index].uses++;
    return SCULL_OK;
}

scull_status sc_names_add_apart(sc_names *names, const char *text, int64_t *index) {
    SC_TRY(sc_names_find(names, text, index));
    if (*index >= 0 && names->ignores_case && !names->items[*index].spelling) {
        sc_name *first = &names->items[*index];
        const char *composed;
        SC_TRY(sc_names_compose(names, first->text, &composed));
        first->spelling = keep(names, composed, first->text);
        if (!first->spelling) return SCULL_ERR_MEMORY;
    }
    return sc_names_add(names, text, index);
}

static int in_order(const void *first, const void *second) {
    const sc_name *a = first, *b = second;
    double x, y;
    bool a_is_number = sc_parse_real(a->key, &x), b_is_number = sc_parse_real(b->key, &y);
    if (a_is_number != b_is_number) return a_is_number ? -1 : 1;
    if (a_is_number && x != y) return x < y ? -1 : 1;
    int order = strcmp(a->key, b->key);
    return order || !a->spelling ? order : strcmp(a->spelling, b->spelling);
}

/* Sorting has put twins side by side, and may have dropped some. One that is left alone is found as
 * any other name is, just as it will be once the set is stored and read again. */
static void pair_twins(sc_names *names) {
    for (sc_name *name = names->items, *end = name + names->count; name < end; name++) {
        if (!name->spelling) continue;
        name->is_later_twin = name > names->items && name[-1].key == name->key;
        if (!name->is_later_twin && (name + 1 == end || name[1].key != name->key))
            name->spelling = NULL;
        set_hash(name);
    }
}

scull_status sc_names_sort(sc_names *names, int64_t least_uses) {
    int64_t kept = 0;
    if (!names->count) return SCULL_OK;
    for (int64_t i = 0; i < names->count; i++)
        if (names->items[i].uses >= least_uses) names->items[kept++] = names->items[i];
    names->count = kept;
    qsort(names->items, (size_t)kept, sizeof *names->items, in_order);
    pair_twins(names);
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
        if (text) SC_TRY(sc_names_add_apart(names, text, &index));
        if (index != (int64_t)i) return SCULL_ERR_DATA;
    }
    return SCULL_OK;
}

scull_status sc_names_add_all(sc_names *names, const sc_names *others) {
    for (int64_t i = 0; i < others->count; i++)
        SC_TRY(sc_names_add(names, others->items[i].text, &(int64_t){0}));
    return SCULL_OK;
}
