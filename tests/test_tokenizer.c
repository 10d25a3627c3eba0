/* test_tokenizer.c: small tokenizers that are written here. tests/finetune compares published
 * ones, and every kind of part, with Hugging Face's library. */
#include "base/os.h"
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

#define METASPACE(more) "{`type`: `Metaspace`, `replacement`: `▁`" more "}"
#define FALLBACK_BPE(more)                                                                             \
    "{`model`: {`type`: `BPE`, `byte_fallback`: true, `fuse_unk`: true, `unk_token`: `?`, "            \
    "`vocab`:"                                                                                         \
    "{`?`: 0, `<s>`: 1, `<0xC3>`: 2, `<0xA9>`: 3, `<0x0A>`: 4, `▁`: 5, `a`: 6, `▁a`: 7, `aa`: 8}," \
    "`merges`: [`▁ a`, `a a`]}, `added_tokens`: [{`id`: 1, `content`: `<s>`, `special`: true}],"     \
    "`decoder`: {`type`: `Sequence`, `decoders`: [{`type`: `Replace`, `pattern`: {`String`: `▁`},"   \
    "`content`: ` `}, {`type`: `ByteFallback`}, {`type`: `Fuse`},"                                     \
    "{`type`: `Strip`, `content`: ` `, `start`: 1, `stop`: 0}]}," more "}"
#define MISTRAL                                                                                    \
    FALLBACK_BPE("`pre_tokenizer`:" METASPACE(", `prepend_scheme`: `first`, `split`: false"))
/* Its precompiled normalizer turns U+0001 into "ab", and drops U+0002. */
#define UNIGRAM                                                                                    \
    "{`model`: {`unk_id`: 0, `vocab`: [[`?`, 0], [`<s>`, 0], [`▁`, -1], [`a`, -2], [`b`, -2],"   \
    "[`ab`, -3], [`▁a`, -2.5], [`aa`, -3], [`<`, -9], [`s`, -9], [`>`, -9]]},"                   \
    "`added_tokens`: [{`id`: 1, `content`: `<s>`, `special`: true}],"                              \
    "`normalizer`: {`type`: `Precompiled`, `precompiled_charsmap`: "                               \
    "`FAAAAAAAAAABCQAAAhkAAAAAAIADAACAYWIAAA==`},"                                                 \
    "`pre_tokenizer`:" METASPACE("") ", `decoder`:" METASPACE("") "}"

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

