/* bytes.c: appending to text, and GPT-2's alphabet for bytes. In that, a byte that is a visible
 * character of Latin-1 stands for itself, and the other 68 take the codes from 256 on, in order. */
#include "text/tokenizer/tokenizer.h"

int64_t sc_valid_size(sc_string bytes) {
    int32_t code;
    for (int64_t at = 0, size; at < bytes.size; at += size)
        if ((size = (bytes.at[at] & 0x80) ? sc_code_at(bytes, at, &code) : 1) < 0) return at;
    return bytes.size;
}

bool sc_has_byte_tokens(const scull_tokenizer *t, sc_string bytes) {
    for (int64_t i = 0; i < bytes.size; i++)
        if (t->byte_ids[(unsigned char)bytes.at[i]] < 0) return false;
    return true;
}

scull_status sc_put_string(sc_text *to, sc_string text) {
    if (!sc_reserve(to->host, &to->chars, &to->capacity, to->length + text.size + 1, 1))
        return SCULL_ERR_MEMORY;
    memcpy(to->chars + to->length, text.at, (size_t)text.size);
    to->length += text.size;
    to->chars[to->length] = 0;
    return SCULL_OK;
}

scull_status sc_put_code(sc_text *to, int32_t code) {
    utf8proc_uint8_t bytes[4];
    int64_t size = utf8proc_encode_char(code, bytes);
    return sc_put_string(to, (sc_string){(const char *)bytes, size});
}

enum { AFTER_SPACE = 256 + 0x21, SOFT_HYPHEN = AFTER_SPACE + 0xa1 - 0x7f };

static int32_t code_of(int32_t byte) {
    if (byte <= ' ') return 256 + byte;
    if (byte >= 0x7f && byte <= 0xa0) return AFTER_SPACE + byte - 0x7f;
    return byte == 0xad ? SOFT_HYPHEN : byte;
}

/* -1 for a code outside the alphabet. */
static int32_t byte_of(int32_t code) {
    if (code < 256) return code_of(code) == code ? code : -1;
    if (code < AFTER_SPACE) return code - 256;
    if (code < SOFT_HYPHEN) return code - AFTER_SPACE + 0x7f;
    return code == SOFT_HYPHEN ? 0xad : -1;
}

scull_status sc_spell_bytes(sc_text *to, sc_string bytes) {
    if (!sc_reserve(to->host, &to->chars, &to->capacity, to->length + 2 * bytes.size + 1, 1))
        return SCULL_ERR_MEMORY;
    char *at = to->chars + to->length;
    for (int64_t i = 0; i < bytes.size; i++) {
        int32_t code = code_of((unsigned char)bytes.at[i]);
        if (code >= 0x80) *at++ = (char)(0xc0 | code >> 6);
        *at++ = (char)(code >= 0x80 ? 0x80 | (code & 0x3f) : code);
    }
    *at = 0;
    to->length = at - to->chars;
    return SCULL_OK;
}

scull_status sc_unspell_bytes(sc_text *to, sc_string token) {
    int64_t start = to->length;
    for (int64_t i = 0; i < token.size;) {
        int32_t code;
        i += sc_code_at(token, i, &code);
        if (byte_of(code) < 0) {
            to->length = start;
            return sc_put_string(to, token);
        }
        SC_TRY(sc_put_string(to, (sc_string){&(char){(char)byte_of(code)}, 1}));
    }
    return SCULL_OK;
}
