#include "sources/source.h"

#include "arch/builtin.h"
#include "base/list.h"
#include "base/run_files.h"
#include "formats/gguf.h"
#include "sources/hf/hub.h"

#include <string.h>

static const sc_source_type *const types[] = {&sc_own_graph_source, &sc_onnx_source, &sc_hf_source,
                                              &sc_gguf_source, &sc_hub_source};

const sc_source_type *sc_source_type_of(const scull_host *host, const char *model) {
    for (int i = 0; i < SC_COUNT(types) && model && !sc_is_builtin_name(model); i++)
        if (types[i]->recognizes(host, model)) return types[i];
    return &sc_builtin_source;
}

/* For what no type recognizes. A mere word is left to the list of built-in names. */
static scull_status refuse_path(const scull_host *host, const char *model) {
    if (sc_folder_has(host, model, SC_RUN_FILE))
        return sc_fail(host, SCULL_ERR_USAGE,
                       "%s: it is a run; to train on from it, give it to --init", model);
    if (sc_is_folder(host, model))
        return sc_fail(host, SCULL_ERR_FILE,
                       "%s: it has no config.json; give the folder that Transformers saved the "
                       "model in, or one ONNX or GGUF file",
                       model);
    if (sc_file_exists(host, model))
        return sc_fail(
            host, SCULL_ERR_USAGE,
            "%s: a model's file must end in .onnx or .gguf; for a Hugging Face model, give its "
            "folder, and give weights alone to --init",
            model);
    if (!strpbrk(model, SC_SEPARATORS)) return SCULL_OK;
    sc_path meant = sc_hub_name_within(model);
    if (*meant.chars)
        return sc_fail(host, SCULL_ERR_FILE,
                       "%s: no such file or folder exists, and a name on the Hub is just ORG/NAME, "
                       "such as %s",
                       model, meant.chars);
    return sc_fail(
        host, SCULL_ERR_FILE,
        "%s: no such file or folder exists, and a name on the Hub is ORG/NAME; check the spelling",
        model);
}

scull_status sc_choose_source(sc_draft *draft, const sc_source_type **type) {
    const scull_host *host = draft->region.host;
    SC_TRY(sc_require_option(host, &draft->config, SC_OPTION_MODEL));
    const char *model = draft->config.model.name;
    *type = sc_source_type_of(host, model);
    const char *init = draft->config.model.init;
    if (sc_is_gguf(host, init))
        return sc_fail(
            host, SCULL_ERR_USAGE,
            "%s: --init reads no GGUF file; give it the run, or give a whole model to --model",
            init);
    if (*type == &sc_builtin_source && !sc_is_builtin_name(model)) SC_TRY(refuse_path(host, model));
    SC_TRY(sc_refuse_options(host, &draft->config, SC_ONNX_OPTIONS & ~(*type)->option_groups,
                             "to an ONNX file"));
    SC_TRY(sc_refuse_options(host, &draft->config, SC_DECODER_OPTIONS & ~(*type)->option_groups,
                             "to a language model from the Hub, a folder or a GGUF file"));
    draft->config.model.is_path = (*type)->has_files;
    return (*type)->resolve_name ? (*type)->resolve_name(draft) : SCULL_OK;
}

scull_status sc_open_source(sc_model_source *source, sc_draft *draft) {
    source->region.host = source->weights.region.host = source->host;
    if (source->builder.build && source->type != &sc_own_graph_source)
        return sc_fail(source->host, SCULL_ERR_USAGE,
                       "the job has a graph of its own, but its model is %s; leave one out",
                       draft->config.model.name);
    SC_TRY(source->type->open(source, draft));
    return sc_apply_defaults(draft, SC_FROM_SOURCE, source->signature.defaults.options);
}

void sc_close_source(sc_model_source *source) {
    if (source->state && source->type->close) source->type->close(source);
    sc_names_free(&source->weights);
    sc_region_free(&source->region);
}

scull_status sc_check_source_files(const sc_model_source *source) {
    return source->mapped ? sc_arrays_check(source->mapped, source->host) : SCULL_OK;
}

const char *sc_published_weight_name(sc_model_source *source, const char *weight) {
    const char *alias = source->type->alias_of ? source->type->alias_of(source, weight) : NULL;
    return alias ? alias : weight;
}

static bool is_listed_head_weight(const sc_model_source *source, const char *weight) {
    for (const char *const *name = source->signature.head_weights; *name; name++)
        if (!strcmp(*name, weight)) return true;
    return false;
}

bool sc_is_new_head_weight(sc_model_source *source, const char *weight) {
    return source->schema->has_new_head && is_listed_head_weight(source, weight);
}

bool sc_is_head_weight(sc_model_source *source, const char *weight) {
    if (is_listed_head_weight(source, weight)) return true;
    const char *name = sc_published_weight_name(source, weight), *dot = strrchr(name, '.');
    return dot &&
           sc_index_in("classifier|classifier.dense|classifier.out_proj|pre_classifier|score",
                       sc_path_format("%.*s", (int)(dot - name), name).chars) >= 0;
}

scull_value *sc_declare_field(scull_graph *g, const sc_field *field) {
    scull_operand all = sc_batch_shape(scull_unknown(g, "batch"), &field->sample);
    return scull_input(g, field->name, all.dtype, all.rank, all.shape);
}
