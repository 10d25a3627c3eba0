/* tensors.c: opens a folder's safetensors files, and pairs their tensors with the parameters that
 * the model has for that config. */
#include "formats/quote.h"
#include "formats/safetensors.h"
#include "graph/graph.h"
#include "sources/hf/read.h"

#include <stdlib.h>

#define INDEX SC_HF_WEIGHTS ".index.json"
/* Masks and frequencies that old versions of Transformers stored, and that follow from the config.
 */
#define BUFFERS                                                                                    \
    "*.attn.bias|*.attn.masked_bias|*.rotary_emb.inv_freq|*.position_ids|*.num_batches_tracked"
enum { MOST_SHARDS = 512 };

static const scull_host *host_of(const sc_hf_model *hf) { return hf->tensors.region.host; }

/* ---- Files ---- */

scull_status sc_hf_read_shard(sc_hf_model *hf, const char *name) {
    sc_blob file;
    const char *path = sc_hf_add_file(hf, name);
    if (!path) return SCULL_ERR_MEMORY;
    if (!sc_file_exists(host_of(hf), path))
        return sc_fail(host_of(hf), SCULL_ERR_FILE,
                       "%s: it is missing, but " INDEX " names it; download the model again", path);
    SC_TRY(sc_arrays_map(&hf->tensors, path, &file));
    SC_TRY(sc_hf_refuse_pointer(host_of(hf), path, file.data, file.size));
    return sc_safetensors_parse(&hf->tensors, path, file, NULL);
}

static scull_status read_listed_shards(sc_hf_model *hf, sc_hf_keys *index) {
    json_t *map = sc_hf_value(index, "weight_map"), *shard;
    const char *tensor;
    if (!json_object_size(map))
        sc_hf_refuse(index, SCULL_ERR_DATA, "weight_map", "is missing; download the model again");
    int64_t first = hf->file_count;
    json_object_foreach(map, tensor, shard) {
        const char *name = json_string_value(shard);
        int64_t at = first;
        while (name && at < hf->file_count && strcmp(hf->files[at].name, name) != 0) at++;
        if (!name || strpbrk(name, SC_SEPARATORS) || !sc_path_ends_with(name, ".safetensors"))
            sc_hf_refuse(index, SCULL_ERR_DATA, tensor,
                         "must be in a safetensors file of the same folder");
        else if (at - first == MOST_SHARDS)
            sc_hf_refuse(index, SCULL_ERR_UNSUPPORTED, "weight_map",
                         "has more than %d files; save the model in larger shards", MOST_SHARDS);
        else if (at == hf->file_count)
            SC_TRY(sc_hf_read_shard(hf, name));
        if (index->status) break;
    }
    return index->status;
}

static bool has_file(const sc_hf_model *hf, const char *name) {
    return sc_folder_has(host_of(hf), hf->folder, name);
}

static scull_status read_files(sc_hf_model *hf) {
    if (has_file(hf, SC_HF_WEIGHTS)) return sc_hf_read_shard(hf, SC_HF_WEIGHTS);
    if (has_file(hf, INDEX)) {
        sc_hf_keys index = {host_of(hf), .path = sc_hf_add_file(hf, INDEX)};
        scull_status status = index.path ? sc_hf_read_keys(&index) : SCULL_ERR_MEMORY;
        if (!status) status = read_listed_shards(hf, &index);
        json_decref(index.given);
        return status;
    }
    if (has_file(hf, "pytorch_model.bin") || has_file(hf, "pytorch_model.bin.index.json"))
        return sc_fail(host_of(hf), SCULL_ERR_UNSUPPORTED,
                       "%s: its weights are only in pytorch_model.bin, a pickle, which Scull does "
                       "not read; load the model in Transformers, and call save_pretrained",
                       hf->folder);
    return sc_fail(host_of(hf), SCULL_ERR_FILE,
                   "%s: it has neither " SC_HF_WEIGHTS " nor " INDEX "; download the weights too",
                   hf->folder);
}

