/* tokenizer.h: the parts of a tokenizer, which gives the ids that Hugging Face's `tokenizers` does.
 *
 *     text -> added tokens -> normalizers -> more added tokens -> splitters -> words -> ids
 *
 * The file's normalizers and pre-tokenizers are each rewritten as a few steps, most of which are
 * one pattern. All text in here is valid UTF-8: that is checked once, where it comes in. */
#ifndef SC_TOKENIZER_H
#define SC_TOKENIZER_H

#include "base/region.h"
#include "base/text.h"

#include <jansson.h>
#include <string.h>
#include <utf8proc.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { SC_MOST_STEPS = 32, SC_MOST_WRAPPING_IDS = 32, SC_LONGEST_TOKEN = 4096 /* bytes */ };

/* Bytes of a text, from `start` to before `end`. */
typedef struct sc_span {
    int64_t start, end;
} sc_span;

/* The arrays last until the tokenizer's next encoding. */
typedef struct sc_encoding {
    const int64_t *ids;
    const sc_span *spans; /* of each token, in the original text: whole characters, untrimmed */
    int64_t count;
} sc_encoding;

/* Encodes with no post-processor. No special token is made of text that overlaps one of the `plain`
 * spans, which are in order and do not overlap each other. Only the unknown token can still stand
 * there, for characters that the vocabulary lacks. */
scull_status sc_encode_spans(scull_tokenizer *t, const char *text, int64_t bytes,
                             const sc_span *plain, int64_t plain_count, sc_encoding *out);
bool sc_token_is_special(const scull_tokenizer *t, int64_t id);

/* The rest is for this folder. */

typedef struct sc_string {
    const char *at;
    int64_t size;
} sc_string;
static inline sc_string sc_string_of(const char *text) {
    return (sc_string){text, (int64_t)strlen(text)};
}
static inline sc_string sc_part_of(sc_string text, int64_t start, int64_t end) {
    return (sc_string){text.at + start, end - start};
}
static inline bool sc_starts_with(sc_string text, sc_string start) {
    return text.size >= start.size && !memcmp(text.at, start.at, (size_t)start.size);
}
/* The bytes in the character at that offset; negative if they are not UTF-8. */
static inline int64_t sc_code_at(sc_string text, int64_t offset, int32_t *code) {
    return utf8proc_iterate((const utf8proc_uint8_t *)text.at + offset, text.size - offset, code);
}

static inline bool sc_continues(char byte) { return (byte & 0xc0) == 0x80; }
/* Both are empty at the text's edge. */
static inline sc_string sc_character_at(sc_string text, int64_t start) {
    int64_t end = start + (start < text.size);
    while (end < text.size && sc_continues(text.at[end])) end++;
    return sc_part_of(text, start, end);
}
static inline sc_string sc_character_before(sc_string text, int64_t end) {
    int64_t start = end - (end > 0);
    while (start > 0 && sc_continues(text.at[start])) start--;
    return sc_part_of(text, start, end);
}

/* An array that grows by SC_MAKE_ROOM. */
#define SC_GROWING(type)                                                                           \
    struct {                                                                                       \
        type *items;                                                                               \
        int64_t count, capacity;                                                                   \
    }
#define SC_MAKE_ROOM(t, array, needed)                                                             \
    (sc_reserve((t)->host, &(array).items, &(array).capacity, needed, sizeof *(array).items)       \
         ? SCULL_OK                                                                                \
         : SCULL_ERR_MEMORY)

/* A hash table from two numbers to two numbers. */
typedef struct sc_pair_entry {
    uint64_t key; /* 0 in an empty slot */
    int32_t id;   /* of the token that results, or -1 */
    int32_t link; /* in the trie, the next node; of a merge, its rank */
} sc_pair_entry;
typedef struct sc_pair_table {
    sc_pair_entry *slots;
    int64_t count, capacity;
    uint64_t seed; /* the file's hash, so that no file can be made to collide */
} sc_pair_table;

