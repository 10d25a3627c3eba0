/* decode.c: from ids to text, one id at a time. Each token goes down the decoder's steps, and what
 * comes out of the last is appended to the text. scull_decode takes the same way. */
#include "text/tokenizer/tokenizer.h"

static scull_status pass_on(sc_detokenizer *d, int place, sc_string token, int64_t most);

static int64_t longest_from(sc_string token) { return 32 * token.size + 256; }

/* Without the start of a character whose other bytes are yet to come. */
static int64_t size_of_whole_characters(sc_string text) {
    for (int64_t held = 1; held <= 3 && held <= text.size; held++) {
        unsigned char byte = (unsigned char)text.at[text.size - held];
        if (sc_continues((char)byte)) continue;
        int64_t wanted = byte > 0xf4    ? 1
                         : byte >= 0xf0 ? 4
                         : byte >= 0xe0 ? 3
                         : byte >= 0xc2 ? 2
                                        : 1;
        return text.size - (held < wanted ? held : 0);
    }
    return text.size;
}

static void drop_start(sc_text *text, int64_t size) {
    if (!size) return;
    text->length -= size;
    memmove(text->chars, text->chars + size, (size_t)text->length + 1);
}

/* A run of byte tokens is text if all of it is UTF-8, and else one U+FFFD for each byte. So none of
 * it is final until it ends. This ends it after `size` bytes. */
static scull_status end_run(sc_detokenizer *d, int64_t size) {
    sc_string run = {d->run.chars, size}, unknown = sc_string_of("\ufffd");
    if (!size) return SCULL_OK;
    if (sc_valid_size(run) == size)
        SC_TRY(pass_on(d, d->after_run, run, longest_from(run)));
    else
        for (int64_t i = 0; i < size; i++)
            SC_TRY(pass_on(d, d->after_run, unknown, longest_from(unknown)));
    drop_start(&d->run, size);
    return SCULL_OK;
}

/* The byte of a token such as <0x0A>, or -1. */
static int byte_of(sc_string token) {
    if (token.size != 6 || !sc_starts_with(token, sc_string_of("<0x")) || token.at[5] != '>')
        return -1;
    int high = sc_hex_digit(token.at[3]), low = sc_hex_digit(token.at[4]);
    return high < 0 || low < 0 ? -1 : 16 * high + low;
}

/* A WordPiece token that follows the last with no space, though it is a word of its own. */
static bool clings(sc_string token) {
    static const char starts[][4] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    for (int i = 0; i < SC_COUNT(starts); i++)
        if (sc_starts_with(token, sc_string_of(starts[i]))) return true;
    return false;
}

static scull_status put_word(sc_text_step *step, sc_string token, bool is_first) {
    sc_string prefix = sc_string_of(step->content ? step->content : "");
    if (!is_first && step->content && sc_starts_with(token, prefix))
        token = sc_part_of(token, prefix.size, token.size);
    else if (!is_first && !(step->tidies && clings(token)))
        SC_TRY(sc_put_code(&step->result, ' '));
    return sc_put_string(&step->result, token);
}

/* `tokenizers` drops every mark of the first token, and not only one that leads. */
static scull_status put_spaces(sc_text_step *step, sc_string token, bool is_first) {
    sc_string mark = sc_string_of(step->content);
    for (int64_t i = 0; i < token.size;) {
        sc_string character = sc_character_at(token, i);
        i += character.size;
        if (sc_starts_with(character, mark))
            character = sc_string_of(is_first && step->lead != SC_NEVER ? "" : " ");
        SC_TRY(sc_put_string(&step->result, character));
    }
    return SCULL_OK;
}

static sc_string strip(const sc_text_step *step, sc_string token, int64_t *stripped) {
    sc_string unwanted = sc_string_of(step->content);
    if (!step->is_fused) *stripped = 0;
    for (; *stripped < step->most_stripped && sc_starts_with(token, unwanted); ++*stripped)
        token = sc_part_of(token, unwanted.size, token.size);
    if (token.size) *stripped = step->most_stripped;
    return token;
}

