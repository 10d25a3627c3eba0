/* tables.c: the hash table behind the merges, and the trie of tokens that is built on it. */
#include "text/tokenizer/tokenizer.h"

static uint64_t key_of(int32_t first, int32_t second) {
    return ((uint64_t)first + 1) << 32 | (uint32_t)second;
}

/* The key's slot, or the empty one where it would go. */
static sc_pair_entry *slot_of(const sc_pair_table *table, uint64_t key) {
    const uint64_t golden = 0x9e3779b97f4a7c15;
    uint64_t hash = (key ^ table->seed) * golden;
    for (hash = ((hash ^ hash >> 32) * golden) >> 32;; hash++) {
        sc_pair_entry *slot = &table->slots[hash & (uint64_t)(table->capacity - 1)];
        if (!slot->key || slot->key == key) return slot;
    }
}

const sc_pair_entry *sc_pair_find(const sc_pair_table *table, int32_t first, int32_t second) {
    const sc_pair_entry *slot = table->count ? slot_of(table, key_of(first, second)) : NULL;
    return slot && slot->key ? slot : NULL;
}

sc_pair_entry *sc_pair_add(const scull_host *host, sc_pair_table *table, int32_t first,
                           int32_t second) {
    if (2 * table->count >= table->capacity) {
        sc_pair_table grown = *table;
        grown.capacity = table->capacity ? 2 * table->capacity : 256;
        grown.slots = sc_alloc(host, (size_t)grown.capacity, sizeof *grown.slots);
        if (!grown.slots) return NULL;
        for (int64_t i = 0; i < table->capacity; i++)
            if (table->slots[i].key) *slot_of(&grown, table->slots[i].key) = table->slots[i];
        sc_free(host, table->slots);
        *table = grown;
    }
    sc_pair_entry *slot = slot_of(table, key_of(first, second));
    if (!slot->key)
        *slot = (sc_pair_entry){key_of(first, second), -1, (int32_t)(SC_ROOTS + table->count++)};
    return slot;
}

scull_status sc_trie_add(scull_tokenizer *t, int32_t root, sc_string text, int32_t id) {
    int32_t node = root;
    if (text.size) t->starts[root][(unsigned char)*text.at] = true;
    for (int64_t i = 0; i < text.size; i++) {
        sc_pair_entry *edge = sc_pair_add(t->host, &t->trie, node, (unsigned char)text.at[i]);
        if (!edge) return SCULL_ERR_MEMORY;
        if (i == text.size - 1) edge->id = id;
        node = edge->link;
    }
    return SCULL_OK;
}

sc_pair_entry sc_trie_walk(const scull_tokenizer *t, sc_pair_entry from, sc_string text) {
    for (int64_t i = 0; i < text.size && from.link >= 0; i++) {
        const sc_pair_entry *edge = sc_pair_find(&t->trie, from.link, (unsigned char)text.at[i]);
        from = edge ? *edge : sc_trie_root(-1);
    }
    return from;
}

int32_t sc_vocabulary_id(const scull_tokenizer *t, sc_string text) {
    return sc_trie_walk(t, sc_trie_root(SC_VOCABULARY), text).id;
}

int64_t sc_trie_longest(const scull_tokenizer *t, sc_pair_entry from, sc_string text, int32_t *id) {
    int64_t longest = 0;
    for (int64_t i = 0; i < text.size && from.link >= 0; i++) {
        from = sc_trie_walk(t, from, sc_part_of(text, i, i + 1));
        if (from.id < 0) continue;
        longest = i + 1;
        *id = from.id;
    }
    return longest;
}
