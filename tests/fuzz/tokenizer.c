/* tokenizer.c: a tokenizer.json, then a text to encode and decode with it. */
#include "text/tokenizer/tokenizer.h"
#include "fuzz/fuzz.h"

static scull_status check_spans(scull_tokenizer *tokenizer, sc_blob text) {
    sc_span plain = {text.size / 3, text.size / 2};
    sc_encoding out;
    SC_TRY(sc_encode_spans(tokenizer, text.data, text.size, &plain, text.size % 2, &out));
    for (int64_t i = 0; i < out.count; i++)
        require(out.spans[i].start >= 0 && out.spans[i].start <= out.spans[i].end &&
                    out.spans[i].end <= text.size,
                "a span is out of range");
    return SCULL_OK;
}

static scull_status check_stream(scull_tokenizer *tokenizer, const int64_t *ids, int64_t count,
                                 bool keeps_specials, sc_string whole) {
    sc_detokenizer d = sc_detokenizer_of(tokenizer, keeps_specials);
    scull_status status = SCULL_OK;
    for (int64_t i = 0; i <= count; i++) {
        sc_string piece;
        status = i < count ? sc_detokenizer_add(&d, ids[i], &piece.at, &piece.size)
                           : sc_detokenizer_finish(&d, &piece.at, &piece.size);
        if (status) break;
        require(sc_starts_with(whole, piece), "a piece is not the decoded text's");
        whole = sc_part_of(whole, piece.size, whole.size);
    }
    require(status || !whole.size, "the pieces end early");
    sc_detokenizer_free(&d);
    return status;
}

static scull_status there_and_back(scull_tokenizer *tokenizer, sc_blob text) {
    scull_encode_options encode = {sizeof encode, .specials_are_text = text.size % 4 == 1};
    scull_decode_options decode = {sizeof decode, .keeps_specials = text.size % 2};
    const int64_t *ids;
    const char *decoded;
    int64_t count;
    size_t size;
    SC_TRY(scull_encode(tokenizer, text.data, (size_t)text.size, &encode, &ids, &count));
    for (int64_t i = 0; i < count; i++)
        require(ids[i] >= 0 && ids[i] < scull_tokenizer_size(tokenizer), "an id is out of range");
    SC_TRY(scull_decode(tokenizer, ids, count, &decode, &decoded, &size));
    require(!decoded[size], "a decoded text has no end");
    SC_TRY(check_stream(tokenizer, ids, count, decode.keeps_specials,
                        (sc_string){decoded, (int64_t)size}));
    return check_spans(tokenizer, text);
}

scull_status fuzz_tokenizer(const fuzz_case *c) {
    scull_tokenizer *tokenizer;
    sc_blob file = c->parts[0];
    SC_TRY(scull_tokenizer_open_bytes(c->context, file.data, (size_t)file.size, &tokenizer));
    scull_status status = there_and_back(tokenizer, c->parts[c->part_count - 1]);
    scull_tokenizer_free(tokenizer);
    return status;
}
