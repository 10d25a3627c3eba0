/* words.c: the ids of one word, by WordPiece or by byte-pair encoding. */
#include "base/shape.h"
#include "text/tokenizer/tokenizer.h"

/* The longest piece each time. If there is none, the whole word is unknown. */
static scull_status wordpiece(scull_tokenizer *t, sc_string word, sc_pair_entry later) {
    int64_t characters = 0, first = t->ids.count, at = 0;
    for (int64_t i = 0; i < word.size; i++) characters += !sc_continues(word.at[i]);
    for (int64_t size; characters <= t->longest_word; at += size) {
        int32_t id;
        if (at == word.size) return SCULL_OK;
        sc_pair_entry from = at ? later : sc_trie_root(SC_VOCABULARY);
        size = sc_trie_longest(t, from, sc_part_of(word, at, word.size), &id);
        while (size && sc_is_barred(t, id, sc_part_of(word, at, at + size)))
            size = sc_trie_longest(t, from, sc_part_of(word, at, at + size - 1), &id);
        if (!size) break;
        SC_TRY(sc_put_id(t, id, sc_part_of(word, at, at + size)));
    }
    t->ids.count = first;
    return sc_put_id(t, t->unknown, word);
}

/* A part of a word, in a list. -1 is no neighbour, or the id of one that was merged away. */
typedef struct sc_symbol {
    int32_t id, last, next;
    int32_t start, end; /* bytes of the word */
    int32_t size;       /* without the bytes in between that had no token */
} sc_symbol;

static void add_symbol(scull_tokenizer *t, int32_t id, int64_t start, int64_t end) {
    int32_t place = (int32_t)t->symbols.count++;
    t->symbols.items[place] =
        (sc_symbol){id, place - 1, place + 1, (int32_t)start, (int32_t)end, (int32_t)(end - start)};
}

static scull_status start_symbols(scull_tokenizer *t, sc_string word, sc_pair_entry later) {
    bool follows_unknown = false;
    t->symbols.count = 0;
    SC_TRY(SC_MAKE_ROOM(t, t->symbols, word.size));
    for (int64_t at = 0, end; at < word.size; at = end) {
        sc_string character = sc_character_at(word, at);
        end = at + character.size;
        sc_pair_entry found = sc_trie_walk(t, at ? later : sc_trie_root(SC_VOCABULARY), character);
        if (end == word.size) found = sc_trie_walk(t, found, sc_string_of(t->suffix));
        bool is_known = found.id >= 0 && !sc_is_barred(t, found.id, character);
        bool is_unknown = !is_known && !sc_has_byte_tokens(t, character);
        if (is_known)
            add_symbol(t, found.id, at, end);
        else if (!is_unknown)
            for (int64_t i = at; i < end; i++)
                add_symbol(t, t->byte_ids[(unsigned char)word.at[i]], i, i + 1);
        else if (t->unknown >= 0 && follows_unknown && t->fuses_unknown)
            add_symbol(t, t->unknown, t->symbols.items[--t->symbols.count].start, end);
        else if (t->unknown >= 0)
            add_symbol(t, t->unknown, at, end);
        follows_unknown = is_unknown;
    }
    return SCULL_OK;
}

/* Of the symbol at that place with the next. */
static const sc_pair_entry *merge_at(const scull_tokenizer *t, int32_t place) {
    const sc_symbol *symbols = t->symbols.items;
    if (place < 0 || symbols[place].id < 0 || symbols[place].next < 0) return NULL;
    return sc_pair_find(&t->merges, symbols[place].id, symbols[symbols[place].next].id);
}

/* t->keys is a heap of merges to try, by rank and then by place. So a word of n symbols takes
 * n log n steps, where looking for the best pair each time would take n^2. */
