/* vision.c: the folder of a published image model. */
#include "fuzz/fuzz.h"
#include "sources/source.h"

/* As `export` does before it makes the model. */
static scull_status build(sc_model_source *s, sc_draft *draft, sc_schema *schema) {
    SC_TRY(sc_set_option(draft, SC_OPTION_MODEL, s->path));
    SC_TRY(sc_choose_source(draft, &s->type));
    SC_TRY(sc_open_source(s, draft));
    if (!s->type->declare_schema) return sc_fail(s->host, SCULL_ERR_DATA, "another kind of model");
    SC_TRY(s->type->declare_schema(s, schema));
    if (!schema->image.height) return sc_fail(s->host, SCULL_ERR_DATA, "another kind of model");
    sc_model_head head = {schema->loss, .shape = schema->target.sample};
    if (schema->classes.count) head.shape = sc_dense(SCULL_F32, 1, &schema->classes.count);
    SC_TRY(s->type->fit_head(s, &head, draft, schema));
    scull_value *output;
    scull_graph *g = scull_graph_new(s->context);
    scull_status status = g ? s->type->forward(s, g, &head, &output) : SCULL_ERR_MEMORY;
    require(status || scull_extent_of(g, output, 1) == sc_elements(&head.shape),
            "the output is not the head's");
    scull_graph_free(g);
    return status;
}

/* A config, the weights, and perhaps an image processor's config. */
scull_status fuzz_vision(const fuzz_case *c) {
    const scull_host *host = sc_host_of(c->context);
    sc_draft draft = sc_draft_empty(host);
    sc_schema schema = sc_schema_empty(host);
    sc_model_source source = {.context = c->context,
                              .host = host,
                              .config = &draft.config,
                              .schema = &schema,
                              .path = c->folder};
    file_of_part(c, 0, "config.json");
    file_of_part(c, 1, "model.safetensors");
    if (c->part_count > 2) file_of_part(c, 2, "preprocessor_config.json");
    scull_status status = build(&source, &draft, &schema);
    sc_close_source(&source);
    sc_schema_free(&schema);
    sc_draft_free(&draft);
    return status;
}