TEST(patterns_mean_what_they_do_in_oniguruma) {
#define CUT(pattern)                                                                               \
    "{`model`: {`type`: `WordPiece`, `vocab`: {`[UNK]`: 0}}, `pre_tokenizer`:"                     \
    "{`type`: `Split`, `pattern`: {`Regex`: `" pattern "`}}}"
    static const char *const cases[][3] = {
        {CUT("\\\\p{N}{1,3}+"), "12345 6", "0:0-5 0:5-6 0:6-7"},
        {CUT("\\\\d{,3}"), "12345", "0:0-3 0:3-5"},
        {CUT("a{2}?b"), "xaabb", "0:0-1 0:1-4 0:4-5"},
        {CUT("\\\\h+"), "x1f g", "0:0-1 0:1-3 0:3-5"},
        {CUT("\\\\p{Han}+"), "中、中", "0:0-3 0:3-6 0:6-9"},
        {CUT("[a-z&&[^b]]+"), "acbd", "0:0-2 0:2-3 0:3-4"},
        {CUT("a(?i)b|c"), "aCc", "0:0-2 0:2-3"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        OK(OPEN(cases[i][0]));
        assert_string_equal(spans_of(cases[i][1], (sc_span){0}), cases[i][2]);
    }
    OK(OPEN("{`model`: {`vocab`: {`가`: 0, `\u11a7`: 1, `각`: 2}, `merges`: []}, `normalizer`: "
            "{`type`: `NFC`}}"));
    assert_string_equal(ids_of("가\u11a7가\u11a8"), "0 1 2");
}

TEST(bpe_falls_back_on_bytes) {
    OK(OPEN(MISTRAL));
    assert_string_equal(spans_of("aaa é中中<s>a", (sc_span){0}),
                        "7:0-1 8:1-3 5:3-4 2:4-6 3:4-6 0:6-12 1:12-15 6:15-16");
    assert_string_equal(ids_of("  a\né"), "5 7 4 2 3");
    assert_string_equal(decoded(false), " a\né");
    count--;
    assert_string_equal(decoded(false), " a\ufffd\ufffd");
    OK(OPEN(FALLBACK_BPE("`pre_tokenizer`:" METASPACE(""))));
    assert_string_equal(ids_of("a<s>a"), "7 1 7");
}

TEST(unigram_takes_the_best_sum) {
    OK(OPEN(UNIGRAM));
    assert_string_equal(ids_of("ab a baaa 中中b"), "2 5 6 2 4 3 7 2 0 4");
    assert_string_equal(decoded(false), "ab a baaa ?b");
    assert_string_equal(spans_of("b\2 \1", (sc_span){0}), "2:0-1 4:0-1 2:2-3 5:3-4");
    assert_string_equal(spans_of("<s><s>", (sc_span){3, 6}), "1:0-3 2:3-4 8:3-4 9:4-5 10:5-6");
    how.specials_are_text = true;
    assert_string_equal(ids_of("<s>"), "2 8 9 10");
}

/* The pieces for the ids after the first `primed`, and for the end, with "|" after each. */
static const char *pieces_of(const char *text, int64_t primed) {
    static char list[256];
    sc_detokenizer d = sc_detokenizer_of(tokenizer, false);
    OK(encode(text));
    OK(sc_detokenizer_prime(&d, ids, primed));
    *list = 0;
    for (int64_t i = primed, size; i <= count; i++) {
        OK(i < count ? sc_detokenizer_add(&d, ids[i], &text, &size)
                     : sc_detokenizer_finish(&d, &text, &size));
        sprintf(list + strlen(list), "%.*s|", (int)size, text);
    }
    sc_detokenizer_free(&d);
    return list;
}

TEST(streaming_gives_only_final_text) {
    OK(OPEN(PLAIN_BPE));
    assert_string_equal(pieces_of("aé<end> ab", 0), "a||é|| ab||");
    assert_string_equal(pieces_of("aéb", 2), "é|b||");
    OK(OPEN(MISTRAL));
    assert_string_equal(pieces_of("a aéa\n", 0), "a| a|||éa||\n|");
    assert_string_equal(pieces_of("a\n a", 2), " a||");
    assert_string_equal(pieces_of("a\néa", 3), "|éa||");
    OK(OPEN(UNIGRAM));
    assert_string_equal(pieces_of("<s>a a", 1), "a| a||");
    assert_string_equal(pieces_of("<s>a a", 2), " a||");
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
    OK(OPEN(UNIGRAM));
    OK(encode(memset(text, 'b', SIZE)));
    assert_int_equal(count, SIZE + 1);
    OK(OPEN(MISTRAL));
    OK(encode(memset(text, '\n', SIZE)));
    assert_true(count == SIZE + 1 && strlen(decoded(false)) == SIZE);
    free(text);
}

TEST(other_kinds_are_refused_by_name) {
#define DECODED(steps)                                                                             \
    "{`model`: {`merges`: []}, `decoder`: {`type`: `Sequence`, `decoders`: [" steps "]}}"
    static const char *const unsupported[][2] = {
        {"{`model`: {`vocab`: {`a`: 0}}}", "model is WordLevel"},
        {"{`model`: {`type`: `BPE`, `dropout`: 0.1}}", "dropout"},
        {BPE(AFTER("{`type`: `UnicodeScripts`}")), "pre-tokenizer is UnicodeScripts"},
        {DECODED("{`type`: `CTC`}"), "decoder is CTC"},
        {DECODED("{`type`: `Fuse`}," METASPACE("")), "Metaspace after Fuse"},
        {DECODED("{`type`: `Strip`, `content`: ` `, `stop`: 1}"), "'stop'"},
        {BPE(AFTER(BYTES)), "ByteLevel twice"},
        {NORMALIZED("{`type`: `Precompiled\\u001b`}"), "normalizer is Precompiled\\x1b"},
        {SPLIT("a\\\\K", "Removed"), "K'"},
        {SPLIT("(?m:.)", "Removed"), "'(?m'"},
        {SPLIT("(?i:ss)", "Removed"), "'ss' under (?i)"},
        {SPLIT("\\\\p{Dash}", "Removed"), "p{dash}"},
    };
    static const char *const malformed[][2] = {
        {"", "line 1"},
        {"{`vocab_size`: 3}", "no tokenizer.json"},
        {SPLIT("(", "Removed"), "pattern is malformed"},
        {"{`model`: {`type`: `Unigram`, `vocab`: [[`a`]]}}", "[token, score]"},
        {"{`model`: {`vocab`: [[`a`, 0]], `unk_id`: 1}}", "'unk_id'"},
        {NORMALIZED("{`type`: `Precompiled`, `precompiled_charsmap`: `BAAAAAA=`}"), "damaged"},
        {BPE(AFTER("{`type`: `Metaspace`, `replacement`: `ab`}")), "one character"},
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
    if (!allocations_left-- || !(memory = sc_system_allocate(NULL, bytes, alignment))) return NULL;
    allocations_held++;
    return memory;
}

static void release(void *user, void *memory) {
    (void)user;
    allocations_held--;
    sc_system_release(NULL, memory);
}

TEST(any_allocation_may_fail) {
    scull_options options = {sizeof options, "ref", .allocate = allocate, .release = release};
    const char *files[] = {WORDPIECE, NORMALIZED("{`type`: `NFKC`}"), MISTRAL, UNIGRAM,
                           SPLIT("[a&&[^\\\\H]]{2}+", "Isolated")},
               *text;
    for (int64_t allowed = 0, file = 0; file < COUNT(files); allowed++) {
        scull_context *rationed;
        allocations_left = allowed;
        scull_status status = scull_open(&options, &rationed);
        if (!status) status = open_in(rationed, files[file]);
        if (!status) status = sc_encode_spans(tokenizer, "a é", 4, NULL, 0, &(sc_encoding){0});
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
        WITH_TOKENIZER(patterns_mean_what_they_do_in_oniguruma),
        WITH_TOKENIZER(bpe_falls_back_on_bytes),
        WITH_TOKENIZER(unigram_takes_the_best_sum),
        WITH_TOKENIZER(streaming_gives_only_final_text),
        WITH_TOKENIZER(long_words_and_runs_of_marks),
        WITH_TOKENIZER(other_kinds_are_refused_by_name),
        WITH_TOKENIZER(a_file_cannot_ask_for_endless_work),
        WITH_TOKENIZER(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
