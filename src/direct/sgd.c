/* sgd.c: dense and row-sparse SGD, with master weights. */
#include "direct/call.h"

#include <inttypes.h>

enum { PARAMETER, MASTER, GRADIENT, LR, SKIP, PARAMETER_OUT, MASTER_OUT, IDS, STATUS };

static void need_f32_or_own(scull_graph *g, const sc_call *call, sc_node **tensors, int which) {
    scull_dtype own = tensors[PARAMETER]->type.dtype, given = tensors[which]->type.dtype;
    sc_call_need(g, call, given == own || given == SCULL_F32, SCULL_ERR_TYPE, tensors[which],
                 "f32 or of the parameter's type, %s", scull_dtype_name(own));
}

/* Where each element of the table's rows at `ids` lies in its span; -1 for an id of -1. */
static sc_node *places_of(scull_graph *g, const sc_node *table, sc_node *ids, sc_node **span) {
    scull_operand column = table->type;
    for (int32_t i = 0; i < column.rank; i++) column.shape[i] = i ? 1 : ids->type.shape[0];
    ids = sc_reshape_as(g, ids, &column);
    int64_t first;
    *span = sc_span_of(g, table, &first);
    sc_node *places = sc_integer(g, first), *none = sc_integer(g, -1);
    for (int32_t i = 0; i < column.rank; i++) {
        sc_node *index = i ? sc_index_along(g, &table->type, i) : ids;
        places = scull_add(g, places, scull_mul(g, index, sc_integer(g, table->type.strides[i])));
    }
    return scull_where(g, scull_equal(g, ids, none), none, places);
}

/* Row kernels want dense tables, and a copy would cost the table's height. So a strided one is
 * changed element by element. */
static void descend_strided_rows(scull_graph *g, sc_weights weights, sc_rows rows,
                                 sc_node *learning_rate, sc_node *skip) {
    sc_node *tables[] = {weights.master ? weights.master : weights.parameter, weights.parameter},
            *next = NULL, *span;
    rows = sc_merge_rows(g, (sc_rows){sc_ids_unless(g, skip, rows.ids), rows.values});
    for (int i = 0; i < (weights.master ? 2 : 1); i++) {
        sc_node *places = places_of(g, tables[i], rows.ids, &span);
        if (!next)
            next = sc_sgd(g, sc_gather(g, span, places, 0), rows.values, learning_rate, skip);
        sc_assign(g, span, sc_scatter(g, span, places, scull_cast(g, next, span->type.dtype), 0));
    }
}

static void descend(scull_graph *g, const sc_call *call, sc_node **tensors, sc_gradient gradient,
                    sc_node *skip) {
    sc_weights from = {tensors[PARAMETER], tensors[MASTER]}, to = from;
    if (tensors[PARAMETER_OUT]) to.parameter = tensors[PARAMETER_OUT];
    if (tensors[MASTER_OUT]) to.master = tensors[MASTER_OUT];
    sc_call_need_like(g, call, to.parameter, &from.parameter->type);
    if (from.master) {
        scull_operand wanted = from.parameter->type;
        wanted.dtype = from.master->type.dtype == SCULL_F64 ? SCULL_F64 : sc_wide(wanted.dtype);
        sc_call_need_like(g, call, from.master, &wanted);
        sc_call_need_like(g, call, to.master, &wanted);
    }
    sc_node *learning_rate = sc_call_scalar(g, call, tensors[LR]);
    if (sc_failed(g)) return;
    bool is_dense =
        sc_is_dense(&from.parameter->type) && (!from.master || sc_is_dense(&from.master->type));
    if (gradient.rows.ids && !is_dense)
        descend_strided_rows(g, from, gradient.rows, learning_rate, skip);
    else
        sc_descend(g, to, from, gradient, learning_rate, skip);
}

static void check_types(scull_graph *g, const sc_call *call, sc_node **tensors) {
    sc_call_need(g, call, sc_is_float(tensors[PARAMETER]->type.dtype), SCULL_ERR_TYPE,
                 tensors[PARAMETER], "of a float type");
    need_f32_or_own(g, call, tensors, GRADIENT);
    need_f32_or_own(g, call, tensors, LR);
}

static void build_dense(scull_graph *g, const sc_call *call, sc_node **tensors) {
    const scull_operand *type = &tensors[PARAMETER]->type;
    check_types(g, call, tensors);
    sc_call_need(g, call, sc_elements(&tensors[GRADIENT]->type) == sc_elements(type),
                 SCULL_ERR_SHAPE, tensors[GRADIENT], "of as many elements as the parameter, %s",
                 sc_text_of(type).chars);
    sc_gradient gradient = {.dense = sc_reshape_as(g, tensors[GRADIENT], type)};
    descend(g, call, tensors, gradient, sc_call_flag(g, call, tensors[SKIP]));
}

