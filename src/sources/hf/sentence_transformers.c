/* sentence_transformers.c: the stages that modules.json lists after the Transformer, and that
 * library's settings. Each key is followed, known to be harmless, or refused by name. */
#include "base/list.h"
#include "formats/quote.h"
#include "sources/hf/hub_names.h"
#include "sources/hf/text_model.h"
#include "sources/published.h"

#include <string.h>

enum { TRANSFORMER, POOLING, DENSE, NORMALIZE };
enum { LARGEST_DIM = 1 << 24 };

typedef void file_reader(sc_hf_model *hf, sc_hf_keys *keys);

static scull_status read_file(sc_hf_model *hf, const char *name, bool is_needed,
                              file_reader *read) {
    const scull_host *host = hf->tensors.region.host;
    if (!is_needed && !sc_folder_has(host, hf->folder, name)) return SCULL_OK;
    sc_hf_keys keys = {host, .path = sc_hf_add_file(hf, name)};
    keys.status = keys.path ? sc_hf_read_keys(&keys) : SCULL_ERR_MEMORY;
    if (!keys.status) read(hf, &keys);
    json_decref(keys.given);
    return keys.status;
}

static void read_transformer(sc_hf_model *hf, sc_hf_keys *keys) {
    sc_text_model *model = &((sc_hf_text *)hf->details)->model;
    sc_hf_refuse_other_keys(keys,
                            "max_seq_length|do_lower_case|transformer_task|modality_config|"
                            "module_output_name|unpad_inputs",
                            "*_args|*_kwargs");
    sc_hf_choice(keys, "transformer_task", 0, "feature-extraction|sequence-classification");
    model->usual_length = sc_hf_integer(keys, "max_seq_length", 0, 0, SC_HF_MOST_POSITIONS);
    model->lowers_case = sc_hf_flag(keys, "do_lower_case", false);
}

static void read_settings(sc_hf_model *hf, sc_hf_keys *keys) {
    sc_text_model *model = &((sc_hf_text *)hf->details)->model;
    const char *usual = json_string_value(sc_hf_value(keys, "default_prompt_name"));
    sc_hf_refuse_other_keys(keys,
                            "_*|model_type|prompts|default_prompt_name|similarity_fn_name|"
                            "activation_fn",
                            NULL);
    model->compares_by_dot = sc_hf_choice(keys, "similarity_fn_name", 0, "cosine|dot|dot_product");
    model->prompts = hf->prompts = json_incref(sc_hf_value(keys, "prompts"));
    model->default_prompt =
        usual ? json_string_value(json_object_get(model->prompts, usual)) : NULL;
    if (usual && (!model->default_prompt || model->labels.outputs))
        sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, "default_prompt_name",
                     "must name one of the prompts, in a model that embeds");
}

static void add_pooling(sc_hf_text *text, sc_hf_keys *keys, int pooling) {
    if (pooling < 0 || text->pooling_count == SC_MOST_POOLINGS)
        sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, "pooling_mode",
                     "must be among " SC_POOLING_NAMES);
    else
        text->poolings[text->pooling_count++] = (sc_pooling)pooling;
}

static bool has_prompt(json_t *prompts) {
    const char *name;
    json_t *prompt;
    json_object_foreach(prompts, name, prompt) {
        if (json_string_length(prompt)) return true;
    }
    return false;
}

static void read_pooling(sc_hf_model *hf, sc_hf_keys *keys) {
    static const char *const flags[] = {"cls_token",           "max_tokens",
                                        "mean_tokens",         "mean_sqrt_len_tokens",
                                        "weightedmean_tokens", "lasttoken"};
    sc_hf_text *text = hf->details;
    const json_t *modes = sc_hf_value(keys, "pooling_mode");
    sc_hf_refuse_other_keys(keys, "*embedding_dimension|pooling_mode*|include_prompt", NULL);
    if (json_is_string(modes))
        add_pooling(text, keys, sc_index_in(SC_POOLING_NAMES, json_string_value(modes)));
    for (size_t i = 0; i < json_array_size(modes); i++)
        add_pooling(text, keys,
                    sc_index_in(SC_POOLING_NAMES, json_string_value(json_array_get(modes, i))));
    for (int i = 0; !modes && i < SC_COUNT(flags); i++)
        if (sc_hf_flag(keys, sc_path_format("pooling_mode_%s", flags[i]).chars, false))
            add_pooling(text, keys, i);
    if (!text->pooling_count) add_pooling(text, keys, modes ? -1 : SC_MEAN_OF_TOKENS);
    if (!sc_hf_flag(keys, "include_prompt", true) && has_prompt(text->model.prompts))
        sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, "include_prompt",
                     "is false, but Scull pools a prompt's tokens with the text's");
    text->model.embedding_size *= text->pooling_count;
}

