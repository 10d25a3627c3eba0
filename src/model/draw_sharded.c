/* draw_sharded.c: a sharded weight's first values, with no replica holding them all. Each draws
 * the whole weight, a block of rows at a time, and keeps its own. */
#include "base/float_mode.h"
#include "model/model.h"

enum { BLOCK_ELEMENTS = 1 << 20 };

typedef struct block {
    const scull_operand *weight;
    int64_t height, rows; /* of the weight, and of a block */
} block;

/* Then a block of the result's rows is the same ops on blocks. */
static bool is_elementwise(const sc_rewriting *self) {
    for (int64_t id = 0; id < self->from->nodes.count; id++) {
        const sc_node *n = self->from->nodes.items[id];
        if (self->needed[id] && n->op->kind != SC_SCALAR && n->type.rank) return false;
        for (int32_t i = 0; self->needed[id] && n->op->kind != SC_SCALAR && i < n->input_count; i++)
            if (n->in[i]->type.rank) return false;
    }
    return true;
}

/* SC_FIRST_SAMPLE holds the block's first row. */
static sc_node *for_block(sc_rewriting *self, const sc_node *old, sc_request *like) {
    const block *b = self->user;
    scull_graph *g = self->to;
    scull_operand type = old->type;
    if (b->rows == b->height || type.rank != b->weight->rank || type.shape[0] != b->height)
        return sc_add_request(g, like);
    type.shape[0] = b->rows;
    sc_request cut = *like;
    if (like->type) cut.type = &type;
    sc_node *first = scull_mul(g, sc_control_variable(g, SC_FIRST_SAMPLE),
                               sc_integer(g, sc_dim_product(&type, 1, type.rank)));
    if (old->op->opcode == SCULL_OP_RANDOM) cut.in[2] = scull_add(g, cut.in[2], first);
    sc_node *n = sc_add_request(g, &cut);
    return old->op->opcode == SCULL_OP_INDEX ? scull_add(g, n, first) : n;
}

/* The plan assigns b->rows rows to `to`. */
static scull_status plan_block(scull_model *model, int32_t slot, int32_t to, block *b,
                               sc_plan **plan) {
    sc_node *value = model->spec.declarations[sc_index_at(model, slot)].initial;
    sc_target target = model->target;
    target.runs_once = true;
    scull_graph *whole = sc_prepare_first_values(model, &value, 1);
    if (sc_failed(whole)) return sc_plan_new(whole, &target, plan);
    scull_graph *g = sc_bound_graph(model->context, &target);
    sc_rewriting self = {.to = g, .from = whole, .rule = for_block, .user = b};
    if (g) sc_mark_needed(&self, &value, 1);
    if (!sc_failed(g)) {
        if (!is_elementwise(&self)) b->rows = b->height;
        sc_rewrite_needed(&self, &value, 1);
    }
    if (!sc_failed(g)) {
        value = scull_cast(g, value, b->weight->dtype);
        model->tensors[to].type = value->type;
        sc_assign(g, sc_variable(g, to, &value->type, NULL), value);
    }
    scull_graph_free(whole);
    return sc_plan_new(g, &target, plan);
}

static scull_status draw_blocks(scull_model *model, int32_t slot, int32_t from, const block *b,
                                const sc_plan *plan, char *values) {
    int64_t height = b->height, row = sc_dim_product(b->weight, 1, b->weight->rank);
    for (int64_t first = 0; first < height; first += b->rows) {
        int64_t count = sc_min(b->rows, height - first) * row;
        SC_TRY(sc_write_controls(model, SC_FIRST_SAMPLE, 1, &(sc_control_word){first}));
        SC_TRY(sc_plan_run(plan, "initialize", model->memory, &model->arena));
        SC_TRY(sc_move_held(model, from, (sc_range){0, count}, b->weight->dtype, values, false));
        SC_TRY(sc_write_elements(model, slot, (sc_range){first * row, count}, b->weight->dtype,
                                 values));
    }
    return SCULL_OK;
}

scull_status sc_draw_sharded(scull_model *model, int32_t slot) {
    scull_operand weight = sc_whole_type(model, slot);
    int64_t row = sc_dim_product(&weight, 1, weight.rank), height = sc_elements(&weight) / row;
    block b = {&weight, height, sc_min(sc_ceil_div(BLOCK_ELEMENTS, row), height)};
    /* A parameter has no staged value, so that slot is free to hold a block. */
    int32_t spare = sc_slot(&model->spec, SC_STAGED, sc_index_at(model, slot));
    sc_plan *plan;
    SC_TRY(sc_allocate_slot(model, slot));
    uint64_t mode = sc_float_mode_enter();
    scull_status status = plan_block(model, slot, spare, &b, &plan);
    sc_float_mode_leave(mode);
    SC_TRY(status);
    char *values =
        sc_alloc_raw(model->host, (size_t)(b.rows * row), (size_t)sc_dtype_bytes(weight.dtype));
    status = values ? sc_provide_for_drawing(model, plan) : SCULL_ERR_MEMORY;
    if (!status) status = draw_blocks(model, slot, spare, &b, plan, values);
    scull_status restored =
        sc_write_controls(model, SC_FIRST_SAMPLE, 1, &(sc_control_word){model->first_sample});
    model->tensors[slot].has_data = !status;
    sc_free(model->host, values);
    sc_plan_free(plan);
    sc_buffer_free(model->context, &model->tensors[spare].buffer);
    return status ? status : restored;
}
