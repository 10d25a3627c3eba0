/* test_tokenizer.c: small tokenizers that are written here. tests/finetune compares published
 * ones, and every kind of part, with Hugging Face's library. */
#include "support/fixture.h"
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

/* The files are written with ` for ". */
#define BPE(more)                                                                                  \
    "{`model`: {`vocab`: {`a`: 0, `b`: 1, `Ġ`: 2, `aa`: 3, `ab`: 4, `Ġab`: 5, `Ã`: 6, `©`: 7," \
    "`1`: 8, `11`: 9, `Ċ`: 10, `Ā`: 11}, `merges`: [`a b`, [`a`, `a`], `Ġ ab`, `1 1`]},"        \
    "`added_tokens`: [{`id`: 13, `content`: `<end>`, `special`: true},"                            \
    "{`id`: 14, `content`: `<end>b`, `rstrip`: true, `lstrip`: true, `normalized`: false},"        \
    "{`id`: 15, `content`: `ba`, `single_word`: true}], `decoder`: {`type`: `ByteLevel`}," more    \
    "}"
#define BYTES "{`type`: `ByteLevel`, `add_prefix_space`: false}"
#define AFTER(step) "`pre_tokenizer`: {`type`: `Sequence`, `pretokenizers`: [" step "," BYTES "]}"
#define PLAIN_BPE BPE("`pre_tokenizer`:" BYTES)
#define SPLIT(pattern, behavior)                                                                   \
    BPE(AFTER("{`type`: `Split`, `pattern`: {`Regex`: `" pattern "`}, `behavior`: `" behavior "`"  \
              "}"))
#define NORMALIZED(step) BPE("`pre_tokenizer`:" BYTES ", `normalizer`:" step)
#define WORDPIECE                                                                                  \
    "\xef\xbb\xbf{`model`: {`type`: `WordPiece`, `max_input_chars_per_word`: 6, `vocab`:"          \
    "{`[UNK]`: 0, `[CLS]`: 1, `[SEP]`: 2, `e`: 3, `##a`: 4, `##ab`: 5, `,`: 6, `中`: 7}},"        \
    "`truncation`: {`max_length`: 1000000000000000019884624838656},"                               \
    "`added_tokens`: [{`id`: 1, `content`: `[CLS]`, `special`: true},"                             \
    "{`id`: 2, `content`: `[SEP]`, `special`: true}], `normalizer`: {`type`: `BertNormalizer`},"   \
    "`pre_tokenizer`: {`type`: `BertPreTokenizer`}, `decoder`: {`type`: `WordPiece`},"             \
    "`post_processor`: {`type`: `BertProcessing`, `cls`: [`[CLS]`, 1], `sep`: [`[SEP]`, 2]}}"

static scull_tokenizer *tokenizer;
static scull_encode_options how;
static const int64_t *ids;
static int64_t count;

static scull_status open_in(scull_context *in, const char *text) {
    char file[2048];
    size_t size = strlen(text);
    for (size_t i = 0; i < size; i++) file[i] = (char)(text[i] == '`' ? '"' : text[i]);
    scull_tokenizer_free(tokenizer);
    how = (scull_encode_options){.size = sizeof how};
    return scull_tokenizer_open_bytes(in, file, size, &tokenizer);
}
#define OPEN(text) open_in(context, text)

static scull_status encode(const char *text) {
    return scull_encode(tokenizer, text, strlen(text), &how, &ids, &count);
}

static const char *ids_of(const char *text) {
    static char list[256];
    OK(encode(text));
    *list = 0;
    for (int64_t i = 0; i < count; i++) sprintf(list + strlen(list), &" %d"[!i], (int)ids[i]);
    return list;
}

static const char *decoded(bool keeps_specials) {
    const char *text;
    scull_decode_options options = {sizeof options, keeps_specials};
    OK(scull_decode(tokenizer, ids, count, &options, &text, NULL));
    return text;
}

static int teardown(void **state) {
    scull_tokenizer_free(tokenizer);
    tokenizer = NULL;
    return fixture_teardown(state);
}

TEST(merges_go_by_rank_then_from_the_left) {
    OK(OPEN(PLAIN_BPE));
    assert_string_equal(ids_of("aab aaa  ab111\né"), "0 4 2 3 0 2 5 9 8 10 6 7");
    assert_string_equal(decoded(false), "aab aaa  ab111\né");
    assert_string_equal(ids_of(""), "");
    const char *text;
    size_t size;
    OK(scull_encode(tokenizer, "a\0", 2, NULL, &ids, &count));
    OK(scull_decode(tokenizer, (int64_t[]){ids[1], 12, -1, 99, 6}, 5, NULL, &text, &size));
    assert_true(size == 2 && !memcmp(text, "\0\xc3", 3));
    assert_int_equal(scull_tokenizer_size(tokenizer), 16);
    assert_int_equal(scull_token_id(tokenizer, "<end>"), 13);
    assert_int_equal(scull_token_id(tokenizer, "Ġa"), -1);
    assert_string_equal(scull_token_name(tokenizer, 5), "Ġab");
    assert_null(scull_token_name(tokenizer, 12));
    REFUSED(encode("a\xed\xa0\x80"), SCULL_ERR_DATA, "byte 2", "UTF-8");
}