/* Notes a bad id, and gives whether the update is blocked. */
static sc_node *check_ids(scull_graph *g, const sc_call *call, sc_node *ids, sc_node *status) {
    sc_fault_values fault =
        sc_range_fault(g, (sc_range_check){.ids = ids, .limit = call->attrs.ints[0]});
    sc_node *is_bad = scull_cast(g, fault.kind, SCULL_BOOL);
    if (!status) {
        sc_set_control(g, SC_FAULT, is_bad);
        sc_set_control(g, SC_FAULT_VALUE, fault.value);
        return is_bad;
    }
    sc_call_need_like(g, call, status,
                      &(scull_operand){.dtype = SCULL_I64, .rank = 1, .shape = {2}});
    sc_node *was_set =
        scull_cast(g, scull_reshape(g, scull_slice(g, status, 0, 0, 1, 1), 0, NULL), SCULL_BOOL);
    sc_node *report = scull_where(g, scull_not(g, scull_iota(g, 2)), sc_integer(g, 1), fault.value);
    sc_assign(g, status, scull_where(g, scull_less(g, was_set, is_bad), report, status));
    return scull_maximum(g, was_set, is_bad);
}

static void build_sparse(scull_graph *g, const sc_call *call, sc_node **tensors) {
    sc_node *table = tensors[PARAMETER], *ids = tensors[IDS];
    scull_operand rows = table->type;
    check_types(g, call, tensors);
    sc_call_need(g, call, rows.rank && rows.shape[0] == call->attrs.ints[0], SCULL_ERR_SHAPE, table,
                 "of the gradient's height, %" PRId64 " rows", call->attrs.ints[0]);
    sc_call_need(g, call, sc_is_integer(ids->type.dtype), SCULL_ERR_TYPE, ids, "of integers");
    sc_call_need(g, call, ids->type.rank == 1, SCULL_ERR_SHAPE, ids, "of rank 1");
    rows.dtype = tensors[GRADIENT]->type.dtype;
    rows.shape[0] = ids->type.shape[0];
    sc_call_need_like(g, call, tensors[GRADIENT], &rows);
    ids = scull_cast(g, ids, SCULL_I64);
    sc_node *is_blocked = check_ids(g, call, ids, tensors[STATUS]);
    sc_node *skip = scull_maximum(g, is_blocked, sc_call_flag(g, call, tensors[SKIP]));
    descend(g, call, tensors, (sc_gradient){.rows = {ids, tensors[GRADIENT]}}, skip);
}

static void run(sc_call *call, const scull_sgd_call *c) {
    if (c->master_out && !c->master)
        sc_call_refuse(call, SCULL_ERR_USAGE, "it got master_out, but no master");
    sc_call_add(call, "the parameter", -1, c->parameter, c->parameter_out ? SC_READ : SC_WRITTEN);
    sc_call_add(call, "the master", -1, c->master,
                (c->master_out ? SC_READ : SC_WRITTEN) | SC_OPTIONAL);
    sc_call_add(call, "the gradient", -1, c->gradient, SC_READ);
    sc_call_add(call, "the learning rate", -1, c->rate, SC_READ);
    sc_call_add(call, "skip", -1, c->skip, SC_OPTIONAL);
    sc_call_add(call, "parameter_out", -1, c->parameter_out, SC_WRITTEN | SC_OPTIONAL);
    sc_call_add(call, "master_out", -1, c->master_out, SC_WRITTEN | SC_OPTIONAL);
    sc_call_add(call, "the list of ids", -1, c->ids,
                call->build == build_sparse ? SC_READ : SC_OPTIONAL);
    sc_call_add(call, "the status", -1, c->status, SC_WRITTEN | SC_OPTIONAL);
    sc_call_run(call);
}

scull_status scull_tensor_sgd(scull_context *context, const scull_sgd_call *call) {
    sc_call ours = sc_call_begin(context, "sgd", build_dense);
    scull_sgd_call c;
    if (!sc_call_read(&ours, "scull_sgd_call", &c, sizeof c, call)) return ours.status;
    if (c.ids || c.status)
        sc_call_refuse(&ours, SCULL_ERR_USAGE, "ids and a status are for scull_tensor_sparse_sgd");
    run(&ours, &c);
    return ours.status;
}

scull_status scull_tensor_sparse_sgd(scull_context *context, const scull_sgd_call *call) {
    sc_call ours = sc_call_begin(context, "sparse_sgd", build_sparse);
    scull_sgd_call c;
    if (!sc_call_read(&ours, "scull_sgd_call", &c, sizeof c, call)) return ours.status;
    if (c.parameter_out || c.master_out)
        sc_call_refuse(&ours, SCULL_ERR_USAGE,
                       "it works in place only; leave parameter_out and master_out NULL");
    ours.attrs.ints[0] = c.height;
    run(&ours, &c);
    int64_t fault[2] = {0}; /* whether, and the id */
    if (!c.status) sc_call_read_controls(&ours, SC_FAULT, SC_COUNT(fault), fault);
    if (fault[0])
        sc_call_refuse(&ours, SCULL_ERR_DATA,
                       "the id %" PRId64 " is outside the table; ids must be from 0 to %" PRId64,
                       fault[1], c.height - 1);
    return ours.status;
}
