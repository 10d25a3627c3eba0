#include "sources/source.h"

static const sc_source_type *const types[] = {&sc_onnx_source, &sc_hf_source, &sc_builtin_source};

const sc_source_type *sc_source_type_of(const scull_host *host, const char *model) {
    int i = 0;
    while (i < SC_COUNT(types) - 1 && !(model && types[i]->recognizes(host, model))) i++;
    return types[i];
}

scull_status sc_choose_source(sc_draft *draft, const sc_source_type **type) {
    const scull_host *host = draft->region.host;
    SC_TRY(sc_require_option(host, &draft->config, SC_OPTION_MODEL));
    *type = sc_source_type_of(host, draft->config.model.name);
    SC_TRY(sc_refuse_options(host, &draft->config, SC_ONNX_OPTIONS & ~(*type)->option_groups,
                             "to an ONNX file"));
    draft->config.model.is_path = (*type)->has_files;
    return (*type)->resolve_name(draft);
}

scull_status sc_open_source(sc_model_source *source, sc_draft *draft) {
    source->region.host = source->weights.region.host = source->host;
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

scull_value *sc_declare_field(scull_graph *g, const sc_field *field) {
    scull_operand all = sc_batch_shape(scull_unknown(g, "batch"), &field->sample);
    return scull_input(g, field->name, all.dtype, all.rank, all.shape);
}