static scull_status pass_on(sc_detokenizer *d, int place, sc_string token, int64_t most) {
    scull_tokenizer *t = d->tokenizer;
    if (place == t->step_count) return sc_put_string(&d->text, token);
    sc_text_step *step = &t->steps[place];
    int64_t *count = &d->counts[place];
    if (step->kind == SC_STRIP) return pass_on(d, place + 1, strip(step, token, count), most);
    if (step->kind == SC_BYTE_TOKENS) {
        d->after_run = place + 1;
        if (byte_of(token) >= 0)
            return sc_put_string(&d->run, (sc_string){&(char){(char)byte_of(token)}, 1});
        SC_TRY(end_run(d, d->run.length));
        return pass_on(d, place + 1, token, most);
    }
    bool is_first = (*count)++ == 0;
    step->result.length = 0;
    if (!step->result.chars) SC_TRY(sc_put_string(&step->result, sc_string_of("")));
    switch (step->kind) {
    case SC_BYTES: SC_TRY(sc_unspell_bytes(&step->result, token)); break;
    case SC_WORDS: SC_TRY(put_word(step, token, is_first)); break;
    case SC_SPACES: SC_TRY(put_spaces(step, token, is_first)); break;
    default:
        if (token.size) SC_TRY(sc_rewrite(t, step, most, &token));
    }
    return pass_on(d, place + 1, (sc_string){step->result.chars, step->result.length}, most);
}

static scull_status put_id(sc_detokenizer *d, int64_t id) {
    const scull_tokenizer *t = d->tokenizer;
    if (!scull_token_name(t, id) || (sc_token_is_special(t, id) && !d->keeps_specials))
        return SCULL_OK;
    const sc_token *token = &t->tokens.items[id];
    sc_string text = sc_string_of(token->normalized ? token->normalized : token->text);
    return pass_on(d, t->encoder_count, text, longest_from(text));
}

/* Forgets what the last call gave. */
static scull_status begin_call(sc_detokenizer *d) {
    drop_start(&d->text, d->given);
    d->given = 0;
    return sc_put_string(&d->text, sc_string_of(""));
}

static int64_t final_size(const sc_text *text) {
    return size_of_whole_characters((sc_string){text->chars, text->length});
}

sc_detokenizer sc_detokenizer_of(scull_tokenizer *t, bool keeps_specials) {
    return (sc_detokenizer){t, keeps_specials, .text.host = t->host, .run.host = t->host};
}

scull_status sc_detokenizer_prime(sc_detokenizer *d, const int64_t *ids, int64_t count) {
    SC_TRY(begin_call(d));
    for (int64_t i = 0; i < count; i++) SC_TRY(put_id(d, ids[i]));
    SC_TRY(end_run(d, final_size(&d->run)));
    d->given = final_size(&d->text);
    return SCULL_OK;
}

scull_status sc_detokenizer_add(sc_detokenizer *d, int64_t id, const char **text, int64_t *bytes) {
    SC_TRY(begin_call(d));
    SC_TRY(put_id(d, id));
    *text = d->text.chars;
    *bytes = d->given = final_size(&d->text);
    return SCULL_OK;
}

scull_status sc_detokenizer_finish(sc_detokenizer *d, const char **text, int64_t *bytes) {
    SC_TRY(begin_call(d));
    SC_TRY(end_run(d, d->run.length));
    *text = d->text.chars;
    *bytes = d->given = d->text.length;
    return SCULL_OK;
}

void sc_detokenizer_free(sc_detokenizer *d) {
    sc_text_clear(&d->text);
    sc_text_clear(&d->run);
}

scull_status scull_decode(scull_tokenizer *tokenizer, const int64_t *ids, int64_t count,
                          const scull_decode_options *options, const char **text, size_t *bytes) {
    scull_tokenizer *t = tokenizer;
    scull_decode_options given;
    int64_t size;
    if (!t) return SCULL_ERR_USAGE;
    if ((!ids && count) || count < 0 || !text)
        return sc_fail(t->host, SCULL_ERR_USAGE,
                       "decode: `ids` or `text` is NULL, or the count is negative");
    *text = NULL;
    SC_TRY(sc_read_sized(t->host, "scull_decode_options", &given, sizeof given, options));
    sc_detokenizer *d = &t->decoding;
    *d = (sc_detokenizer){t, given.keeps_specials, .text = d->text, .run = d->run};
    d->text.length = d->run.length = 0;
    for (int64_t i = 0; i < count; i++) SC_TRY(put_id(d, ids[i]));
    SC_TRY(sc_detokenizer_finish(d, text, &size));
    if (bytes) *bytes = (size_t)size;
    return SCULL_OK;
}
