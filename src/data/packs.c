#include "data/packs.h"

#include "data/reader.h"
#include "nn/packing.h"

#include <math.h>

enum { LABEL_STEP = 8, FEWEST_TOKENS = 256 };

/* There is room for half as many labels again as such a pack has on average. */
static sc_pack_shape shape_of(const sc_dataset *data, int64_t tokens, int64_t labels) {
    double share = (double)data->lengths.labels / (double)data->lengths.tokens;
    int64_t room = sc_round_up((int64_t)ceil(1.5 * share * (double)tokens), LABEL_STEP);
    return (sc_pack_shape){tokens, labels > room ? tokens : sc_min(room, tokens)};
}

/* For a pack whose first sample has that length and that many labels. */
static sc_pack_shape largest_shape(const sc_dataset *data, int64_t micro_batch_size, int64_t length,
                                   int64_t labels) {
    if (data->lengths.has_long_packs)
        return (sc_pack_shape){micro_batch_size * sc_longest_bucket(data),
                               micro_batch_size * data->lengths.most_labels};
    int64_t usual = sc_min(micro_batch_size, SC_USUAL_PACK_TOKENS) * sc_longest_bucket(data);
    return shape_of(data, sc_max(sc_min(usual, SC_USUAL_PACK_TOKENS), length), labels);
}

bool sc_may_need_packs(const sc_dataset *data, int64_t samples) {
    sc_pack_shape shape = largest_shape(data, samples, 0, 0);
    if (data->lengths.has_pairs && !data->lengths.has_long_packs)
        shape.tokens = sc_min(shape.tokens, SC_USUAL_PACK_TOKENS);
    if (data->lengths.has_pairs && samples > SC_MOST_PACKED_PAIRS) return true;
    return samples > 1 && (samples > shape.tokens / sc_longest_bucket(data) ||
                           samples > shape.labels / data->lengths.most_labels);
}

/* ---- Samples ---- */

typedef struct sequence {
    const uint32_t *tokens; /* [length + 1] */
    int64_t length;
    int64_t shared;      /* tokens at its start that lie in the pack already */
    int64_t first_label; /* no token before this one is a label */
} sequence;

typedef struct sample {
    sequence sequences[2];
    int count;
    sc_pack_shape size;
} sample;

static int64_t id_of(uint32_t token) { return token & ~SC_COUNTED_TOKEN; }
static bool is_label(const sequence *s, int64_t i) {
    return i >= s->first_label && s->tokens[i] & SC_COUNTED_TOKEN;
}

static sample measured(sample s) {
    for (const sequence *q = s.sequences; q < s.sequences + s.count; q++) {
        s.size.tokens += q->length - q->shared;
        for (int64_t i = 1; i <= q->length; i++) s.size.labels += is_label(q, i);
    }
    return s;
}

static sample pair_of(const uint32_t *const tokens[2], const int64_t lengths[2]) {
    int64_t common = 0, shorter = sc_min(lengths[0], lengths[1]);
    while (common <= shorter && tokens[0][common] == tokens[1][common]) common++;
    return measured((sample){{{tokens[0], lengths[0], 0, common},
                              {tokens[1], lengths[1], sc_min(common, shorter), common}},
                             .count = 2});
}

sc_pack_shape sc_size_of_pair(const uint32_t *const tokens[2], const int64_t lengths[2]) {
    return pair_of(tokens, lengths).size;
}

static sample pair_at(const sc_dataset *data, int64_t index) {
    const uint32_t *tokens[2];
    int64_t lengths[2];
    for (int i = 0; i < 2; i++) tokens[i] = sc_tokens_of(data, 2 * index + i, &lengths[i]);
    return pair_of(tokens, lengths);
}

int64_t sc_length_of_pair(const sc_dataset *data, int64_t index) {
    sc_pack_shape size = pair_at(data, index).size;
    return sc_max(size.tokens, size.labels);
}

/* What follows its last label changes no loss, and is left out. */
static sample sample_at(const sc_batch *batch, int64_t number, const sample *leader) {
    if (batch->data->lengths.has_pairs) return pair_at(batch->data, batch->indices[number]);
    sequence s = {0};
    s.tokens = sc_tokens_of(batch->data, batch->indices[number], &s.length);
    while (s.length && !is_label(&s, s.length)) s.length--;
    const sequence *first = leader ? leader->sequences : NULL;
    while (first && s.shared < sc_min(s.length, first->length) &&
           id_of(s.tokens[s.shared]) == id_of(first->tokens[s.shared]))
        s.shared++;
    return measured((sample){{s}, .count = 1});
}

/* A pair is packed for any model, and LongRoPE goes by the longest sequence of a pack. So a pair
 * that is longer than the usual pack shares none. */
static bool has_room(const sc_lengths *lengths, sc_pack_shape shape, sc_pack_shape wanted,
                     int64_t count) {
    if (wanted.tokens > shape.tokens || wanted.labels > shape.labels) return false;
    return !lengths->has_pairs || count == 1 ||
           (count <= SC_MOST_PACKED_PAIRS &&
            (lengths->has_long_packs || wanted.tokens <= SC_USUAL_PACK_TOKENS));
}

