/* unigram.c: the ids of one word under a unigram model: the pieces whose scores have the best sum.
 * It takes one walk of the trie from each character. */
#include "text/tokenizer/tokenizer.h"

/* The best way to spell the word up to some byte. */
typedef struct sc_path_end {
    double score;
    int32_t id, size; /* of its last piece; the size is 0 until a way is known */
} sc_path_end;

/* A tie goes to the piece that was offered first, which is the longer. */
static void offer(sc_path_end *from, int64_t size, int32_t id, double score) {
    sc_path_end way = {from->score + score, id, (int32_t)size};
    if (!from[size].size || way.score > from[size].score) from[size] = way;
}

static void find_best_paths(const scull_tokenizer *t, sc_string word, sc_path_end *ends) {
    for (int64_t at = 0, first; at < word.size; at += first) {
        sc_pair_entry node = sc_trie_root(SC_VOCABULARY);
        bool is_known = false;
        first = sc_character_at(word, at).size;
        for (int64_t end = at + 1; end <= word.size && node.link >= 0; end++) {
            node = sc_trie_walk(t, node, sc_part_of(word, end - 1, end));
            if (node.id < 0 || sc_is_barred(t, node.id, sc_part_of(word, at, end))) continue;
            offer(&ends[at], end - at, node.id, t->scores[node.id]);
            is_known |= end - at == first;
        }
        if (!is_known) offer(&ends[at], first, t->unknown, t->unknown_score);
    }
}

/* Leaves each piece of the best path at its start, where it was at its end. */
static void turn_around(sc_path_end *ends, int64_t size) {
    sc_path_end piece = ends[size];
    for (int64_t at = size; at > 0;) {
        at -= piece.size;
        sc_path_end earlier = ends[at];
        ends[at] = piece;
        piece = earlier;
    }
}

static scull_status put_unknown(scull_tokenizer *t, sc_string run) {
    if (t->unknown < 0)
        return sc_tokenizer_fail(t, SCULL_ERR_DATA,
                                 "the text has a character that it lacks, and it has no '%s'",
                                 "unk_id");
    int32_t id = sc_vocabulary_id(t, run);
    if (id >= 0 && !sc_is_barred(t, id, run)) return sc_put_id(t, id, run);
    if (!sc_has_byte_tokens(t, run)) return sc_put_id(t, t->unknown, run);
    for (int64_t i = 0; i < run.size; i++)
        SC_TRY(sc_put_id(t, t->byte_ids[(unsigned char)run.at[i]], run));
    return SCULL_OK;
}

scull_status sc_encode_unigram(scull_tokenizer *t, sc_string word) {
    SC_TRY(SC_MAKE_ROOM(t, t->path_ends, word.size + 1));
    sc_path_end *ends = memset(t->path_ends.items, 0, (size_t)(word.size + 1) * sizeof *ends);
    find_best_paths(t, word, ends);
    turn_around(ends, word.size);
    for (int64_t at = 0, end; at < word.size; at = end) {
        int32_t id = ends[at].id;
        end = at + ends[at].size;
        while (id == t->unknown && end < word.size && ends[end].id == id) end += ends[end].size;
        sc_string piece = sc_part_of(word, at, end);
        SC_TRY(id == t->unknown ? put_unknown(t, piece) : sc_put_id(t, id, piece));
    }
    return SCULL_OK;
}
