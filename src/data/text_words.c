/* text_words.c: the words of a record that is tagged: those that it lists, or those of its text. */
#include "data/text_reading.h"
#include "formats/quote.h"

#include <utf8proc.h>

static scull_status add_word(sc_words *words, int64_t start, int64_t end) {
    if (!sc_reserve(words->text.host, &words->items, &words->capacity, words->count + 1,
                    sizeof *words->items))
        return SCULL_ERR_MEMORY;
    words->items[words->count++] = (sc_word){start, end, SCULL_IGNORED_LABEL};
    return SCULL_OK;
}

/* ---- In a text, as BERT finds them ---- */

static bool is_space(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return code <= ' ' || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static bool stands_alone(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    bool is_ideograph = (code >= 0x3400 && code <= 0x9fff) || (code >= 0xf900 && code <= 0xfaff) ||
                        (code >= 0x20000 && code <= 0x2fa1f);
    return is_ideograph || (category >= UTF8PROC_CATEGORY_PC &&
                            category <= (code < 128 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO));
}

static scull_status split_text(sc_words *words) {
    const utf8proc_uint8_t *text = (const void *)words->text.chars;
    bool is_open = false;
    for (int64_t at = 0, size; at < words->text.length; at += size) {
        int32_t code;
        size = sc_max(utf8proc_iterate(text + at, words->text.length - at, &code), 1);
        bool is_plain = !is_space(code) && !stands_alone(code);
        if (is_open && is_plain)
            words->items[words->count - 1].end = at + size;
        else if (!is_space(code))
            SC_TRY(add_word(words, at, at + size));
        is_open = is_plain;
    }
    return SCULL_OK;
}

/* ---- In a list ---- */

static scull_status join_words(const sc_text_reading *r, const json_t *list, sc_words *words) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *word = json_string_value(json_array_get(list, i));
        if (!word)
            return sc_fail(r->host, SCULL_ERR_DATA, "its word number %zu is not in quotes", i + 1);
        if (i) sc_text_add(&words->text, " ");
        int64_t start = words->text.length;
        sc_text_add(&words->text, "%s", word);
        SC_TRY(add_word(words, start, words->text.length));
    }
    return SCULL_OK;
}

static scull_status tag_words(sc_text_reading *r, const json_t *tags, sc_words *words) {
    if (!words->are_listed || !tags)
        return sc_fail(r->host, SCULL_ERR_DATA, "its '%s' must be a list",
                       sc_printable_of((tags ? &r->texts : &r->targets)->items[0].text).chars);
    if ((int64_t)json_array_size(tags) != words->count)
        return sc_fail(r->host, SCULL_ERR_DATA, "it has %" PRId64 " words, but %zu tags",
                       words->count, json_array_size(tags));
    for (int64_t i = 0; i < words->count; i++) {
        const json_t *tag = json_array_get(tags, (size_t)i);
        if (json_integer_value(tag) != SCULL_IGNORED_LABEL)
            SC_TRY(sc_class_of_label(r, tag, &words->items[i].tag));
    }
    return SCULL_OK;
}

scull_status sc_read_words(sc_text_reading *r, json_t *record, sc_words *words) {
    json_t *value = sc_column_of(record, r->texts.items[0].text), *list = NULL, *tags = NULL;
    words->count = words->text.length = 0;
    /* A text to tag may begin with a bracket too. */
    if (r->lists_words || json_is_array(value)) SC_TRY(sc_list_in(r->host, value, &list));
    words->are_listed = list;
    if (!list && !json_is_string(value) && (value || !r->file.header_line))
        return sc_fail(r->host, SCULL_ERR_DATA, "its '%s' must be a list of words, or a text",
                       sc_printable_of(r->texts.items[0].text).chars);
    sc_text_add(&words->text, "%s", list || !value ? "" : json_string_value(value));
    scull_status status = list ? join_words(r, list, words) : split_text(words);
    if (!status && words->text.failed) status = SCULL_ERR_MEMORY;
    if (!status && r->targets.count) {
        status = sc_list_in(r->host, sc_column_of(record, r->targets.items[0].text), &tags);
        if (!status) status = tag_words(r, tags, words);
    }
    json_decref(list);
    json_decref(tags);
    return status;
}

void sc_words_free(sc_words *words) {
    sc_free(words->text.host, words->items);
    sc_text_clear(&words->text);
}
