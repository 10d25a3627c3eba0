/* tokenizer.h: the parts of a tokenizer, which gives the ids that Hugging Face's `tokenizers` does.
 *
 *     text -> added tokens -> normalizers -> more added tokens -> splitters -> words -> ids
 *
 * The file's normalizers, pre-tokenizers and decoders are each rewritten as a few steps, many of
 * which are one pattern. All text in here is valid UTF-8: that is checked once, where it comes in.
 */
#ifndef SC_TOKENIZER_H
#define SC_TOKENIZER_H

#include "base/region.h"
#include "base/text.h"

#include <jansson.h>
#include <string.h>
#include <utf8proc.h>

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

/* What the post-processor makes of one text or two. Each item is a token, or one of these. */
enum { SC_FIRST_TEXT = -1, SC_SECOND_TEXT = -2, SC_NO_ID = -3 };
typedef struct sc_template_item {
    int32_t id, type;
} sc_template_item;
typedef struct sc_pair_template {
    sc_template_item items[SC_MOST_WRAPPING_IDS];
    int count;
} sc_pair_template;
scull_status sc_template_for(const scull_tokenizer *t, int texts, sc_pair_template *to);

/* Decodes one id at a time. The pieces that it gives, joined, are scull_decode's text. */
typedef struct sc_detokenizer {
    scull_tokenizer *tokenizer;
    bool keeps_specials;
    sc_text text, run;             /* a run of byte tokens that may go on */
    int64_t given;                 /* bytes of the text, by the last call */
    int after_run;                 /* the step that takes the run */
    int64_t counts[SC_MOST_STEPS]; /* the tokens that each step saw, or characters it stripped */
} sc_detokenizer;

/* Several may share a tokenizer, on one thread. After an error, one can only be freed. */
sc_detokenizer sc_detokenizer_of(scull_tokenizer *t, bool keeps_specials);
/* Takes a prompt's ids and drops their text, so that what follows keeps its leading space. */
scull_status sc_detokenizer_prime(sc_detokenizer *d, const int64_t *ids, int64_t count);
/* Gives the text that no later id can change, which may be empty. It lasts until the next call, and
 * need not end with a zero. A character is never divided between two pieces, but byte-level tokens
 * can also spell bytes that are no character at all. */
scull_status sc_detokenizer_add(sc_detokenizer *d, int64_t id, const char **text, int64_t *bytes);
/* Gives what was held back, even if the ids stop within a character. */
scull_status sc_detokenizer_finish(sc_detokenizer *d, const char **text, int64_t *bytes);
void sc_detokenizer_free(sc_detokenizer *d);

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