sc_blob sc_hf_file_of(const sc_hf_model *hf, const sc_array *tensor) {
    for (int64_t i = 0; i < hf->tensors.blob_count; i++) {
        sc_blob file = hf->tensors.blobs[i];
        if ((uintptr_t)tensor->data - (uintptr_t)file.data < (uintptr_t)file.size) return file;
    }
    return (sc_blob){0};
}

/* ---- Names ---- */

static int by_name(const void *a, const void *b) {
    return strcmp(((const sc_array *)a)->name, ((const sc_array *)b)->name);
}

scull_status sc_hf_sort_tensors(sc_hf_model *hf, const char *place) {
    sc_array *all = hf->tensors.items;
    if (all) qsort(all, (size_t)hf->tensors.count, sizeof *all, by_name);
    for (int64_t i = 1; all && i < hf->tensors.count; i++)
        if (!by_name(&all[i - 1], &all[i]))
            return sc_fail(host_of(hf), SCULL_ERR_DATA,
                           "%s: the tensor '%s' is in two shards; download the model again", place,
                           sc_printable_of(all[i].name).chars);
    return SCULL_OK;
}

const sc_array *sc_hf_tensor_named(const sc_hf_model *hf, const char *name) {
    if (!hf->tensors.count) return NULL;
    return bsearch(&(sc_array){.name = name}, hf->tensors.items, (size_t)hf->tensors.count,
                   sizeof(sc_array), by_name);
}

const sc_array *sc_hf_tensor_for(const sc_hf_model *hf, const char *prefix, const char *name) {
    const sc_array *tensor = sc_hf_tensor_named(hf, name);
    if (!tensor && prefix && !strncmp(name, prefix, strlen(prefix)))
        tensor = sc_hf_tensor_named(hf, name + strlen(prefix));
    if (tensor || !sc_hf_matches("*LayerNorm.weight|*LayerNorm.bias", name)) return tensor;
    /* As TensorFlow named them. */
    const char *member = strrchr(name, '.') + 1;
    sc_path old =
        sc_path_format("%.*s%s", (int)(member - name), name, *member == 'w' ? "gamma" : "beta");
    return sc_hf_tensor_for(hf, prefix, old.chars);
}

static bool are_equal(const sc_hf_model *hf, const sc_array *a, const sc_array *b) {
    enum { PART_BYTES = 8 << 20 };
    bool is_same = sc_same_shape(&a->layout, &b->layout) &&
                   sc_dtype_of_element(a->element) == sc_dtype_of_element(b->element) &&
                   a->element.bytes == b->element.bytes;
    for (int64_t at = 0, size = sc_array_bytes(a); is_same && at < size; at += PART_BYTES) {
        is_same = !memcmp(a->data + at, b->data + at, (size_t)sc_min(PART_BYTES, size - at));
        sc_blob_evict(sc_hf_file_of(hf, a));
        sc_blob_evict(sc_hf_file_of(hf, b));
    }
    return is_same;
}

/* ---- Parameters ---- */

static scull_status check_tensor(const sc_hf_model *hf, const sc_node *parameter,
                                 const sc_array *tensor) {
    if (!tensor)
        return sc_fail(host_of(hf), SCULL_ERR_DATA,
                       "%s: its weights lack '%s', which " SC_HF_CONFIG
                       " calls for; use the config and weights of one model",
                       hf->folder, parameter->name);
    if (!sc_same_shape(&tensor->layout, &parameter->type))
        return sc_fail(host_of(hf), SCULL_ERR_SHAPE,
                       "%s: '%s' is %s, but " SC_HF_CONFIG
                       " calls for %s; use the config and weights of one model",
                       hf->folder, tensor->name, sc_shape_text(&tensor->layout).chars,
                       sc_shape_text(&parameter->type).chars);
    scull_dtype dtype = sc_dtype_of_element(tensor->element);
    if (dtype == SCULL_F32 || sc_is_half(dtype)) return SCULL_OK;
    return sc_fail(host_of(hf), SCULL_ERR_UNSUPPORTED,
                   "%s: '%s' is not in f32, f16 or bf16; save the model in one of those",
                   hf->folder, tensor->name);
}

