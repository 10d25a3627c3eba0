/* charsmap.c: SentencePiece's precompiled normalizer. Its file is base64 of a 32-bit count of
 * bytes, that many bytes of a double-array trie, and the replacements, each of which ends with a
 * zero. */
#include "text/tokenizer/tokenizer.h"

static int digit_of(char c) {
    if (c >= 'A' && c <= 'Z') return c - 'A';
    if (c >= 'a' && c <= 'z') return c - 'a' + 26;
    if (c >= '0' && c <= '9') return c - '0' + 52;
    return c == '+' ? 62 : c == '/' ? 63 : -1;
}

/* The number of bytes, or -1. */
static int64_t from_base64(sc_string digits, char *bytes) {
    int64_t size = 0;
    uint32_t bits = 0;
    while (digits.size && digits.at[digits.size - 1] == '=') digits.size--;
    for (int64_t i = 0, held = 0; i < digits.size; i++) {
        if (digit_of(digits.at[i]) < 0) return -1;
        bits = bits << 6 | (uint32_t)digit_of(digits.at[i]);
        held += 6;
        if (held < 8) continue;
        held -= 8;
        bytes[size++] = (char)(bits >> held);
    }
    return size;
}

static uint32_t little_endian_at(const char *at) {
    const unsigned char *b = (const unsigned char *)at;
    return b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 24;
}

scull_status sc_charsmap_read(scull_tokenizer *t, sc_string base64, sc_charsmap *map) {
    char *bytes = sc_region_alloc(&t->region, (size_t)base64.size + 4, 1); /* so a zero follows */
    if (!bytes) return SCULL_ERR_MEMORY;
    sc_string all = {bytes, from_base64(base64, bytes)};
    int64_t trie_end = 4 + (int64_t)little_endian_at(bytes);
    if (trie_end > 4 && trie_end % 4 == 0 && trie_end <= all.size) {
        *map = (sc_charsmap){sc_part_of(all, 4, trie_end), sc_part_of(all, trie_end, all.size)};
        if (sc_valid_size(map->replacements) == map->replacements.size) return SCULL_OK;
    }
    return sc_tokenizer_fail(t, SCULL_ERR_DATA, "its '%s' is damaged", "precompiled_charsmap");
}

/* A unit has its label in bits 0 to 7 and the offset of its children from bit 10 on. One with bit
 * 31 is a leaf, and holds a value. That is also what lies outside the trie. */
enum { HAS_LEAF = 1 << 8, IS_FAR = 1 << 9 };
#define LEAF ((uint32_t)1 << 31)

static uint32_t unit_at(const sc_charsmap *map, uint32_t place) {
    return place < map->trie.size / 4 ? little_endian_at(map->trie.at + 4 * (size_t)place)
                                      : UINT32_MAX;
}

static uint32_t offset_of(uint32_t unit) { return unit >> 10 << (unit & IS_FAR ? 8 : 0); }

/* For the shortest key that the text begins with, as `tokenizers` has it; or NULL. */
static const char *replacement_of(const sc_charsmap *map, sc_string text) {
    uint32_t place = offset_of(unit_at(map, 0));
    for (int64_t i = 0; i < text.size && text.at[i]; i++) {
        uint32_t byte = (unsigned char)text.at[i], unit = unit_at(map, place ^ byte);
        if ((unit & (LEAF | 0xff)) != byte) break;
        place ^= byte ^ offset_of(unit);
        if (!(unit & HAS_LEAF)) continue;
        int64_t start = unit_at(map, place) & ~LEAF;
        if (start > map->replacements.size || sc_continues(map->replacements.at[start])) break;
        return map->replacements.at + start;
    }
    return NULL;
}

/* New characters take the places of old ones in turn, and the last one takes any that are left. */
static scull_status add_edits(scull_tokenizer *t, sc_string old, sc_string new) {
    int32_t left = 0;
    for (int64_t i = 0; i < old.size; i++) left += !sc_continues(old.at[i]);
    SC_TRY(SC_MAKE_ROOM(t, t->edits, t->edits.count + new.size));
    for (int64_t i = 0; i < new.size;) {
        sc_edit *edit = &t->edits.items[t->edits.count++];
        i += sc_code_at(new, i, &edit->code);
        edit->replaced = left > 0;
        left -= edit->replaced;
    }
    if (t->edits.count) t->edits.items[t->edits.count - 1].replaced += left;
    return SCULL_OK;
}

static sc_string grapheme_at(sc_string text, int64_t start) {
    int32_t last, code, state = 0;
    int64_t end = start + sc_code_at(text, start, &last);
    for (int64_t size; end < text.size; end += size, last = code) {
        size = sc_code_at(text, end, &code);
        if (last < 0x80 && code < 0x80 && last != '\r') break;
        if (utf8proc_grapheme_break_stateful(last, code, &state)) break;
    }
    return sc_part_of(text, start, end);
}

scull_status sc_charsmap_apply(scull_tokenizer *t, sc_text_step *step, sc_string text,
                               int64_t most) {
    enum { LONGEST_WHOLE = 5 }; /* bytes; a longer grapheme goes by its characters */
    t->edits.count = 0;
    for (int64_t at = 0, grapheme_end = 0; at < text.size && t->edits.count <= most;) {
        sc_string old = at == grapheme_end ? grapheme_at(text, at) : sc_part_of(text, at, at);
        grapheme_end += old.size;
        const char *new = old.size <= LONGEST_WHOLE ? replacement_of(&step->charsmap, old) : NULL;
        if (!new &&old.size != 1) {
            old = sc_character_at(text, at);
            new = replacement_of(&step->charsmap, old);
        }
        SC_TRY(add_edits(t, old, new ? sc_string_of(new) : old));
        at += old.size;
    }
    return sc_write_edits(t, step, text);
}