/* Fills a pack with at most `most` samples from `first` on, and gives their count. */
static int64_t fill(const sc_batch *batch, int64_t first, int64_t most, sc_pack_shape *shape) {
    const sc_dataset *data = batch->data;
    sample leader = most ? sample_at(batch, first, NULL) : (sample){0};
    int64_t length = most ? data->lengths.buckets[sc_bucket_of(data, batch->indices[first])] : 0;
    *shape = largest_shape(data, batch->micro_batch_size, length, leader.size.labels);
    sc_pack_shape used = {0};
    int64_t count = 0;
    for (; count < most; count++) {
        sample s = count ? sample_at(batch, first + count, &leader) : leader;
        sc_pack_shape more = {used.tokens + s.size.tokens, used.labels + s.size.labels};
        if (!has_room(&data->lengths, *shape, more, count + 1)) break;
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
                &(sc_pack_shape){0});
}

/* ---- Inputs ---- */

enum { IDS, POSITIONS, STARTS, LEARNT, LABELS, PREFIXES, SEQUENCES, INPUTS };

static const struct {
    const char *name;
    bool is_of_labels;
    int64_t padding;
} inputs[INPUTS] = {{SC_PACKED_IDS, false, 0},
                    {SC_PACKED_POSITIONS, false, 0},
                    {SC_PACKED_STARTS, false, -1},
                    {SC_PACKED_LEARNT, true, -1},
                    {SC_TARGET, true, SCULL_IGNORED_LABEL},
                    {SC_PACKED_PREFIXES, false, 0},
                    {SC_PACKED_SEQUENCES, true, -1}};

typedef struct pack {
    sc_pack_shape shape, used;
    int64_t *inputs[INPUTS];
    double *references; /* [SC_MOST_PACKED_PAIRS] */
} pack;

static int64_t length_of(sc_pack_shape shape, int input) {
    return inputs[input].is_of_labels ? shape.labels : shape.tokens;
}

static scull_status write_inputs(const pack *p, bool has_pairs, scull_model *model) {
    for (int i = 0; i < (has_pairs ? INPUTS : PREFIXES); i++)
        SC_TRY(scull_write(model, SCULL_INPUT, inputs[i].name,
                           &(scull_tensor){p->inputs[i], .rank = 2, .dtype = SCULL_I64,
                                           .shape = (int64_t[]){1, length_of(p->shape, i)}}));
    if (!has_pairs) return SCULL_OK;
    return scull_write(model, SCULL_INPUT, SC_PACKED_REFERENCES,
                       &(scull_tensor){p->references, .rank = 2, .dtype = SCULL_F64,
                                       .shape = (int64_t[]){1, SC_MOST_PACKED_PAIRS}});
}

/* prefix: where its shared tokens lie. */
static void add_sequence(pack *p, const sequence *s, int64_t prefix, int64_t number) {
    int64_t start = p->used.tokens;
    for (int64_t i = 0; i < s->length; i++) {
        int64_t place = i < s->shared ? prefix + i : p->used.tokens++;
        if (i >= s->shared) {
            p->inputs[IDS][place] = id_of(s->tokens[i]);
            p->inputs[POSITIONS][place] = i;
            p->inputs[STARTS][place] = start;
            p->inputs[PREFIXES][place] = prefix;
        }
        if (!is_label(s, i + 1)) continue;
        p->inputs[LEARNT][p->used.labels] = place;
        p->inputs[SEQUENCES][p->used.labels] = number;
        p->inputs[LABELS][p->used.labels++] = id_of(s->tokens[i + 1]);
    }
}

scull_status sc_write_packed_samples(const sc_batch *batch, scull_model *model, int64_t first,
                                     int64_t count) {
    bool has_pairs = batch->data->lengths.has_pairs;
    const scull_host *host = batch->data->store.region.host;
    pack p = {.references = (double[SC_MOST_PACKED_PAIRS]){0}};
    fill(batch, first, count, &p.shape);
    int64_t *all = sc_alloc_raw(host, (size_t)p.shape.tokens, INPUTS * sizeof *all);
    if (!all) return SCULL_ERR_MEMORY;
    for (int i = 0; i < INPUTS; i++) {
        p.inputs[i] = all + i * p.shape.tokens;
        for (int64_t at = 0; at < length_of(p.shape, i); at++) p.inputs[i][at] = inputs[i].padding;
    }
    sample leader = {0};
    for (int64_t i = 0; i < count; i++) {
        sample s =
            i ? sample_at(batch, first + i, &leader) : (leader = sample_at(batch, first, NULL));
        int64_t prefix = has_pairs ? p.used.tokens : 0;
        for (int side = 0; side < s.count; side++)
            add_sequence(&p, &s.sequences[side], prefix, s.count * i + side);
        if (has_pairs) p.references[i] = batch->data->precomputed[batch->indices[first + i]];
    }
    scull_status status = write_inputs(&p, has_pairs, model);
    sc_free(host, all);
    return status;
}

scull_status sc_write_packed_shapes(const sc_dataset *data, int64_t micro_batch_size,
                                    int64_t longest, scull_model *model) {
    pack p = {.shape = largest_shape(data, micro_batch_size, longest, data->lengths.most_labels)};
    return write_inputs(&p, data->lengths.has_pairs, model);
}
