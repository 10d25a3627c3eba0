#include "base/float_mode.h"
#include "graph/ops/ops.h"
#include "sources/gguf/architectures.h"
#include "sources/hf/peft.h"
#include "sources/hf/text_model.h"

sc_hf_model *sc_hf_new(scull_context *context) {
    const scull_host *host = sc_host_of(context);
    sc_hf_model *hf = sc_alloc(host, 1, sizeof *hf);
    if (hf) *hf = (sc_hf_model){context, .tensors.region.host = host};
    return hf;
}

const char *sc_hf_add_path(sc_hf_model *hf, const char *name, const char *path) {
    sc_region *region = &hf->tensors.region;
    path = sc_region_format(region, "%s", path);
    if (!path || !(name = sc_region_format(region, "%s", name)) ||
        !sc_reserve(region->host, &hf->files, &hf->file_capacity, hf->file_count + 1,
                    sizeof *hf->files))
        return NULL;
    hf->files[hf->file_count++] = (sc_hf_file){name, path};
    return path;
}

const char *sc_hf_add_file(sc_hf_model *hf, const char *name) {
    return sc_hf_add_path(hf, name, sc_path_join(hf->folder, name).chars);
}

scull_graph *sc_hf_outline(const sc_hf_model *hf) {
    scull_graph *g = scull_graph_new(hf->context);
    sc_node *ids = scull_input(g, "ids", SCULL_I64, 2, (int64_t[]){1, 1});
    sc_decoder_logits(g, &hf->config, hf->forward(g, &hf->config, ids, NULL));
    return g;
}

static scull_status read_configs(sc_hf_model *hf) {
    sc_hf_keys keys = {hf->tensors.region.host, .path = sc_hf_add_file(hf, SC_HF_CONFIG)};
    if (!keys.path) return SCULL_ERR_MEMORY;
    if (!sc_file_exists(keys.host, keys.path) &&
        sc_folder_has(keys.host, hf->folder, SC_PEFT_CONFIG))
        return sc_fail(keys.host, SCULL_ERR_USAGE,
                       "%s: it holds a PEFT adapter, and no whole model; 'scull train --init %s' "
                       "makes a run of it and its base, which the other commands take",
                       hf->folder, hf->folder);
    scull_status status = sc_hf_read_keys(&keys);
    hf->json = keys.given;
    if (!status)
        status =
            (hf->kind = sc_hf_find_kind(&keys)) ? hf->kind->read_config(hf, &keys) : keys.status;
    json_decref(keys.defaults);
    return status;
}

static scull_status open_folder(scull_context *context, const char *folder, bool has_weights,
                                sc_hf_model **hf) {
    SC_USE_OUR_FLOAT_MODE();
    sc_hf_model *made = sc_hf_new(context);
    *hf = NULL;
    if (!made) return SCULL_ERR_MEMORY;
    made->folder = sc_region_format(&made->tensors.region, "%s", folder);
    scull_status status = made->folder ? read_configs(made) : SCULL_ERR_MEMORY;
    if (!status && has_weights) status = sc_hf_read_tensors(made);
    if (!status && has_weights && made->forward &&
        ((sc_hf_text *)made->details)->model.is_language_model)
        status = sc_hf_pair_decoder(made);
    if (status)
        sc_hf_close(made);
    else
        *hf = made;
    return status;
}

scull_status sc_hf_open(scull_context *context, const char *folder, sc_hf_model **hf) {
    return open_folder(context, folder, true, hf);
}

scull_status sc_hf_open_configs(scull_context *context, const char *folder, sc_hf_model **hf) {
    return open_folder(context, folder, false, hf);
}

void sc_hf_close(sc_hf_model *hf) {
    if (!hf) return;
    const scull_host *host = sc_host_of(hf->context);
    json_decref(hf->json);
    json_decref(hf->prompts);
    sc_gguf_free(&hf->gguf);
    sc_free(host, hf->files);
    sc_arrays_free(&hf->tensors);
    sc_free(host, hf);
}

void sc_hf_quantize(sc_hf_model *hf, int mix) {
    for (sc_hf_weight *w = hf->weights; w < hf->weights + hf->weight_count; w++) {
        const scull_operand *layout = &w->tensor->layout;
        sc_gguf_weight role = sc_gguf_weight_of(&hf->config, w->name);
        if (layout->rank == 2 && !w->quantization)
            w->quantization = sc_type_in_mix((sc_mix)mix, &hf->config, &role, layout->shape[1]);
    }
}

void sc_hf_declare_weights(const sc_hf_model *hf, scull_graph *g) {
    for (const sc_hf_weight *w = hf->weights; w < hf->weights + hf->weight_count; w++) {
        const sc_array *tensor = w->tensor;
        scull_operand type = sc_dense(sc_dtype_of_element(tensor->element), tensor->layout.rank,
                                      tensor->layout.shape);
        if (w->is_statistic) {
            scull_statistic(g, w->name,
                            scull_cast(g, sc_constant_in_place(g, &type, tensor->data), SCULL_F32));
            continue;
        }
        sc_node *parameter =
            sc_parameter_in_place(g, w->name, &type, tensor->data, sc_hf_file_of(hf, tensor));
        if (w->quantization)
            sc_quantize_parameter(g, parameter, w->quantization, tensor->element.quantization);
    }
}

bool sc_hf_has_weight(const sc_hf_model *hf, const char *name) {
    for (int64_t i = 0; i < hf->weight_count; i++)
        if (!strcmp(hf->weights[i].name, name)) return true;
    return false;
}

scull_status sc_hf_check_files(const sc_hf_model *hf) {
    return sc_arrays_check(&hf->tensors, sc_host_of(hf->context));
}
