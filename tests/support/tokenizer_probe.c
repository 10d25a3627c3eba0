/* tokenizer_probe.c: a module that lets tests/finetune call the tokenizer's internal functions. */
#include "text/tokenizer/tokenizer.h"

#pragma GCC visibility push(default)
scull_status scull_probe_spans(scull_tokenizer *t, const char *text, int64_t bytes,
                               const sc_span *plain, int64_t plain_count, sc_encoding *out);
/* Calls `take` with each piece of the text that follows the first `primed` ids. */
scull_status scull_probe_stream(scull_tokenizer *t, const int64_t *ids, int64_t count,
                                int64_t primed, void (*take)(const char *, int64_t));
#pragma GCC visibility pop

scull_status scull_probe_spans(scull_tokenizer *t, const char *text, int64_t bytes,
                               const sc_span *plain, int64_t plain_count, sc_encoding *out) {
    return sc_encode_spans(t, text, bytes, plain, plain_count, out);
}

scull_status scull_probe_stream(scull_tokenizer *t, const int64_t *ids, int64_t count,
                                int64_t primed, void (*take)(const char *, int64_t)) {
    sc_detokenizer d = sc_detokenizer_of(t, false);
    scull_status status = sc_detokenizer_prime(&d, ids, primed);
    for (int64_t i = primed, bytes; i <= count && !status; i++) {
        const char *text;
        status = i < count ? sc_detokenizer_add(&d, ids[i], &text, &bytes)
                           : sc_detokenizer_finish(&d, &text, &bytes);
        if (!status) take(text, bytes);
    }
    sc_detokenizer_free(&d);
    return status;
}