/* The trie's roots. Added tokens are found before normalizing, or after. */
enum { SC_VOCABULARY, SC_ADDED_RAW, SC_ADDED_NORMALIZED, SC_ADDED_NAMES, SC_ROOTS };

typedef struct sc_token {
    const char *text;       /* NULL where no token has the id */
    const char *normalized; /* what an added token decodes to, where it is found in that form */
    bool is_special, is_whole_word, strips_left, strips_right;
} sc_token;

/* What a split does with each match. In the order of their names in steps.c. */
typedef enum sc_split_rule {
    SC_REMOVED,
    SC_ISOLATED,
    SC_WITH_LAST,
    SC_WITH_NEXT,
    SC_RUNS
} sc_split_rule;

typedef struct sc_text_step {
    enum {
        SC_REPLACE,
        SC_SURROUND,
        SC_FORM,
        SC_LOWER,
        SC_PREPEND,
        SC_SPLIT,
        SC_LEAD,
        SC_BYTES
    } kind;
    pcre2_code *pattern;
    const char *content;    /* goes in place of each match, on both sides of it, or first */
    utf8proc_option_t form; /* one of Unicode's normal forms */
    sc_split_rule split;
    bool is_inverted;
    sc_text result;
    SC_GROWING(sc_span) origins; /* of each byte of the result, while the step is tracked */
} sc_text_step;

/* A character of a rewritten text. It takes the place of the next `replaced` characters of the old
 * text, and has the origin of the first of them; or with none, that of the character before. */
typedef struct sc_edit {
    int32_t code, replaced;
} sc_edit;

typedef struct sc_id_list {
    int64_t ids[SC_MOST_WRAPPING_IDS], count;
} sc_id_list;

struct scull_tokenizer {
    const scull_host *host;
    sc_region region;
    const char *path;

    sc_pair_table trie;   /* by node and byte */
    sc_pair_table merges; /* by the ids of the two parts */
    SC_GROWING(sc_token) tokens;
    bool is_wordpiece, fuses_unknown, tries_whole_words;
    int32_t unknown;             /* an id, or -1 */
    const char *prefix, *suffix; /* on all but a word's first part, and on its last */
    int64_t longest_word;        /* in characters, for WordPiece */

    sc_text_step steps[SC_MOST_STEPS]; /* the normalizers, then the splitters */
    int normalizer_count, step_count;
    sc_id_list opening, closing; /* around each text */

    enum { SC_JOIN_WITH_SPACES, SC_JOIN_BYTES, SC_JOIN_WORDPIECES } decoder;
    const char *decoder_prefix;
    bool tidies; /* no space before punctuation and contractions */

    pcre2_general_context *allocator;
    pcre2_match_context *limits;
    pcre2_match_data *match;
    pcre2_code *word_character;

    sc_string source; /* the text that is being encoded */
    const sc_span *plain;
    int64_t plain_count;
    bool is_all_plain, wants_spans;
    int tracked_steps; /* so many of the first steps keep their origins */

    SC_GROWING(int64_t) ids; /* the results */
    SC_GROWING(sc_span) spans;
    sc_text text;
    SC_GROWING(sc_edit) edits; /* scratch */
    SC_GROWING(uint64_t) keys;
    SC_GROWING(struct sc_symbol) symbols;
};

#define sc_tokenizer_fail(t, status, format, ...)                                                  \
    sc_fail((t)->host, status, "%s: " format, (t)->path, __VA_ARGS__)

/* tables.c. Finding gives NULL for no such entry, and adding for no memory. */
const sc_pair_entry *sc_pair_find(const sc_pair_table *table, int32_t first, int32_t second);
sc_pair_entry *sc_pair_add(const scull_host *host, sc_pair_table *table, int32_t first,
                           int32_t second);
