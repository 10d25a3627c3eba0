#include "data/packs.h"

#include "data/reader.h"
#include "nn/packing.h"

#include <math.h>

enum { LABEL_STEP = 8, FEWEST_TOKENS = 256 };

typedef struct pack_shape {
    int64_t tokens, labels;
} pack_shape;

/* There is room for half as many labels again as such a pack has on average. */
static pack_shape shape_of(const sc_dataset *data, int64_t tokens, int64_t labels) {
    double share = (double)data->lengths.labels / (double)data->lengths.tokens;
    int64_t room = sc_round_up((int64_t)ceil(1.5 * share * (double)tokens), LABEL_STEP);
    return (pack_shape){tokens, labels > room ? tokens : sc_min(room, tokens)};
}

/* For a pack whose first sample has that length and that many labels. */
static pack_shape largest_shape(const sc_dataset *data, int64_t micro_batch_size, int64_t length,
                                int64_t labels) {
    if (data->lengths.has_long_packs)
        return (pack_shape){micro_batch_size * sc_longest_bucket(data),
                            micro_batch_size * data->lengths.most_labels};
    int64_t usual = sc_min(micro_batch_size, SC_USUAL_PACK_TOKENS) * sc_longest_bucket(data);
    return shape_of(data, sc_max(sc_min(usual, SC_USUAL_PACK_TOKENS), length), labels);
}

bool sc_may_need_packs(const sc_dataset *data, int64_t samples) {
    pack_shape shape = largest_shape(data, samples, 0, 0);
    return samples > 1 && (samples > shape.tokens / sc_longest_bucket(data) ||
                           samples > shape.labels / data->lengths.most_labels);
}

/* ---- Samples ---- */

typedef struct sample {
    const uint32_t *tokens; /* [length + 1] */
    int64_t length, labels;
    int64_t shared; /* tokens at its start that the pack's first sample has too */
} sample;

static int64_t id_of(uint32_t token) { return token & ~SC_COUNTED_TOKEN; }

/* What follows its last label changes no loss, and is left out. */
static sample sample_at(const sc_batch *batch, int64_t number, const sample *first) {
    sample s = {0};
    s.tokens = sc_tokens_of(batch->data, batch->indices[number], &s.length);
    while (s.length && !(s.tokens[s.length] & SC_COUNTED_TOKEN)) s.length--;
    for (int64_t i = 1; i <= s.length; i++) s.labels += s.tokens[i] >= SC_COUNTED_TOKEN;
    while (first && s.shared < sc_min(s.length, first->length) &&
           id_of(s.tokens[s.shared]) == id_of(first->tokens[s.shared]))
        s.shared++;
    return s;
}

/* Fills a pack with at most `most` samples from `first` on, and gives their count. */
static int64_t fill(const sc_batch *batch, int64_t first, int64_t most, pack_shape *shape) {
    const sc_dataset *data = batch->data;
    sample leader = most ? sample_at(batch, first, NULL) : (sample){0};
    int64_t length = most ? data->lengths.buckets[sc_bucket_of(data, batch->indices[first])] : 0;
    *shape = largest_shape(data, batch->micro_batch_size, length, leader.labels);
    pack_shape used = {0};
    int64_t count = 0;
    for (; count < most; count++) {
        sample s = count ? sample_at(batch, first + count, &leader) : leader;
        pack_shape more = {used.tokens + s.length - s.shared, used.labels + s.labels};
        if (more.tokens > shape->tokens || more.labels > shape->labels) break;
        used = more;
    }
    /* The lengths are the powers of two, and those half way between. */
    int64_t end = data->lengths.has_long_packs ? INT64_MAX : SC_USUAL_PACK_TOKENS;
    for (int64_t tokens = FEWEST_TOKENS; tokens < sc_min(shape->tokens, end);
         tokens += tokens % 3 ? tokens / 2 : tokens / 3)
        if (used.tokens <= tokens && used.labels <= shape_of(data, tokens, 0).labels)
            *shape = shape_of(data, tokens, 0);
    return count;
}

int64_t sc_samples_in_pack(const sc_batch *batch, int64_t first) {
    return fill(batch, first, sc_min(batch->samples - first, batch->micro_batch_size),
                &(pack_shape){0});
}

/* ---- Inputs ---- */

enum { IDS, POSITIONS, STARTS, LEARNT, LABELS, INPUTS };

typedef struct pack {
    pack_shape shape, used;
    int64_t *inputs[INPUTS];
} pack;

static int64_t length_of(pack_shape shape, int input) {
    return input < LEARNT ? shape.tokens : shape.labels;
}

static scull_status write_inputs(const pack *p, scull_model *model) {
    static const char *const names[] = {SC_PACKED_IDS, SC_PACKED_POSITIONS, SC_PACKED_STARTS,
                                        SC_PACKED_LEARNT, SC_TARGET};
    for (int i = 0; i < INPUTS; i++)
        SC_TRY(scull_write(model, SCULL_INPUT, names[i],
                           &(scull_tensor){p->inputs[i], .rank = 2, .dtype = SCULL_I64,
                                           .shape = (int64_t[]){1, length_of(p->shape, i)}}));
    return SCULL_OK;
}

static void add_sample(pack *p, sample s) {
    int64_t start = p->used.tokens;
    for (int64_t i = 0; i < s.length; i++) {
        int64_t place = i < s.shared ? i : p->used.tokens++;
        if (i >= s.shared) {
            p->inputs[IDS][place] = id_of(s.tokens[i]);
            p->inputs[POSITIONS][place] = i;
            p->inputs[STARTS][place] = start;
        }
        if (!(s.tokens[i + 1] & SC_COUNTED_TOKEN)) continue;
        p->inputs[LEARNT][p->used.labels] = place;
        p->inputs[LABELS][p->used.labels++] = id_of(s.tokens[i + 1]);
    }
}

scull_status sc_write_packed_samples(const sc_batch *batch, scull_model *model, int64_t first,
                                     int64_t count) {
    static const int64_t padding[] = {0, 0, -1, -1, SCULL_IGNORED_LABEL};
    const scull_host *host = batch->data->store.region.host;
    pack p = {0};
    fill(batch, first, count, &p.shape);
    int64_t *all = sc_alloc_raw(host, (size_t)p.shape.tokens, INPUTS * sizeof *all);
    if (!all) return SCULL_ERR_MEMORY;
    for (int i = 0; i < INPUTS; i++) {
        p.inputs[i] = all + i * p.shape.tokens;
        for (int64_t at = 0; at < length_of(p.shape, i); at++) p.inputs[i][at] = padding[i];
    }
    sample leader = {0};
    for (int64_t i = 0; i < count; i++)
        add_sample(&p, i ? sample_at(batch, first + i, &leader)
                         : (leader = sample_at(batch, first, NULL)));
    scull_status status = write_inputs(&p, model);
    sc_free(host, all);
    return status;
}

scull_status sc_write_packed_shapes(const sc_dataset *data, int64_t micro_batch_size,
                                    int64_t longest, scull_model *model) {
    pack p = {.shape = largest_shape(data, micro_batch_size, longest, data->lengths.most_labels)};
    return write_inputs(&p, model);
}
