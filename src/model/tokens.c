#include "model/tokens.h"

#include "model/model.h"
#include "nn/kv_cache.h"

#include <inttypes.h>

enum { LENGTH_STEP = 8, SPAN_STEP = 128, MOST_POSITIONS = 1 << 24 };

/* 128, 256, 384, 512, 768, 1024, 1536, ...: at most a third of a long span is not in use. */
static int64_t span_for(int64_t positions) {
    int64_t step = SPAN_STEP;
    while (4 * step < positions) step *= 2;
    return sc_round_up(positions, step);
}

static scull_status write_matrix(scull_model *model, const char *name, int64_t *data, int64_t batch,
                                 int64_t length) {
    scull_tensor matrix = {data, .rank = 2, .dtype = SCULL_I64,
                           .shape = (int64_t[]){batch, length}};
    return scull_write(model, SCULL_INPUT, name, &matrix);
}

scull_status sc_write_tokens(scull_model *model, const sc_new_tokens *samples, int64_t batch) {
    int64_t length = 1, end = 1;
    for (const sc_new_tokens *s = samples; s < samples + batch; s++) {
        if (s->count < 0 || s->position < 0 || s->position > MOST_POSITIONS - s->count)
            return sc_fail(model->host, SCULL_ERR_USAGE,
                           "%" PRId64 " tokens at position %" PRId64
                           " do not fit in a KV cache, which holds up to %d",
                           s->count, s->position, MOST_POSITIONS);
        length = sc_max(length, s->count);
        if (s->count) end = sc_max(end, s->position + s->count);
    }
    if (length > 1) length = sc_round_up(length, LENGTH_STEP);
    int64_t *starts = sc_alloc(model->host, (size_t)(batch * (2 + length)), sizeof *starts);
    if (!starts) return SCULL_ERR_MEMORY;
    int64_t *counts = starts + batch, *ids = counts + batch, span = span_for(end);
    for (int64_t i = 0; i < batch; i++) {
        starts[i] = samples[i].position;
        counts[i] = samples[i].count;
        for (int64_t j = 0; j < counts[i]; j++) ids[i * length + j] = samples[i].ids[j];
    }
    scull_status status = write_matrix(model, SC_KV_IDS, ids, batch, length);
    if (!status) status = write_matrix(model, SC_KV_STARTS, starts, batch, 1);
    if (!status) status = write_matrix(model, SC_KV_COUNTS, counts, batch, 1);
    sc_free(model->host, starts);
    scull_tensor shape_alone = {.rank = 1, .dtype = SCULL_I64, .shape = &span};
    return status ? status : scull_write(model, SCULL_INPUT, SC_KV_SPAN, &shape_alone);
}
