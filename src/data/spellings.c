#include "data/spellings.h"

#include "base/list.h"
#include "formats/quote.h"

#include <inttypes.h>
#include <string.h>

scull_status sc_count_spelling(sc_names *names, sc_names *others, const char *text, int64_t uses) {
    int64_t index;
    SC_TRY(sc_names_add(names, text, &index));
    names->items[index].uses += uses - 1;
    const char *first = names->items[index].text;
    if (!strcmp(text, first)) return SCULL_OK;
    SC_TRY(sc_names_compose(names, first, &first));
    SC_TRY(sc_names_compose(others, text, &text));
    if (!strcmp(text, first)) return SCULL_OK;
    SC_TRY(sc_names_add(others, text, &index));
    others->items[index].uses += uses - 1;
    return SCULL_OK;
}

typedef struct spelling {
    const char *text;
    int64_t uses;
} spelling;

/* The spellings of one name. */
typedef struct group {
    int64_t other_uses; /* of all but the one that was met first */
    spelling commonest, second;
} group;

static void rank(group *g, spelling next) {
    if (next.uses > g->second.uses) g->second = next;
    if (next.uses <= g->commonest.uses) return;
    g->second = g->commonest;
    g->commonest = next;
}

static bool has_codes(const sc_name *name, const group *g) {
    return sc_is_frequent_spelling(g->second.uses, g->commonest.uses) &&
           sc_index_in("yes|no|true|false", name->key) < 0;
}

static void notice(const sc_names *names, const group *groups, int64_t count, bool are_codes,
                   const char *where) {
    const group *first = NULL;
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++)
        if (groups[i].second.uses && has_codes(&names->items[i], &groups[i]) == are_codes &&
            !found++)
            first = &groups[i];
    if (first)
        sc_notice(names->region.host,
                  "%s: values that differ only in letter case %s: %" PRId64 ", as '%s' and '%s'",
                  where, are_codes ? "are kept apart, since each is frequent" : "count as one",
                  found, sc_printable_of(first->commonest.text).chars,
                  sc_printable_of(first->second.text).chars);
}

/* groups: [names]. owners: [others], the name of which each is a spelling. */
static scull_status part(sc_names *names, const sc_names *others, group *groups, int64_t *owners,
                         const char *where) {
    int64_t count = names->count, index;
    for (int64_t i = 0; i < others->count; i++) {
        const sc_name *other = &others->items[i];
        SC_TRY(sc_names_find(names, other->text, &owners[i]));
        if (owners[i] < 0) continue; /* its other form is past the limits of normalizing */
        groups[owners[i]].other_uses += other->uses;
        rank(&groups[owners[i]], (spelling){other->text, other->uses});
    }
    for (int64_t i = 0; i < count; i++) {
        sc_name *name = &names->items[i];
        group *g = &groups[i];
        rank(g, (spelling){name->text, name->uses - g->other_uses});
        if (has_codes(name, g))
            name->uses -= g->other_uses;
        else if (g->commonest.text != name->text)
            name->text = sc_region_format(&names->region, "%s", g->commonest.text);
        if (!name->text) return SCULL_ERR_MEMORY;
    }
    notice(names, groups, count, false, where);
    notice(names, groups, count, true, where);
    for (int64_t i = 0; i < others->count; i++) {
        if (owners[i] < 0 || !has_codes(&names->items[owners[i]], &groups[owners[i]])) continue;
        SC_TRY(sc_names_add_apart(names, others->items[i].text, &index));
        names->items[index].uses = others->items[i].uses;
    }
    return SCULL_OK;
}

scull_status sc_part_spellings(sc_names *names, const sc_names *others, const char *where) {
    if (!others->count) return SCULL_OK;
    sc_region scratch = {.host = names->region.host};
    group *groups = sc_region_alloc(&scratch, (size_t)names->count, sizeof *groups);
    int64_t *owners = sc_region_alloc(&scratch, (size_t)others->count, sizeof *owners);
    scull_status status =
        groups && owners ? part(names, others, groups, owners, where) : SCULL_ERR_MEMORY;
    sc_region_free(&scratch);
    return status;
}