/* is_used: for each tensor. */
static scull_status pair_up(sc_hf_model *hf, const scull_graph *g, const sc_hf_pairing *rules,
                            bool *is_used) {
    sc_region *region = &hf->tensors.region;
    hf->weight_count = hf->parameter_count = 0;
    hf->weights = sc_region_alloc(region, (size_t)g->declarations.count, sizeof *hf->weights);
    if (!hf->weights) return SCULL_ERR_MEMORY;
    if (rules->first_weight) is_used[rules->first_weight - hf->tensors.items] = true;
    for (const sc_declaration *d = g->declarations.items;
         d < g->declarations.items + g->declarations.count; d++) {
        if (d->kind != SC_PARAMETER && d->kind != SC_STATISTIC) continue;
        const char *name = d->variable->name;
        sc_hf_weight weight = {sc_region_format(region, "%s", name),
                               sc_hf_tensor_for(hf, rules->prefix, name),
                               .is_statistic = d->kind == SC_STATISTIC};
        if (!weight.name) return SCULL_ERR_MEMORY;
        if (!weight.tensor && !hf->weight_count) weight.tensor = rules->first_weight;
        if (weight.tensor) is_used[weight.tensor - hf->tensors.items] = true;
        if (sc_hf_matches(rules->fresh, name) ||
            (!weight.tensor && sc_hf_matches(rules->optional, name)))
            continue;
        SC_TRY(check_tensor(hf, d->variable, weight.tensor));
        hf->weights[hf->weight_count++] = weight;
        if (!weight.is_statistic) hf->parameter_count += sc_elements(&d->variable->type);
    }
    for (int64_t i = 0; i < hf->tensors.count; i++) {
        const char *name = hf->tensors.items[i].name;
        if (!is_used[i] && !sc_hf_matches(BUFFERS, name) && !sc_hf_matches(rules->unused, name))
            return sc_fail(host_of(hf), SCULL_ERR_DATA,
                           "%s: its weights have '%s', for which " SC_HF_CONFIG
                           " has no place; use the config and weights of one model",
                           hf->folder, sc_printable_of(name).chars);
    }
    return SCULL_OK;
}

scull_status sc_hf_pair_weights(sc_hf_model *hf, scull_graph *outline, const sc_hf_pairing *rules) {
    bool *is_used = sc_graph_alloc(outline, hf->tensors.count, sizeof *is_used);
    scull_status status =
        is_used ? pair_up(hf, outline, rules, is_used) : scull_graph_status(outline);
    scull_graph_free(outline);
    return status;
}

scull_status sc_hf_pair_decoder(sc_hf_model *hf) {
    sc_decoder_config *config = &hf->config;
    const sc_decoder_modules *m = &config->modules;
    sc_path prefix = sc_path_format("%.*s", (int)strcspn(m->layers, ".") + 1, m->layers);
    const sc_array *tokens =
        sc_hf_tensor_for(hf, prefix.chars, sc_path_format("%s.weight", m->tokens).chars);
    const sc_array *head = sc_hf_tensor_named(hf, sc_path_format("%s.weight", m->head).chars);
    /* As in Transformers, a head that is stored with values of its own is not tied. */
    if (config->has_tied_head && tokens && head)
        config->has_tied_head = are_equal(hf, tokens, head);
    sc_hf_pairing rules = {prefix.chars, .first_weight = config->has_tied_head ? head : NULL};
    return sc_hf_pair_weights(hf, sc_hf_outline(hf), &rules);
}

scull_status sc_hf_read_tensors(sc_hf_model *hf) {
    SC_TRY(read_files(hf));
    return sc_hf_sort_tensors(hf, hf->folder);
}