TEST(added_tokens_come_first) {
    OK(OPEN(PLAIN_BPE));
    assert_string_equal(ids_of("a<end> \n<end>b\n a"), "0 13 14 0");
    assert_string_equal(decoded(false), "a<end>ba");
    assert_string_equal(decoded(true), "a<end><end>ba");
    assert_string_equal(ids_of("ba 1ba baé"), "15 2 8 1 0 2 1 0 6 7");
    how.specials_are_text = true;
    assert_string_equal(ids_of("a<end>"), "0"); /* this vocabulary lacks those bytes */
}

/* As "id:start-end ...". */
static const char *spans_of(const char *text, sc_span plain) {
    static char list[256];
    sc_encoding out;
    OK(sc_encode_spans(tokenizer, text, (int64_t)strlen(text), &plain, 1, &out));
    *list = 0;
    for (int64_t i = 0; i < out.count; i++)
        sprintf(list + strlen(list), &" %d:%d-%d"[!i], (int)out.ids[i], (int)out.spans[i].start,
                (int)out.spans[i].end);
    return list;
}

TEST(spans_are_of_the_original_text) {
    OK(OPEN(PLAIN_BPE));
    assert_string_equal(spans_of("é ab<end>", (sc_span){0}), "6:0-2 7:0-2 5:2-5 13:5-10");
    OK(OPEN(WORDPIECE));
    assert_string_equal(spans_of(" É\u200bAB中[SEP]", (sc_span){0}), "3:1-3 5:6-8 7:8-11 2:11-16");
}

TEST(plain_text_spells_no_special_token) {
    OK(OPEN(PLAIN_BPE));
    assert_true(sc_token_is_special(tokenizer, 13) && !sc_token_is_special(tokenizer, 14));
    assert_string_equal(spans_of("<end><end><end>", (sc_span){5, 10}), "13:0-5 13:10-15");
    assert_string_equal(spans_of("<end><end><end>", (sc_span){4, 6}), "13:10-15");
    assert_string_equal(spans_of("<end>", (sc_span){2, 2}), "13:0-5");
    OK(OPEN(
        "{`model`: {`vocab`: {`a`: 0, `b`: 1, `ab`: 2}, `merges`: [`a b`], `ignore_merges`: true},"
        "`added_tokens`: [{`id`: 2, `content`: `ab`, `special`: true}], `pre_tokenizer`:" BYTES
        "}"));
    assert_string_equal(spans_of("abab", (sc_span){0, 2}), "0:0-1 1:1-2 2:2-4");
}

TEST(splits_keep_their_matches_as_told) {
    static const char *const cases[][2] = {
        {SPLIT("a", "Removed"), "1 1"},
        {SPLIT("a", "Isolated"), "0 0 1 0 1"},
        {SPLIT("a", "Contiguous"), "3 1 0 1"},
        {SPLIT("a", "MergedWithNext"), "0 4 4"},
        {SPLIT("b", "MergedWithPrevious"), "0 4 4"},
        {SPLIT("(?=b)", "Isolated"), "3 1 0 1"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        OK(OPEN(cases[i][0]));
        assert_string_equal(ids_of("aabab"), cases[i][1]);
    }
    OK(OPEN(NORMALIZED("{`type`: `Replace`, `pattern`: {`Regex`: `\\\\s`}, `content`: `1`}")));
    assert_string_equal(ids_of("\u180e\u2003"), "8"); /* the first is no space */
}

TEST(wordpiece_takes_the_longest_piece) {
    OK(OPEN(WORDPIECE));
    assert_string_equal(ids_of("É\u200bABa,e中eb\u00a0eaaaaa eaaaaaa"),
                        "1 3 5 4 6 3 7 0 3 4 4 4 4 4 0 2");
    assert_string_equal(decoded(false), "eaba, e 中 [UNK] eaaaaa [UNK]");
    how.most_ids = 4;
    assert_string_equal(ids_of("e,e[SEP]"), "1 3 6 2");
    how.is_bare = true;
    assert_string_equal(ids_of("e,e[SEP]"), "3 6 3 2");
    how = (scull_encode_options){sizeof how, .most_ids = 1};
    REFUSED(encode("e"), SCULL_ERR_USAGE, "most_ids is 1", "adds 2");
}

/* In quadratic time, each of these would take many minutes. */
TEST(long_words_and_runs_of_marks) {
    enum { SIZE = 1 << 19 };
    char *text = calloc(SIZE + 1, 1);
    OK(OPEN(NORMALIZED("{`type`: `NFC`}")));
    OK(encode(memset(text, 'a', SIZE)));
    assert_true(count == SIZE / 2 && ids[count - 1] == 3);
    for (int i = 0; i < SIZE; i++) text[i] = "\u0301\u031b"[i % 4];
    text[0] = ' ', text[1] = 'e';
    OK(encode(text));
    assert_true(count == 3 && ids[1] == 6 && ids[2] == 7);
    free(text);
}

TEST(other_kinds_are_refused_by_name) {
    static const char *const unsupported[][2] = {
        {"{`model`: {`type`: `Unigram`}}", "model is Unigram"},
        {"{`model`: {`vocab`: [[`a`, 0]]}}", "model is Unigram"},
        {"{`model`: {`vocab`: {`a`: 0}}}", "model is WordLevel"},
        {"{`model`: {`type`: `BPE`, `byte_fallback`: true}}", "byte_fallback"},
        {"{`model`: {`type`: `BPE`, `dropout`: 0.1}}", "dropout"},
        {BPE("`pre_tokenizer`: null"), "no ByteLevel"},
        {BPE(AFTER("{`type`: `Metaspace`}")), "pre-tokenizer is Metaspace"},
        {BPE(AFTER(BYTES)), "ByteLevel twice"},
        {NORMALIZED("{`type`: `Precompiled\\u001b`}"), "normalizer is Precompiled\\x1b"},
        {SPLIT("[a&&b]", "Removed"), "'&&'"},
    };
    static const char *const malformed[][2] = {
        {"", "line 1"},
        {"{`vocab_size`: 3}", "no tokenizer.json"},
        {SPLIT("(", "Removed"), "pattern is malformed"},
        {SPLIT("a", "Other"), "'behavior'"},
        {"{`model`: {`type`: `WordPiece`, `vocab`: {`a`: 1e9}}}", "'a' needs an id"},
        {"{`model`: {`type`: `WordPiece`, `vocab`: {`a`: 0}}}", "unk_token"},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: [`a a`]}, `pre_tokenizer`:" BYTES "}", "merge 1"},
    };
    for (int i = 0; i < COUNT(unsupported); i++)
        REFUSED(OPEN(unsupported[i][0]), SCULL_ERR_UNSUPPORTED, unsupported[i][1]);
    for (int i = 0; i < COUNT(malformed); i++)
        REFUSED(OPEN(malformed[i][0]), SCULL_ERR_DATA, malformed[i][1]);
    REFUSED(scull_tokenizer_open(context, "absent.json", &tokenizer), SCULL_ERR_FILE, "absent");
}

