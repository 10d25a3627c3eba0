/* steps.c: reads the normalizer, pre-tokenizer and decoder of a tokenizer.json, as steps. */
#include "base/list.h"
#include "text/tokenizer/tokenizer.h"

#define PUNCTUATION "!-/:-@\\[-`{-~\\p{P}"
#define GPT2_WORDS                                                                                 \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define BERT_UNWANTED "(?![\\t\\n\\r])[\\x{fffd}\\p{Cc}\\p{Cf}\\p{Co}]"
#define BERT_CHINESE                                                                               \
    "[\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}\\x{f900}-\\x{faff}\\x{20000}-\\x{2a6df}"              \
    "\\x{2a700}-\\x{2b81f}\\x{2b920}-\\x{2ceaf}\\x{2f800}-\\x{2fa1f}]"

/* `pattern` may be NULL. */
static scull_status add_step(scull_tokenizer *t, sc_text_step step, const char *pattern) {
    if (t->step_count == SC_MOST_STEPS)
        return sc_tokenizer_fail(
            t, SCULL_ERR_UNSUPPORTED,
            "its normalizer, pre-tokenizer and decoder have more than %d steps", SC_MOST_STEPS);
    sc_text_step *added = &t->steps[t->step_count++];
    *added = step;
    added->result.host = t->host;
    return pattern ? sc_pattern_compile(t, sc_string_of(pattern), false, &added->pattern)
                   : SCULL_OK;
}

/* With the part's own pattern. */
static scull_status add_given(scull_tokenizer *t, sc_text_step step, const json_t *part) {
    const json_t *pattern = json_object_get(part, "pattern");
    const json_t *literal = json_object_get(pattern, "String");
    const json_t *source = literal ? literal : json_object_get(pattern, "Regex");
    if (!json_is_string(source) || json_string_length(source) > SC_LONGEST_TOKEN)
        return sc_tokenizer_fail(t, SCULL_ERR_DATA,
                                 "a 'pattern' needs a String or a Regex of at most %d bytes",
                                 SC_LONGEST_TOKEN);
    SC_TRY(add_step(t, step, NULL));
    sc_string text = {json_string_value(source), (int64_t)json_string_length(source)};
    return sc_pattern_compile(t, text, literal, &t->steps[t->step_count - 1].pattern);
}

static scull_status add_replace(scull_tokenizer *t, const char *pattern, const char *content) {
    return add_step(t, (sc_text_step){SC_REPLACE, .content = content}, pattern);
}