static void read_dense(sc_hf_model *hf, sc_hf_keys *keys) {
    sc_hf_text *text = hf->details;
    sc_sentence_stage *stage = &text->stages[text->stage_count - 1];
    sc_hf_refuse_other_keys(keys, "*_features|bias|activation_function|module_*put_name",
                            "use_residual");
    sc_hf_choice(keys, "module_input_name", 0, "sentence_embedding");
    sc_hf_choice(keys, "module_output_name", 0, "sentence_embedding");
    stage->outputs = text->model.embedding_size =
        sc_hf_integer(keys, "out_features", 0, 1, LARGEST_DIM);
    stage->has_bias = sc_hf_flag(keys, "bias", true);
    stage->uses_tanh =
        !sc_hf_choice(keys, "activation_function", 0,
                      "torch.nn.modules.activation.Tanh|torch.nn.modules.linear.Identity");
}

static scull_status read_dense_weights(sc_hf_model *hf, const char *folder) {
    int64_t first = hf->tensors.count;
    sc_path name = sc_path_join(folder, SC_HF_WEIGHTS);
    if (!sc_folder_has(hf->tensors.region.host, hf->folder, name.chars))
        return sc_fail(
            hf->tensors.region.host, SCULL_ERR_FILE,
            "%s: it has no %s; load the model in sentence-transformers, and save it again",
            hf->folder, name.chars);
    SC_TRY(sc_hf_read_shard(hf, name.chars));
    for (sc_array *t = hf->tensors.items + first; t < hf->tensors.items + hf->tensors.count; t++)
        if (!(t->name = sc_region_format(&hf->tensors.region, "%s.%s", folder, t->name)))
            return SCULL_ERR_MEMORY;
    return sc_hf_sort_tensors(hf, hf->folder);
}

static scull_status read_stage(sc_hf_model *hf, const json_t *entry, int place, bool with_weights) {
    sc_hf_text *text = hf->details;
    const char *type = json_string_value(json_object_get(entry, "type"));
    const char *folder = json_string_value(json_object_get(entry, "path"));
    int kind = type && sc_hf_matches("sentence_transformers.*", type)
                   ? sc_index_in("Transformer|Pooling|Dense|Normalize", strrchr(type, '.') + 1)
                   : -1;
    if (kind < 0 || sc_min(kind, DENSE) != sc_min(place, DENSE) || place == SC_MOST_STAGES ||
        !folder || (place ? !sc_is_plain_path(folder) || strchr(folder, '/') : *folder != 0))
        return sc_fail(hf->tensors.region.host, SCULL_ERR_UNSUPPORTED,
                       "%s/" SC_STAGES_FILE
                       ": stage %d is '%s', but Scull reads only a Transformer "
                       "in the folder itself, then Pooling, and then Dense or Normalize",
                       hf->folder, place + 1, sc_printable_of(type ? type : "").chars);
    if (kind == TRANSFORMER) return SCULL_OK;
    sc_path config = sc_path_join(folder, SC_HF_CONFIG);
    if (kind == POOLING) return read_file(hf, config.chars, true, read_pooling);
    sc_sentence_stage *stage = &text->stages[text->stage_count++];
    if (kind == NORMALIZE) return SCULL_OK;
    if (!(stage->folder = sc_region_format(&hf->tensors.region, "%s", folder)))
        return SCULL_ERR_MEMORY;
    SC_TRY(read_file(hf, config.chars, true, read_dense));
    return with_weights ? read_dense_weights(hf, folder) : SCULL_OK;
}

scull_status sc_hf_read_stages(sc_hf_model *hf, bool with_weights) {
    const scull_host *host = hf->tensors.region.host;
    sc_hf_text *text = hf->details;
    text->first_stage_file = hf->file_count;
    text->model.embedding_size = text->encoder.hidden_size;
    text->poolings[0] = SC_MEAN_OF_TOKENS; /* that library's own choice, for a plain encoder */
    json_t *list = NULL;
    sc_path path;
    SC_TRY(sc_read_json_beside(host, hf->files[0].path, SC_STAGES_FILE, &path, &list));
    scull_status status = !list || sc_hf_add_file(hf, SC_STAGES_FILE) ? SCULL_OK : SCULL_ERR_MEMORY;
    if (!status && list && !json_array_size(list))
        status =
            sc_fail(host, SCULL_ERR_DATA, "%s: it lists no stages; download it again", path.chars);
    if (!status && list) status = read_file(hf, SC_TRANSFORMER_STAGE_FILE, false, read_transformer);
    if (!status && list)
        status = read_file(hf, "config_sentence_transformers.json", false, read_settings);
    for (size_t i = 0; !status && i < json_array_size(list); i++)
        status = read_stage(hf, json_array_get(list, i), (int)i, with_weights);
    json_decref(list);
    if (text->pooling_count) text->model.own_layout = SC_RELATED_TEXTS;
    text->pooling_count += !text->pooling_count;
    return status;
}
