/* origins.c: where in the caller's text each byte of a rewritten text came from. A string in flight
 * lies in the caller's text or in one step's result, so its address is enough to look that up. */
#include "text/tokenizer/tokenizer.h"

sc_span sc_origin_of(const scull_tokenizer *t, sc_string part) {
    for (const sc_text_step *step = t->steps; step < t->steps + t->tracked_steps; step++) {
        uintptr_t at = (uintptr_t)part.at - (uintptr_t)step->result.chars;
        if (at >= (uintptr_t)step->result.length) continue;
        const sc_span *origins = step->origins.items + at;
        return (sc_span){origins[0].start, origins[part.size - 1].end};
    }
    sc_span span = {part.at - t->source.at, part.at - t->source.at + part.size};
    while (sc_continues(t->source.at[span.start])) span.start--;
    while (span.end < t->source.size && sc_continues(t->source.at[span.end])) span.end++;
    return span;
}

scull_status sc_note_origin(scull_tokenizer *t, sc_text_step *step, int64_t from,
                            sc_string source) {
    if (!sc_is_tracked(t, step)) return SCULL_OK;
    sc_span origin = sc_origin_of(t, (sc_string){source.at, source.size ? source.size : 1});
    if (!source.size) origin.end = origin.start;
    SC_TRY(SC_MAKE_ROOM(t, step->origins, step->result.length));
    while (from < step->result.length) step->origins.items[from++] = origin;
    return SCULL_OK;
}

scull_status sc_write(scull_tokenizer *t, sc_text_step *step, sc_string text, sc_string source) {
    SC_TRY(sc_put_string(&step->result, text));
    return sc_note_origin(t, step, step->result.length - text.size, source);
}

scull_status sc_write_copy(scull_tokenizer *t, sc_text_step *step, sc_string text) {
    if (!sc_is_tracked(t, step)) return sc_put_string(&step->result, text);
    for (int64_t i = 0; i < text.size;) {
        sc_string character = sc_character_at(text, i);
        SC_TRY(sc_write(t, step, character, character));
        i += character.size;
    }
    return SCULL_OK;
}

scull_status sc_write_edits(scull_tokenizer *t, sc_text_step *step, sc_string text) {
    sc_string source = sc_part_of(text, 0, 0);
    for (int64_t i = 0, at = 0; i < t->edits.count; i++) {
        sc_edit edit = t->edits.items[i];
        int64_t from = step->result.length;
        SC_TRY(sc_put_code(&step->result, edit.code));
        if (!sc_is_tracked(t, step)) continue;
        if (edit.replaced > 0 && at < text.size)
            source = sc_character_at(text, at);
        else if (at)
            source = sc_character_before(text, at);
        for (int32_t j = 0; j < edit.replaced; j++) at += sc_character_at(text, at).size;
        SC_TRY(sc_note_origin(t, step, from, source));
    }
    return SCULL_OK;
}

bool sc_is_plain(const scull_tokenizer *t, sc_string part) {
    if (t->is_all_plain || !t->plain_count) return t->is_all_plain;
    sc_span origin = sc_origin_of(t, part);
    int64_t low = 0, high = t->plain_count; /* finds the first that ends after the part starts */
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (t->plain[middle].end > origin.start)
            high = middle;
        else
            low = middle + 1;
    }
    for (; low < t->plain_count && t->plain[low].start < origin.end; low++)
        if (t->plain[low].start < t->plain[low].end) return true;
    return false;
}

scull_status sc_put_id(scull_tokenizer *t, int64_t id, sc_string part) {
    if (t->ids.count == t->ids.capacity) SC_TRY(SC_MAKE_ROOM(t, t->ids, t->ids.count + 1));
    if (t->wants_spans) {
        SC_TRY(SC_MAKE_ROOM(t, t->spans, t->ids.count + 1));
        t->spans.items[t->ids.count] = sc_origin_of(t, part);
    }
    t->ids.items[t->ids.count++] = id;
    return SCULL_OK;
}