TEST(a_file_cannot_ask_for_endless_work) {
#define SQUARE "{`type`: `Replace`, `pattern`: {`String`: `1`}, `content`: `1111111111`}"
    OK(OPEN(NORMALIZED("{`type`: `Sequence`, `normalizers`: [" SQUARE "," SQUARE "," SQUARE "]}")));
    REFUSED(encode("1"), SCULL_ERR_DATA, "longer than 288 bytes");
    OK(OPEN(SPLIT("(a+)+$", "Isolated")));
    REFUSED(encode("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab"), SCULL_ERR_DATA, "costly");
}

static int64_t allocations_left, allocations_held;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    void *memory;
    (void)user;
    if (!allocations_left-- || posix_memalign(&memory, alignment, bytes)) return NULL;
    allocations_held++;
    return memory;
}

static void release(void *user, void *memory) {
    (void)user;
    allocations_held--;
    free(memory);
}

TEST(any_allocation_may_fail) {
    scull_options options = {sizeof options, "ref", .allocate = allocate, .release = release};
    const char *files[] = {WORDPIECE, NORMALIZED("{`type`: `NFKC`}")}, *text;
    for (int64_t allowed = 0, file = 0; file < COUNT(files); allowed++) {
        scull_context *rationed;
        allocations_left = allowed;
        scull_status status = scull_open(&options, &rationed);
        if (!status) status = open_in(rationed, files[file]);
        if (!status) status = encode("aab ba É\u0323,中<end>");
        if (!status) status = scull_decode(tokenizer, ids, count, NULL, &text, NULL);
        assert_int_equal(status, allocations_left < 0 ? SCULL_ERR_MEMORY : SCULL_OK);
        if (status) assert_mentions(scull_error(rationed), "out of memory");
        scull_tokenizer_free(tokenizer);
        tokenizer = NULL;
        scull_close(rationed);
        assert_int_equal(allocations_held, 0);
        if (!status) file++, allowed = -1;
    }
}

#define WITH_TOKENIZER(name)                                                                       \
    { #name, name, fixture_setup, teardown, (void *)"ref" }

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_TOKENIZER(merges_go_by_rank_then_from_the_left),
        WITH_TOKENIZER(added_tokens_come_first),
        WITH_TOKENIZER(spans_are_of_the_original_text),
        WITH_TOKENIZER(plain_text_spells_no_special_token),
        WITH_TOKENIZER(splits_keep_their_matches_as_told),
        WITH_TOKENIZER(wordpiece_takes_the_longest_piece),
        WITH_TOKENIZER(long_words_and_runs_of_marks),
        WITH_TOKENIZER(other_kinds_are_refused_by_name),
        WITH_TOKENIZER(a_file_cannot_ask_for_endless_work),
        WITH_TOKENIZER(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
