/* pairs.c: the tokens that a model wants around one text or two, and their type ids. */
#include "text/tokenizer/tokenizer.h"

static void add(sc_pair_template *to, int64_t id, int64_t type) {
    if (to->count < SC_MOST_WRAPPING_IDS)
        to->items[to->count] = (sc_template_item){(int32_t)id, (int32_t)type};
    to->count++;
}

/* The file's numbers are read as reals. */
static int64_t id_in(const scull_tokenizer *t, const json_t *number) {
    double id = json_is_number(number) ? json_number_value(number) : -1;
    return id >= 0 && id < (double)t->tokens.count ? (int64_t)id : SC_NO_ID;
}

static void read_template(scull_tokenizer *t, const json_t *part) {
    const json_t *items = json_object_get(part, "pair");
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *text = json_object_get(json_array_get(items, i), "Sequence");
        const json_t *item =
            text ? text : json_object_get(json_array_get(items, i), "SpecialToken");
        const char *name = json_string_value(json_object_get(item, "id"));
        double type = json_number_value(json_object_get(item, "type_id"));
        const json_t *ids = json_object_get(
            json_object_get(json_object_get(part, "special_tokens"), name ? name : ""), "ids");
        if (!name || (type != 0 && type != 1) || !(text || ids))
            add(&t->pair, SC_NO_ID, 0);
        else if (text)
            add(&t->pair, strcmp(name, "A") ? SC_SECOND_TEXT : SC_FIRST_TEXT, type == 1);
        for (size_t j = 0; !text && j < json_array_size(ids); j++)
            add(&t->pair, id_in(t, json_array_get(ids, j)), type == 1);
    }
    if (!t->pair.count) add(&t->pair, SC_NO_ID, 0);
}

void sc_read_pair_template(scull_tokenizer *t, const json_t *part, bool is_roberta) {
    if (!json_object_get(part, "cls")) {
        read_template(t, part);
        return;
    }
    int64_t separator = id_in(t, json_array_get(json_object_get(part, "sep"), 1));
    add(&t->pair, id_in(t, json_array_get(json_object_get(part, "cls"), 1)), 0);
    add(&t->pair, SC_FIRST_TEXT, 0);
    for (int i = 0; i <= is_roberta; i++) add(&t->pair, separator, 0);
    add(&t->pair, SC_SECOND_TEXT, !is_roberta);
    add(&t->pair, separator, !is_roberta);
}

scull_status sc_template_for(const scull_tokenizer *t, int texts, sc_pair_template *to) {
    *to = (sc_pair_template){0};
    if (texts == 2 && t->pair.count) {
        *to = t->pair;
    } else {
        for (int64_t i = 0; i < t->opening.count; i++) add(to, t->opening.ids[i], 0);
        add(to, SC_FIRST_TEXT, 0);
        if (texts == 2) add(to, SC_SECOND_TEXT, 1);
        for (int64_t i = 0; i < t->closing.count; i++) add(to, t->closing.ids[i], 0);
    }
    int firsts = 0, seconds = 0;
    bool is_sound = to->count <= SC_MOST_WRAPPING_IDS;
    for (int i = 0; is_sound && i < to->count; i++) {
        is_sound = to->items[i].id != SC_NO_ID;
        firsts += to->items[i].id == SC_FIRST_TEXT;
        seconds += to->items[i].id == SC_SECOND_TEXT;
    }
    if (is_sound && firsts == 1 && seconds == texts - 1) return SCULL_OK;
    return sc_tokenizer_fail(t, SCULL_ERR_UNSUPPORTED,
                             "its post_processor must have each of %d texts once, among at most %d "
                             "known tokens of the types 0 and 1",
                             texts, SC_MOST_WRAPPING_IDS - texts);
}
