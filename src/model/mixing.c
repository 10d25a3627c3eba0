/* mixing.c: whether an item's loss depends on the other items of its batch, as far as shapes show.
 * With a prime number of items, a value that keeps them apart has that factor once in its size. A
 * mean over the items loses it, and a table of pairs has it twice. */
#include "base/float_mode.h"
#include "model/access.h"
#include "model/model.h"

/* Masks and lengths come from inputs too, but only from their integers. */
enum { IS_NEEDED = 1, FROM_INPUTS = 2, FROM_FLOATS = 4, IS_ACTIVATION = 7 };

static int origin_of(const scull_model *model, const sc_node *variable) {
    int32_t slot = sc_slot_of(variable);
    if (sc_facet_at(model, slot) != SC_VALUE) return 0;
    sc_declared_as kind = model->recipe.declarations[sc_index_at(model, slot)].kind;
    return (kind == SC_INPUT ? FROM_INPUTS : 0) |
           (kind != SC_CONSTANT && sc_is_float(variable->type.dtype) ? FROM_FLOATS : 0);
}

static bool keeps_items_apart(const sc_node *x) {
    int64_t size = sc_elements(&x->type);
    return !size || (size % SC_PRIME_ITEMS == 0 && size / SC_PRIME_ITEMS % SC_PRIME_ITEMS != 0);
}

/* marks: [g's nodes], zeros. */
static bool mixes(const scull_model *model, const scull_graph *g, const sc_node *losses,
                  int *marks) {
    marks[losses->id] = IS_NEEDED;
    for (int64_t id = losses->id; id >= 0; id--) {
        const sc_node *x = g->nodes.items[id];
        for (int32_t i = 0; i < x->input_count; i++) marks[x->in[i]->id] |= marks[id];
    }
    for (int64_t id = 0; id <= losses->id; id++) {
        const sc_node *x = g->nodes.items[id];
        if (x->op->kind == SC_VARIABLE) marks[id] |= origin_of(model, x);
        for (int32_t i = 0; i < x->input_count; i++) marks[id] |= marks[x->in[i]->id] & ~IS_NEEDED;
        if (marks[id] == IS_ACTIVATION && !keeps_items_apart(x)) return true;
    }
    return false;
}

scull_status sc_find_mixing(const scull_model *model, bool *does_mix) {
    SC_USE_OUR_FLOAT_MODE();
    const sc_recipe *recipe = &model->recipe;
    sc_region scratch = {.host = model->host};
    const scull_operand **input_types =
        sc_region_alloc(&scratch, (size_t)recipe->count, sizeof(scull_operand *));
    sc_binding binding = {.target = &model->target,
                          .precision = recipe->options.precision,
                          .training = true,
                          .losses = model->losses,
                          .declaration_count = recipe->count,
                          .input_types = input_types,
                          .consulted =
                              sc_region_alloc(&scratch, (size_t)recipe->count, sizeof(bool)),
                          .declarations = recipe->declarations};
    for (int64_t i = 0; input_types && i < recipe->count; i++) {
        const sc_tensor *value = &model->tensors[sc_slot(recipe, SC_VALUE, i)];
        if (value->has_shape) input_types[i] = &value->type;
    }
    sc_node *losses = model->losses;
    scull_graph *g =
        input_types && binding.consulted ? sc_prepare(model->graph, &losses, 1, &binding) : NULL;
    int *marks = sc_failed(g) ? NULL : sc_graph_alloc(g, g->nodes.count, sizeof *marks);
    if (marks) *does_mix = mixes(model, g, losses, marks);
    scull_status status = !g || g->status == SCULL_ERR_MEMORY ? SCULL_ERR_MEMORY : SCULL_OK;
    scull_graph_free(g);
    sc_region_free(&scratch);
    return status;
}