static inline int sc_hex_digit(char c) { /* or -1 */
    if (c >= '0' && c <= '9') return c - '0';
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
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

typedef struct sc_pattern {
    struct pcre2_real_code_8 *regex; /* or NULL */
    sc_string literal;
} sc_pattern;

typedef struct sc_charsmap {
    sc_string trie, replacements;
} sc_charsmap;

typedef enum sc_text_step_kind {
    SC_REPLACE,  /* `content` in place of each match */
    SC_SURROUND, /* `content` on both sides of each match */
    SC_PREPEND,  /* `content` first */
    SC_FORM,     /* Unicode's normal forms */
    SC_LOWER,
    SC_CHARSMAP,
    SC_SPLIT,
    SC_SPACES,      /* `content` for each space, and by `lead` for one at the start; or back */
    SC_BYTES,       /* to GPT-2's alphabet for bytes, or back */
    SC_BYTE_TOKENS, /* decodes such as <0x0A> */
    SC_WORDS,       /* decodes with a space before each token that `content` does not lead */
    SC_STRIP        /* decodes without a leading `content` */
} sc_text_step_kind;

typedef struct sc_text_step {
    sc_text_step_kind kind;
    sc_pattern pattern;
    const char *content;
    sc_charsmap charsmap;
    utf8proc_option_t form;
    sc_split_rule split;
    bool is_inverted;
    enum { SC_ALWAYS, SC_AT_FIRST, SC_NEVER } lead;
    bool tidies;   /* no space before punctuation and contractions */
    bool is_fused; /* an earlier step has made all the tokens one */
    int64_t most_stripped;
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

    sc_pair_table trie;         /* by node and byte */
    bool starts[SC_ROOTS][256]; /* the first bytes of each root's tokens */
    sc_pair_table merges;       /* by the ids of the two parts */
    sc_pair_table joints;       /* the last byte and first character that meet in some merge */
    SC_GROWING(sc_token) tokens;
    enum { SC_BPE, SC_WORDPIECE, SC_UNIGRAM } model;
    bool fuses_unknown, tries_whole_words;
    int32_t unknown;               /* an id, or -1 */
    int32_t byte_ids[256];         /* of the tokens to fall back on, or -1 */
    const char *prefix, *suffix;   /* on all but a word's first part, and on its last */
    int64_t longest_word;          /* in characters, for WordPiece */
    double *scores, unknown_score; /* for Unigram, by id */

    sc_text_step steps[SC_MOST_STEPS]; /* the normalizers, the splitters, then the decoders */
    int normalizer_count, encoder_count, step_count; /* where each of those ends */
    int always_tracked;          /* the steps before one that asks where the text starts */
    sc_id_list opening, closing; /* around each text */
    sc_pair_template pair;       /* it is checked only when it is used */

    struct pcre2_real_general_context_8 *allocator;
    struct pcre2_real_match_context_8 *limits;
    struct pcre2_real_match_data_8 *match;
    sc_pattern word_character; /* compiled if an added token needs it */

    sc_string source; /* the text that is being encoded */
    const sc_span *plain;
    int64_t plain_count;
    bool is_all_plain, wants_spans;
    int tracked_steps; /* so many of the first steps keep their origins */

    SC_GROWING(int64_t) ids; /* the results */
    SC_GROWING(sc_span) spans;
    sc_detokenizer decoding;
    SC_GROWING(sc_edit) edits; /* scratch */
    SC_GROWING(uint64_t) keys;
    SC_GROWING(struct sc_symbol) symbols;
    SC_GROWING(struct sc_path_end) path_ends;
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

/* patterns.c and syntax.c. A source is in Oniguruma's syntax. */
#define SC_WORD "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}\\x{200c}\\x{200d}" /* Rust's \w */
scull_status sc_patterns_start(scull_tokenizer *t);
void sc_patterns_free(scull_tokenizer *t);
scull_status sc_pattern_compile(scull_tokenizer *t, sc_string source, bool is_literal,
                                sc_pattern *pattern);
scull_status sc_pattern_translate(scull_tokenizer *t, sc_string source, sc_text *to);
/* Start as {pattern, text, .end = -1}. */
typedef struct sc_search {
    const sc_pattern *pattern;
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
void sc_read_pair_template(scull_tokenizer *t, const json_t *part, bool is_roberta); /* pairs.c */
bool sc_read_flag(const json_t *object, const char *key, bool otherwise);
/* The place of the part's type in a list such as "A|B", or an error that names it. */
scull_status sc_read_kind(scull_tokenizer *t, const json_t *part, const char *role,
                          const char *kinds, int *kind);

/* normalize.c. A result lasts until the next call. `most` bounds its bytes. */
scull_status sc_rewrite(scull_tokenizer *t, sc_text_step *step, int64_t most, sc_string *text);
scull_status sc_normalize_text(scull_tokenizer *t, sc_string text, sc_string *normal);

/* charsmap.c. Applying it stops soon after `most` bytes. */
scull_status sc_charsmap_read(scull_tokenizer *t, sc_string base64, sc_charsmap *map);
scull_status sc_charsmap_apply(scull_tokenizer *t, sc_text_step *step, sc_string text,
                               int64_t most);

/* origins.c. A part is some bytes of the source, or of a step's result. */
sc_span sc_origin_of(const scull_tokenizer *t, sc_string part);
static inline bool sc_is_tracked(const scull_tokenizer *t, const sc_text_step *step) {
    return step < t->steps + t->tracked_steps;
}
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

/* split.c, words.c and unigram.c add to t->ids. */
scull_status sc_encode_source(scull_tokenizer *t);
scull_status sc_encode_word(scull_tokenizer *t, sc_string word);
scull_status sc_encode_unigram(scull_tokenizer *t, sc_string word);

/* bytes.c. Byte-level tokens spell each byte as one visible character. */
int64_t sc_valid_size(sc_string bytes); /* of the UTF-8 that they begin with */
bool sc_has_byte_tokens(const scull_tokenizer *t, sc_string bytes);
scull_status sc_put_string(sc_text *to, sc_string text);
scull_status sc_put_code(sc_text *to, int32_t code);
scull_status sc_spell_bytes(sc_text *to, sc_string bytes);
/* A token with any other character stands for itself. */
scull_status sc_unspell_bytes(sc_text *to, sc_string token);

#endif
