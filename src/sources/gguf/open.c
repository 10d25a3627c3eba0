/* open.c: opens the files, and pairs their tensors with the parameters that the decoder has for
 * that config. Nothing may be missing, and nothing left over. */
#include "base/float_mode.h"
#include "formats/quote.h"
#include "graph/graph.h"
#include "sources/gguf/gguf.h"
#include "sources/hf/text_model.h"

#include <stdlib.h>

#define PART_ENDING "-%05" PRId64 "-of-%05" PRId64 ".gguf"
enum { MOST_PARTS = 512 };

static const scull_host *host_of(const sc_hf_model *hf) { return hf->tensors.region.host; }

/* ---- Files ---- */

static scull_status add_tensor(sc_hf_model *hf, const char *path, const sc_gguf_tensor *t,
                               sc_blob file) {
    int64_t bytes = sc_gguf_tensor_bytes(t);
    if (bytes < 0)
        return sc_fail(host_of(hf), SCULL_ERR_UNSUPPORTED,
                       "%s: '%s' is in %s, but Scull reads only F32, F16, BF16, Q8_0, Q4_0, Q4_1, "
                       "Q5_0, Q5_1, IQ4_NL and Q2_K to Q6_K; take another file of the model, such "
                       "as its Q4_K_M",
                       path, sc_printable_of(t->name).chars, sc_gguf_type_name(t->type));
    if (t->offset + bytes > file.size)
        return sc_fail(host_of(hf), SCULL_ERR_FILE, "%s: it changed while it was read", path);
    sc_element element = sc_element_of(t->layout.dtype);
    element.quantization = sc_gguf_quantization(t->type);
    return sc_arrays_add(&hf->tensors,
                         (sc_array){t->name, element, t->layout, file.data + t->offset});
}

/* A run knows a part by its number, so the files may be renamed. */
static scull_status add_part(sc_hf_model *hf, const sc_gguf *part, int64_t number) {
    sc_blob file;
    const char *path =
        sc_hf_add_path(hf, sc_path_format("file %" PRId64, number + 1).chars, part->path);
    if (!path) return SCULL_ERR_MEMORY;
    SC_TRY(sc_arrays_map(&hf->tensors, path, &file));
    for (int64_t i = 0; i < part->tensor_count; i++)
        SC_TRY(add_tensor(hf, path, &part->tensors[i], file));
    return SCULL_OK;
}

static int64_t split_value(const sc_gguf *part, const char *key) {
    return json_integer_value(json_object_get(part->values, key));
}

static scull_status read_later_part(sc_hf_model *hf, const char *path, int64_t number) {
    const scull_host *host = host_of(hf);
    if (!sc_file_exists(host, path))
        return sc_fail(host, SCULL_ERR_FILE,
                       "%s: this part of the model is missing; put all the parts in one folder",
                       path);
    sc_gguf part;
    scull_status status = sc_gguf_read(host, path, &part);
    if (!status && (split_value(&part, "split.no") != number ||
                    split_value(&part, "split.count") != split_value(&hf->gguf, "split.count")))
        status = sc_fail(host, SCULL_ERR_DATA,
                         "%s: it is not the part that its name says; download it again", path);
    if (!status) status = add_part(hf, &part, number);
    sc_gguf_free(&part);
    return status;
}

static scull_status check_first_part(sc_hf_model *hf) {
    const char *path = hf->gguf.path;
    int64_t count = split_value(&hf->gguf, "split.count");
    sc_path ending = sc_path_format(PART_ENDING, (int64_t)1, count);
    if (count > MOST_PARTS)
        return sc_fail(host_of(hf), SCULL_ERR_UNSUPPORTED,
                       "%s: it has more than %d parts; join them with llama-gguf-split", path,
                       MOST_PARTS);
    if (count > 1 && (split_value(&hf->gguf, "split.no") || !sc_path_ends_with(path, ending.chars)))
        return sc_fail(host_of(hf), SCULL_ERR_USAGE,
                       "%s: it is one of %" PRId64 " parts; give the first, whose name ends in %s",
                       path, count, ending.chars);
    return SCULL_OK;
}

static scull_status add_parts(sc_hf_model *hf) {
    const char *path = hf->gguf.path;
    int64_t count = split_value(&hf->gguf, "split.count");
    SC_TRY(add_part(hf, &hf->gguf, 0));
    for (int64_t i = 1; i < count; i++) {
        size_t stem = strlen(path) - strlen(sc_path_format(PART_ENDING, i, count).chars);
        SC_TRY(read_later_part(
            hf, sc_path_format("%.*s" PART_ENDING, (int)stem, path, i + 1, count).chars, i));
    }
    return sc_hf_sort_tensors(hf, path);
}

/* ---- Parameters ---- */

/* Where llama.cpp keeps a weight in another form than Transformers does, the model gets a copy. */
static scull_status convert(sc_hf_model *hf, const sc_gguf_architecture *architecture,
                            const sc_gguf_weight *weight, sc_array *tensor) {
    bool lowers = weight->is_scale && hf->config.norm == SC_RMS_NORM_PLUS_ONE;
    if (!lowers && !(weight->is_rotated && architecture->interleaves)) return SCULL_OK;
    int64_t count = sc_elements(&tensor->layout), rows = tensor->layout.shape[0];
    int64_t bytes = lowers ? count * (int64_t)sizeof(float) : sc_array_bytes(tensor);
    sc_blob file = sc_hf_file_of(hf, tensor);
    void *copy = sc_alloc_raw(host_of(hf), (size_t)bytes, 1);
    if (!copy) return SCULL_ERR_MEMORY;
    SC_TRY(sc_arrays_own(&hf->tensors, (sc_blob){copy, bytes, false}));
    if (lowers) {
        sc_array_read(tensor, 0, count, SCULL_F32, copy);
        for (int64_t i = 0; i < count; i++) ((float *)copy)[i] -= 1;
        tensor->element = sc_element_of(SCULL_F32);
    } else {
        sc_interleave_rows(copy, tensor->data, rows, bytes / rows, hf->config.head_dim, true);
    }
    sc_blob_evict(file);
    tensor->data = copy;
    return SCULL_OK;
}

