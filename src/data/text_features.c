/* text_features.c: the features that pad the texts' tokens. For the checksum, the first has all the
 * tokens, and the second where each sequence starts. */
#include "base/dtype.h"
#include "data/text_reading.h"

#include <string.h>

static int64_t longest_of(const sc_dataset *data, int64_t index) {
    const sc_text_samples *all = sc_text_samples_of(data);
    int64_t longest = 0;
    for (int64_t i = 0, length; i < all->sequences; i++) {
        sc_sequence_start(all, index, i, &length);
        longest = sc_max(longest, length);
    }
    return longest;
}

static scull_status read_tokens(const sc_dataset *data, const sc_feature *feature,
                                const sc_selection *selection) {
    enum { IDS, MASK, TYPES, TAGS };
    const sc_text_samples *all = sc_text_samples_of(data);
    int64_t number = feature - data->features, *values = (void *)selection->values;
    bool is_target = number == all->sequences * all->inputs;
    int64_t kind = is_target ? TAGS : number % all->inputs;
    int64_t padded = sc_min(selection->length, feature->field.sample.shape[0]);
    const int64_t padding[] = {all->padding_id, 0, 0, SCULL_IGNORED_LABEL};
    for (int64_t sample = 0, length; sample < selection->samples; sample++) {
        int64_t at = sc_sequence_start(all, selection->indices[sample],
                                       is_target ? 0 : number / all->inputs, &length);
        for (int64_t i = 0; i < padded; i++, at++)
            *values++ = i >= length     ? padding[kind]
                        : kind == IDS   ? (int64_t)(all->tokens[at] & ~SC_SECOND_TYPE)
                        : kind == TYPES ? all->tokens[at] >= SC_SECOND_TYPE
                        : kind == TAGS  ? all->marks[at].tag
                                        : 1;
    }
    return SCULL_OK;
}

scull_status sc_set_text_inputs(sc_schema *schema, const sc_text_model *model, int64_t sequences,
                                int64_t length) {
    static const char *const bases[] = {SC_TOKEN_IDS, SC_ATTENTION_MASK, SC_TOKEN_TYPES};
    schema->input_count = 0;
    schema->id_rows = model->vocabulary;
    for (int64_t i = 0; i < sequences; i++)
        for (int j = 0; j < 2 + model->reads_token_types; j++) {
            const char *name =
                sc_region_format(&schema->region, "%s", sc_text_input_name(bases[j], i).chars);
            if (!name) return SCULL_ERR_MEMORY;
            sc_schema_add_input(schema, name, sc_dense(SCULL_I64, 1, &length));
        }
    if (schema->text.layout == SC_TAGGED_WORDS)
        sc_schema_set_target(schema, SC_LOSS_CROSS_ENTROPY, 1, &length);
    return SCULL_OK;
}

static sc_array array_of(sc_blob bytes, scull_dtype dtype) {
    int64_t count = bytes.size / sc_dtype_bytes(dtype);
    return (sc_array){"", sc_element_of(dtype), sc_dense(dtype, 1, &count), bytes.data};
}

static void add_padded(sc_dataset *data, const sc_encoded_texts *e, sc_field field,
                       int64_t sequence, sc_array array) {
    int64_t length = sc_round_up(sc_max(e->longest[sequence], 1), SC_LENGTH_STEP);
    field.sample = sc_dense(SCULL_I64, 1, &(int64_t){sc_min(length, sc_longest_bucket(data))});
    data->features[data->feature_count++] =
        (sc_feature){field, read_tokens, array, 1, .is_padded = true};
}

static scull_status list_ids(sc_dataset *data, const char *column, const char *ids) {
    data->id_column = column;
    data->file_names = sc_region_alloc(&data->store.region, (size_t)data->samples, sizeof ids);
    for (int64_t i = 0; data->file_names && i < data->samples; ids += strlen(ids) + 1)
        data->file_names[i++] = ids;
    return data->file_names ? SCULL_OK : SCULL_ERR_MEMORY;
}

static void keep_state(void *state) { (void)state; }

scull_status sc_make_text_features(const sc_text_reading *r, sc_encoded_texts *e) {
    sc_dataset *data = r->data;
    sc_schema *schema = r->schema;
    sc_blob all[SC_TEXT_SPOOLS];
    for (int i = 0; i < SC_TEXT_SPOOLS; i++)
        SC_TRY(sc_arrays_finish_spool(&data->store, &e->spools[i], &all[i]));
    sc_text_samples *samples = sc_region_alloc(&data->store.region, 1, sizeof *samples);
    if (!samples) return SCULL_ERR_MEMORY;
    *samples = (sc_text_samples){schema->text.layout == SC_RELATED_TEXTS ? r->texts.count : 1,
                                 2 + r->model->reads_token_types,
                                 (uint32_t)sc_max(r->model->padding_id, 0),
                                 (const void *)all[SC_TEXT_TOKENS].data,
                                 (const void *)all[SC_TEXT_STARTS].data,
                                 (const void *)all[SC_TEXT_MARKS].data,
                                 (const void *)all[SC_TEXT_ORIGINS].data,
                                 all[SC_TEXT_STRINGS].data};
    data->state = samples, data->free_state = keep_state;
    data->lengths.of_sample = longest_of;
    e->keys = (const void *)all[SC_TEXT_KEYS].data;
    if (r->request->table.id) SC_TRY(list_ids(data, r->request->table.id, all[SC_TEXT_NAMES].data));
    sc_choose_buckets(&e->counts, &data->lengths);
    SC_TRY(sc_set_text_inputs(schema, r->model, samples->sequences,
                              sc_max(sc_longest_bucket(data), r->request->text.least_length)));
    for (int64_t i = 0; i < schema->input_count; i++)
        add_padded(data, e, schema->inputs[i], i / samples->inputs,
                   array_of(i <= SC_TEXT_STARTS ? all[i] : (sc_blob){"", 0, false}, SCULL_I32));
    if (!r->request->with_target) return SCULL_OK;
    if (schema->text.layout == SC_TAGGED_WORDS) {
        add_padded(data, e, schema->target, 0, array_of(all[SC_TEXT_MARKS], SCULL_I32));
        return SCULL_OK;
    }
    sc_array targets = array_of(all[SC_TEXT_TARGETS], SCULL_F32);
    targets.layout = sc_batch_shape(data->samples, &schema->target.sample);
    return sc_add_array_feature(data, schema->target, targets, 1);
}