scull_status sc_trie_add(scull_tokenizer *t, int32_t root, sc_string text, int32_t id);
/* Goes on from where an earlier walk ended, or from sc_trie_root. Its link is -1 once lost. */
sc_pair_entry sc_trie_walk(const scull_tokenizer *t, sc_pair_entry from, sc_string text);
static inline sc_pair_entry sc_trie_root(int32_t root) { return (sc_pair_entry){0, -1, root}; }
int32_t sc_vocabulary_id(const scull_tokenizer *t, sc_string text); /* or -1 */
/* The size of the longest token that the text begins with, or 0. */
int64_t sc_trie_longest(const scull_tokenizer *t, sc_pair_entry from, sc_string text, int32_t *id);

/* patterns.c */
#define SC_WORD "\\w\\x{200c}\\x{200d}" /* outside the file's own patterns, joiners count too */
scull_status sc_patterns_start(scull_tokenizer *t);
/* A pattern is in Oniguruma's syntax. */
scull_status sc_pattern_compile(scull_tokenizer *t, sc_string source, bool is_literal,
                                pcre2_code **pattern);
/* Start as {pattern, text, .end = -1}. */
typedef struct sc_search {
    const pcre2_code *pattern;
    sc_string text;
    int64_t start, end; /* of the match */
    bool is_over;
} sc_search;
scull_status sc_next_match(scull_tokenizer *t, sc_search *search);

/* read.c and steps.c. A field that is absent or null leaves the value as it was. */
scull_status sc_tokenizer_check_size(scull_tokenizer *t, int64_t file_size);
scull_status sc_tokenizer_read(scull_tokenizer *t, sc_string file);
scull_status sc_tokenizer_read_steps(scull_tokenizer *t, const json_t *root);
scull_status sc_read_text_field(scull_tokenizer *t, const json_t *object, const char *key,
                                const char **text);
bool sc_read_flag(const json_t *object, const char *key, bool otherwise);
/* The place of the part's type in a list such as "A|B", or an error that names it. */
scull_status sc_read_kind(scull_tokenizer *t, const json_t *part, const char *role,
                          const char *kinds, int *kind);

/* normalize.c. A result lasts until the next call. `most` bounds its bytes. */
scull_status sc_rewrite(scull_tokenizer *t, sc_text_step *step, int64_t most, sc_string *text);
scull_status sc_normalize_text(scull_tokenizer *t, sc_string text, sc_string *normal);

/* origins.c. A part is some bytes of the source, or of a step's result. */
sc_span sc_origin_of(const scull_tokenizer *t, sc_string part);
bool sc_is_plain(const scull_tokenizer *t, sc_string part);
/* Whether that part may not become that token. */
static inline bool sc_is_barred(const scull_tokenizer *t, int32_t id, sc_string part) {
    return (t->is_all_plain || t->plain_count) && t->tokens.items[id].is_special &&
           sc_is_plain(t, part);
}
scull_status sc_put_id(scull_tokenizer *t, int64_t id, sc_string part);
/* These append to the step's result. An empty source stands for the place before a character. */
scull_status sc_write(scull_tokenizer *t, sc_text_step *step, sc_string text, sc_string source);
scull_status sc_write_copy(scull_tokenizer *t, sc_text_step *step, sc_string text);
scull_status sc_write_edits(scull_tokenizer *t, sc_text_step *step, sc_string old_text);
/* For the result's bytes from that offset on, which were appended in another way. */
scull_status sc_note_origin(scull_tokenizer *t, sc_text_step *step, int64_t from, sc_string source);

/* split.c and words.c add to t->ids. */
scull_status sc_encode_source(scull_tokenizer *t);
scull_status sc_encode_word(scull_tokenizer *t, sc_string word);

/* bytes.c. Byte-level tokens spell each byte as one visible character. */
scull_status sc_put_string(sc_text *to, sc_string text);
scull_status sc_put_code(sc_text *to, int32_t code);
scull_status sc_spell_bytes(sc_text *to, sc_string bytes);
/* A token with any other character stands for itself. */
scull_status sc_unspell_bytes(sc_text *to, sc_string token);

#endif