static scull_status offer(scull_tokenizer *t, int32_t place) {
    const sc_pair_entry *merge = merge_at(t, place);
    if (!merge) return SCULL_OK;
    SC_TRY(SC_MAKE_ROOM(t, t->keys, t->keys.count + 1));
    uint64_t *heap = t->keys.items, key = (uint64_t)merge->link << 32 | (uint32_t)place;
    int64_t at = t->keys.count++;
    for (; at && heap[(at - 1) / 2] > key; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = key;
    return SCULL_OK;
}

static uint64_t take_best(scull_tokenizer *t) {
    int64_t count = --t->keys.count, at = 0;
    uint64_t *heap = t->keys.items, best = heap[0], moved = heap[count];
    for (int64_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= moved) break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return best;
}

static scull_status merge_pairs(scull_tokenizer *t, sc_string word, int32_t first, int32_t end) {
    sc_symbol *symbols = t->symbols.items;
    t->keys.count = 0;
    symbols[first].last = symbols[end - 1].next = -1;
    for (int32_t i = first; i < end; i++) SC_TRY(offer(t, i));
    while (t->keys.count) {
        uint64_t key = take_best(t);
        int32_t place = (int32_t)(key & INT32_MAX);
        const sc_pair_entry *merge = merge_at(t, place);
        if (!merge || (uint64_t)merge->link != key >> 32) continue; /* a side has changed since */
        sc_symbol *left = &symbols[place], *right = &symbols[left->next];
        if (sc_is_barred(t, merge->id, sc_part_of(word, left->start, right->end))) continue;
        *left = (sc_symbol){merge->id,   left->last, right->next,
                            left->start, right->end, left->size + right->size};
        right->id = -1;
        if (left->next >= 0) symbols[left->next].last = place;
        SC_TRY(offer(t, left->last));
        SC_TRY(offer(t, place));
    }
    return SCULL_OK;
}

static bool may_join(const scull_tokenizer *t, const sc_symbol *left, const sc_symbol *right) {
    sc_string before = sc_string_of(t->tokens.items[left->id].text);
    sc_string after = sc_string_of(t->tokens.items[right->id].text);
    int32_t code;
    if (*t->prefix || !before.size || !after.size) return true;
    sc_code_at(after, 0, &code);
    return sc_pair_find(&t->joints, (unsigned char)before.at[before.size - 1], code);
}

/* With no pre-tokenizer, a whole text is one word. It is merged in short parts, which end where no
 * merge could cross, so that the heap stays small and the time linear. */
static scull_status bpe(scull_tokenizer *t, sc_string word, sc_pair_entry later) {
    enum { SHORTEST_PART = 32 };
    int32_t whole = t->tries_whole_words ? sc_vocabulary_id(t, word) : -1;
    if (whole >= 0 && !sc_is_barred(t, whole, word)) return sc_put_id(t, whole, word);
    SC_TRY(start_symbols(t, word, later));
    const sc_symbol *symbols = t->symbols.items;
    for (int64_t first = 0, end; first < t->symbols.count; first = end) {
        end = sc_min(first + SHORTEST_PART, t->symbols.count);
        while (end < t->symbols.count && may_join(t, &symbols[end - 1], &symbols[end])) end++;
        SC_TRY(merge_pairs(t, word, (int32_t)first, (int32_t)end));
    }
    /* As in `tokenizers`, a byte that had no token moves the word's later offsets back. */
    for (int64_t i = 0, at = 0; i < t->symbols.count; i++) {
        if (symbols[i].id < 0) continue;
        SC_TRY(sc_put_id(t, symbols[i].id, (sc_string){word.at + at, symbols[i].size}));
        at += symbols[i].size;
    }
    return SCULL_OK;
}

scull_status sc_encode_word(scull_tokenizer *t, sc_string word) {
    if (word.size >= INT32_MAX)
        return sc_fail(t->host, SCULL_ERR_UNSUPPORTED, "encode: a word is longer than 2 GiB");
    if (t->model == SC_UNIGRAM) return sc_encode_unigram(t, word);
    sc_pair_entry later = sc_trie_walk(t, sc_trie_root(SC_VOCABULARY), sc_string_of(t->prefix));
    return (t->model == SC_BPE ? bpe : wordpiece)(t, word, later);
}