static scull_status check_tensor(const sc_hf_model *hf, const char *name, const sc_node *parameter,
                                 const sc_array *tensor) {
    if (!tensor)
        return sc_fail(host_of(hf), SCULL_ERR_DATA,
                       "%s: it lacks the tensor '%s', which its metadata calls for; convert or "
                       "download the model again",
                       hf->gguf.path, name);
    if (!sc_same_shape(&tensor->layout, &parameter->type))
        return sc_fail(host_of(hf), SCULL_ERR_SHAPE,
                       "%s: '%s' is %s, but its metadata calls for %s; convert or download the "
                       "model again",
                       hf->gguf.path, name, sc_shape_text(&tensor->layout).chars,
                       sc_shape_text(&parameter->type).chars);
    if (tensor->layout.rank == 2 || !tensor->element.quantization) return SCULL_OK;
    return sc_fail(host_of(hf), SCULL_ERR_UNSUPPORTED,
                   "%s: '%s' is quantized, which Scull reads only of a matrix; convert the model "
                   "again",
                   hf->gguf.path, name);
}

/* g has the decoder. is_used: for each tensor. */
static scull_status pair_up(sc_hf_model *hf, const sc_gguf_architecture *architecture,
                            const scull_graph *g, bool *is_used) {
    sc_region *region = &hf->tensors.region;
    hf->weights = sc_region_alloc(region, (size_t)g->declarations.count, sizeof *hf->weights);
    if (!hf->weights) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < g->declarations.count; i++) {
        const sc_node *parameter = g->declarations.items[i].variable;
        if (g->declarations.items[i].kind != SC_PARAMETER) continue;
        sc_gguf_weight weight = sc_gguf_weight_of(&hf->config, parameter->name);
        const sc_array *tensor = sc_hf_tensor_named(hf, weight.name.chars);
        SC_TRY(check_tensor(hf, weight.name.chars, parameter, tensor));
        int64_t index = tensor - hf->tensors.items;
        is_used[index] = true;
        SC_TRY(convert(hf, architecture, &weight, &hf->tensors.items[index]));
        const char *name = sc_region_format(region, "%s", parameter->name);
        if (!name) return SCULL_ERR_MEMORY;
        hf->weights[hf->weight_count++] =
            (sc_hf_weight){name, tensor, .quantization = tensor->element.quantization};
        hf->parameter_count += sc_elements(&parameter->type);
    }
    for (int64_t i = 0; i < hf->tensors.count; i++) {
        const char *name = hf->tensors.items[i].name;
        if (!is_used[i] &&
            !sc_hf_matches(SC_ROPE_DIVISORS "|" SC_ROPE_SHORT "|" SC_ROPE_LONG, name))
            return sc_fail(host_of(hf), SCULL_ERR_UNSUPPORTED,
                           "%s: it has the tensor '%s', for which Scull's %s has no place",
                           hf->gguf.path, sc_printable_of(name).chars, architecture->name);
    }
    return SCULL_OK;
}

static scull_status find_architecture(const sc_hf_model *hf, const sc_gguf_architecture **found) {
    const json_t *values = hf->gguf.values;
    const char *name = json_string_value(json_object_get(values, "general.architecture"));
    const char *type = json_string_value(json_object_get(values, "general.type"));
    if (type && strcmp(type, "model") != 0)
        return sc_fail(host_of(hf), SCULL_ERR_USAGE,
                       "%s: its general.type is '%s'; give the file of a whole model",
                       hf->gguf.path, sc_printable_of(type).chars);
    if ((*found = sc_gguf_architecture_named(name))) return SCULL_OK;
    return sc_fail(
        host_of(hf), SCULL_ERR_UNSUPPORTED,
        "%s: its general.architecture is '%s', but Scull has only " SC_GGUF_ARCHITECTURE_NAMES,
        hf->gguf.path, sc_printable_of(name ? name : "").chars);
}

static scull_status read_model(sc_hf_model *hf, const char *path) {
    const sc_gguf_architecture *architecture;
    SC_TRY(sc_gguf_read(host_of(hf), path, &hf->gguf));
    SC_TRY(check_first_part(hf));
    SC_TRY(find_architecture(hf, &architecture));
    SC_TRY(add_parts(hf));
    SC_TRY(sc_gguf_read_config(hf, architecture));
    sc_hf_text *text = hf->details = sc_region_alloc(&hf->tensors.region, 1, sizeof *text);
    if (!text) return SCULL_ERR_MEMORY;
    text->model = (sc_text_model){.is_language_model = true, .problem = SC_UNSTATED_PROBLEM};
    sc_hf_offer_decoders_head(hf);
    scull_graph *g = sc_hf_outline(hf);
    bool *is_used = sc_graph_alloc(g, hf->tensors.count, sizeof *is_used);
    scull_status status = is_used ? pair_up(hf, architecture, g, is_used) : scull_graph_status(g);
    scull_graph_free(g);
    return status;
}

scull_status sc_gguf_open(scull_context *context, const char *path, sc_hf_model **hf) {
    SC_USE_OUR_FLOAT_MODE();
    sc_hf_model *made = sc_hf_new(context);
    scull_status status = made ? read_model(made, path) : SCULL_ERR_MEMORY;
    if (status) sc_hf_close(made);
    *hf = status ? NULL : made;
    return status;
}
