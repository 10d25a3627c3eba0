/* tokenizer.c: a tokenizer.json, then a text to encode and decode with it. */
#include "fuzz/fuzz.h"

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
    return SCULL_OK;
}

scull_status fuzz_tokenizer(const fuzz_case *c) {
    scull_tokenizer *tokenizer;
    sc_blob file = c->parts[0];
    SC_TRY(scull_tokenizer_open_bytes(c->context, file.data, (size_t)file.size, &tokenizer));
    scull_status status = there_and_back(tokenizer, c->parts[c->part_count - 1]);
    scull_tokenizer_free(tokenizer);
    return status;
}