static scull_status add_form(scull_tokenizer *t, bool composes, bool is_compatible) {
    utf8proc_option_t form = UTF8PROC_STABLE | (composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                             (is_compatible ? UTF8PROC_COMPAT : 0);
    return add_step(t, (sc_text_step){SC_FORM, .form = form}, NULL);
}

static scull_status add_bert_normalizer(scull_tokenizer *t, const json_t *part) {
    bool lowers = sc_read_flag(part, "lowercase", true);
    if (sc_read_flag(part, "clean_text", true)) {
        SC_TRY(add_replace(t, BERT_UNWANTED, ""));
        SC_TRY(add_replace(t, "[^\\S ]", " "));
    }
    if (sc_read_flag(part, "handle_chinese_chars", true))
        SC_TRY(add_step(t, (sc_text_step){SC_SURROUND, .content = " "}, BERT_CHINESE));
    if (sc_read_flag(part, "strip_accents", lowers)) {
        SC_TRY(add_form(t, false, false));
        SC_TRY(add_replace(t, "\\p{Mn}+", ""));
    }
    return lowers ? add_step(t, (sc_text_step){.kind = SC_LOWER}, NULL) : SCULL_OK;
}

static scull_status add_charsmap(scull_tokenizer *t, const json_t *part) {
    const json_t *digits = json_object_get(part, "precompiled_charsmap");
    sc_text_step step = {.kind = SC_CHARSMAP};
    SC_TRY(sc_charsmap_read(
        t, (sc_string){json_string_value(digits), (int64_t)json_string_length(digits)},
        &step.charsmap));
    return add_step(t, step, NULL);
}

static scull_status read_normalizer(scull_tokenizer *t, const json_t *part) {
    enum { NFD, NFC, NFKD, NFKC, BERT, LOWERCASE, ACCENTS, STRIP, PREPEND, REPLACE, MAP, LIST };
    const char *content = "";
    int kind;
    SC_TRY(sc_read_kind(t, part, "normalizer",
                        "NFD|NFC|NFKD|NFKC|BertNormalizer|Lowercase|StripAccents|Strip|Prepend|"
                        "Replace|Precompiled|Sequence",
                        &kind));
    const json_t *list = json_object_get(part, "normalizers");
    switch (kind) {
    case BERT: return add_bert_normalizer(t, part);
    case LOWERCASE: return add_step(t, (sc_text_step){.kind = SC_LOWER}, NULL);
    case ACCENTS: return add_replace(t, "\\p{M}+", "");
    case STRIP:
        if (sc_read_flag(part, "strip_left", true)) SC_TRY(add_replace(t, "\\A\\s+", ""));
        if (sc_read_flag(part, "strip_right", true)) SC_TRY(add_replace(t, "(?<!\\s)\\s++\\z", ""));
        return SCULL_OK;
    case PREPEND:
        SC_TRY(sc_read_text_field(t, part, "prepend", &content));
        return add_step(t, (sc_text_step){SC_PREPEND, .content = content}, NULL);
    case REPLACE:
        SC_TRY(sc_read_text_field(t, part, "content", &content));
        return add_given(t, (sc_text_step){SC_REPLACE, .content = content}, part);
    case MAP: return add_charsmap(t, part);
    case LIST:
        for (size_t i = 0; i < json_array_size(list); i++)
            SC_TRY(read_normalizer(t, json_array_get(list, i)));
        return SCULL_OK;
    default: return add_form(t, kind == NFC || kind == NFKC, kind >= NFKD);
    }
}

static scull_status add_split(scull_tokenizer *t, const char *pattern, sc_split_rule split) {
    return add_step(t, (sc_text_step){SC_SPLIT, .split = split}, pattern);
}

/* The matches are the words, and all else is dropped. */
static scull_status add_words(scull_tokenizer *t, const char *pattern) {
    return add_step(t, (sc_text_step){SC_SPLIT, .split = SC_REMOVED, .is_inverted = true}, pattern);
}

static scull_status read_behavior(scull_tokenizer *t, const json_t *part, sc_split_rule *split) {
    static const char names[] = "Removed|Isolated|MergedWithPrevious|MergedWithNext|Contiguous";
    const char *name = "Isolated";
    SC_TRY(sc_read_text_field(t, part, "behavior", &name));
    if (sc_index_in(names, name) < 0)
        return sc_tokenizer_fail(t, SCULL_ERR_DATA, "a 'behavior' must be one of %s", names);
    *split = (sc_split_rule)sc_index_in(names, name);
    return SCULL_OK;
}

static bool has_step(const scull_tokenizer *t, sc_text_step_kind kind) {
    for (int i = 0; i < t->step_count; i++)
        if (t->steps[i].kind == kind) return true;
    return false;
}

static scull_status twice(scull_tokenizer *t, const char *kind) {
    return sc_tokenizer_fail(t, SCULL_ERR_UNSUPPORTED, "it has %s twice", kind);
}

static scull_status read_character(scull_tokenizer *t, const json_t *part, const char *key,
                                   const char **character) {
    *character = "";
    SC_TRY(sc_read_text_field(t, part, key, character));
    sc_string text = sc_string_of(*character);
    if (text.size && sc_character_at(text, 0).size == text.size) return SCULL_OK;
    return sc_tokenizer_fail(t, SCULL_ERR_DATA, "'%s' must be one character", key);
}

/* Both the pre-tokenizer and the decoder. Older files have only add_prefix_space. */
static scull_status add_metaspace(scull_tokenizer *t, const json_t *part) {
    static const char schemes[] = "always|first|never";
    const char *scheme = sc_read_flag(part, "add_prefix_space", true) ? "always" : "never";
    sc_text_step step = {.kind = SC_SPACES};
    SC_TRY(read_character(t, part, "replacement", &step.content));
    SC_TRY(sc_read_text_field(t, part, "prepend_scheme", &scheme));
    if (sc_index_in(schemes, scheme) < 0)
        return sc_tokenizer_fail(t, SCULL_ERR_DATA, "'prepend_scheme' must be one of %s", schemes);
    step.lead = sc_index_in(schemes, scheme);
    return add_step(t, step, NULL);
}

static scull_status add_metaspace_splitter(scull_tokenizer *t, const json_t *part) {
    SC_TRY(add_metaspace(t, part));
    const sc_text_step *marks = &t->steps[t->step_count - 1];
    if (marks->lead == SC_AT_FIRST) t->always_tracked = t->step_count - 1;
    if (!sc_read_flag(part, "split", true)) return SCULL_OK;
    sc_pattern mark = {.literal = sc_string_of(marks->content)};
    return add_step(t, (sc_text_step){SC_SPLIT, mark, .split = SC_WITH_NEXT}, NULL);
}

static scull_status add_byte_level(scull_tokenizer *t, const json_t *part) {
    if (has_step(t, SC_BYTES)) return twice(t, "ByteLevel");
    if (sc_read_flag(part, "add_prefix_space", true))
        SC_TRY(add_step(t, (sc_text_step){SC_SPACES, .content = " "}, NULL));
    if (sc_read_flag(part, "use_regex", true)) SC_TRY(add_split(t, GPT2_WORDS, SC_ISOLATED));
    return add_step(t, (sc_text_step){.kind = SC_BYTES}, NULL);
}

static scull_status read_splitter(scull_tokenizer *t, const json_t *part) {
    enum { BYTE_LEVEL, BERT, WORDS, SPACES, DIGITS, MARKS, SPLIT, METASPACE };
    sc_text_step step = {SC_SPLIT, .is_inverted = sc_read_flag(part, "invert", false)};
    int kind;
    SC_TRY(sc_read_kind(t, part, "pre-tokenizer",
                        "ByteLevel|BertPreTokenizer|Whitespace|WhitespaceSplit|Digits|Punctuation|"
                        "Split|Metaspace|Sequence",
                        &kind));
    SC_TRY(read_behavior(t, part, &step.split));
    const json_t *list = json_object_get(part, "pretokenizers");
    switch (kind) {
    case BYTE_LEVEL: return add_byte_level(t, part);
    case BERT: return add_words(t, "[^\\s" PUNCTUATION "]+|\\S");
    case WORDS: return add_words(t, "[" SC_WORD "]+|[^\\s" SC_WORD "]+");
    case SPACES: return add_words(t, "\\S+");
    case DIGITS:
        return add_split(t, "\\p{N}",
                         sc_read_flag(part, "individual_digits", false) ? SC_ISOLATED : SC_RUNS);
    case MARKS: return add_split(t, "[" PUNCTUATION "]", step.split);
    case METASPACE: return add_metaspace_splitter(t, part);
    case SPLIT: return add_given(t, step, part);
    default:
        for (size_t i = 0; i < json_array_size(list); i++)
            SC_TRY(read_splitter(t, json_array_get(list, i)));
        return SCULL_OK;
    }
}

static scull_status add_strip(scull_tokenizer *t, const json_t *part, bool is_fused) {
    double most = json_number_value(json_object_get(part, "start"));
    sc_text_step step = {SC_STRIP, .is_fused = is_fused};
    if (json_number_value(json_object_get(part, "stop")) != 0)
        return sc_tokenizer_fail(t, SCULL_ERR_UNSUPPORTED,
                                 "its Strip decoder has a '%s', and Scull strips only at the start",
                                 "stop");
    if (most < 0 || most > INT32_MAX)
        return sc_tokenizer_fail(t, SCULL_ERR_DATA, "'%s' must be a count", "start");
    step.most_stripped = (int64_t)most;
    SC_TRY(read_character(t, part, "content", &step.content));
    return add_step(t, step, NULL);
}

/* Tokens are decoded as they come, so once they are fused, no step may need to see them all. */
static scull_status read_decoder(scull_tokenizer *t, const json_t *part, bool *is_fused) {
    enum { BYTE_LEVEL, WORDPIECE, METASPACE, REPLACE, BYTE_FALLBACK, FUSE, STRIP };
    const json_t *list = json_object_get(part, "decoders");
    sc_text_step step = {SC_WORDS, .content = "##", .tidies = sc_read_flag(part, "cleanup", true)};
    int kind;
    SC_TRY(sc_read_kind(t, part, "decoder",
                        "ByteLevel|WordPiece|Metaspace|Replace|ByteFallback|Fuse|Strip|Sequence",
                        &kind));
    if (*is_fused && kind < FUSE)
        return sc_tokenizer_fail(t, SCULL_ERR_UNSUPPORTED,
                                 "its decoder has %s after Fuse or ByteLevel, where Scull reads "
                                 "only Strip",
                                 json_string_value(json_object_get(part, "type")));
    *is_fused |= kind == FUSE || kind == BYTE_LEVEL;
    switch (kind) {
    case BYTE_LEVEL: return add_step(t, (sc_text_step){.kind = SC_BYTES}, NULL);
    case WORDPIECE:
        SC_TRY(sc_read_text_field(t, part, "prefix", &step.content));
        return add_step(t, step, NULL);
    case METASPACE: return add_metaspace(t, part);
    case REPLACE: return read_normalizer(t, part);
    case BYTE_FALLBACK:
        if (has_step(t, SC_BYTE_TOKENS)) return twice(t, "ByteFallback");
        return add_step(t, (sc_text_step){.kind = SC_BYTE_TOKENS}, NULL);
    case FUSE: return SCULL_OK;
    case STRIP: return add_strip(t, part, *is_fused);
    default:
        for (size_t i = 0; i < json_array_size(list); i++)
            SC_TRY(read_decoder(t, json_array_get(list, i), is_fused));
        return SCULL_OK;
    }
}

scull_status sc_tokenizer_read_steps(scull_tokenizer *t, const json_t *root) {
    const json_t *normalizer = json_object_get(root, "normalizer");
    const json_t *splitter = json_object_get(root, "pre_tokenizer");
    const json_t *decoder = json_object_get(root, "decoder");
    if (normalizer && !json_is_null(normalizer)) SC_TRY(read_normalizer(t, normalizer));
    t->normalizer_count = t->step_count;
    if (splitter && !json_is_null(splitter)) SC_TRY(read_splitter(t, splitter));
    t->encoder_count = t->step_count;
    if (decoder && !json_is_null(decoder)) return read_decoder(t, decoder, &(bool){false});
    return add_step(t, (sc_text_step){.kind = SC_WORDS}, NULL);
}
