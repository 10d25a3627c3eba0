/* adapters.c: which weights get low-rank adapters, and their parameters. passes/adapt.c adds their
 * products to each plan. */
#include "base/float_mode.h"
#include "base/os.h"
#include "graph/ops/ops.h"

#include <inttypes.h>
#include <math.h>

#define WEIGHT ".weight"

static bool is_matrix_view(const sc_node *n) {
    return n->type.rank == 2 &&
           (n->op == &sc_op_permute || n->op == &sc_op_cast || n->op == &sc_op_dequantize);
}

int64_t sc_matrix_behind(const sc_node *x, bool *is_flipped) {
    for (*is_flipped = false; is_matrix_view(x); x = x->in[0])
        *is_flipped ^= x->op == &sc_op_permute && x->attrs.ints[0];
    return x->op->kind == SC_VARIABLE && x->type.rank == 2 ? sc_slot_of(x) - SC_CONTROL_SLOTS : -1;
}

int64_t sc_kernel_behind(const sc_node *n) {
    if (n->op != &sc_op_conv) return -1;
    for (n = n->in[1]; n->op == &sc_op_cast;) n = n->in[0];
    return n->op->kind == SC_VARIABLE ? sc_slot_of(n) - SC_CONTROL_SLOTS : -1;
}

/* Adds what the graph's own nodes do with each matrix to what its imports do. */
static void note_uses(scull_graph *g) {
    for (int64_t id = 0; id < g->nodes.count; id++) {
        const sc_node *n = g->nodes.items[id];
        if (sc_kernel_behind(n) >= 0 && n->attrs.ints[SCULL_WINDOW_GROUPS] > 1)
            g->declarations.items[sc_kernel_behind(n)].matrix_uses |= SC_OTHER_USE;
        for (int32_t i = 0; i < n->input_count && !is_matrix_view(n); i++) {
            bool is_flipped;
            int64_t index = sc_matrix_behind(n->in[i], &is_flipped);
            if (index >= 0)
                g->declarations.items[index].matrix_uses |=
                    n->op == &sc_op_matmul ? sc_product_use(i, is_flipped) : SC_OTHER_USE;
        }
    }
}

static bool is_adaptable(const sc_declaration *d) {
    return d->kind == SC_PARAMETER && (d->matrix_uses == SC_IN_OUT || d->matrix_uses == SC_OUT_IN ||
                                       d->matrix_uses == SC_KERNEL);
}

/* "layers.0.q_proj" for the weight "layers.0.q_proj.weight", with an ending of its own. */
static const char *module_name(scull_graph *g, const sc_declaration *d, const char *ending) {
    const char *name = d->alias ? d->alias : d->variable->name;
    size_t length = strlen(name), cut = strlen(WEIGHT);
    if (length > cut && !strcmp(name + length - cut, WEIGHT)) length -= cut;
    const char *made = sc_region_format(&g->region, "%.*s%s", (int)length, name, ending);
    return sc_adopt(g, made ? SCULL_OK : SCULL_ERR_MEMORY) ? made : "";
}

static bool is_chosen(scull_graph *g, const sc_declaration *d, const char *pattern) {
    if (sc_glob_matches(pattern, d->variable->name)) return true;
    if (d->alias && sc_glob_matches(pattern, d->alias)) return true;
    for (const char *tail = module_name(g, d, ""); tail; tail = strchr(tail, '.'))
        if (sc_glob_matches(pattern, tail += *tail == '.')) return true;
    return false;
}

static void add_adapter(scull_graph *g, int64_t index, const scull_adapter_options *o) {
    sc_declaration d = g->declarations.items[index];
    const scull_operand *type = &d.variable->type;
    bool is_in_out = d.matrix_uses == SC_IN_OUT;
    /* As in PEFT, a kernel's A has its height and width, and its B is 1x1. */
    int64_t down[] = {o->rank, type->shape[!is_in_out], type->shape[2], type->shape[3]};
    int64_t up[] = {type->shape[is_in_out], o->rank, 1, 1};
    int64_t in = down[1] * sc_dim_product(type, 2, type->rank);
    scull_dtype dtype = sc_wide(type->dtype);
    double bound = in ? 1 / sqrt((double)in) : 0;
    const char *name = module_name(g, &d, SC_ADAPTER_DOWN);
    scull_parameter(g, name, scull_uniform(g, name, dtype, type->rank, down, -bound, bound));
    scull_parameter(g, module_name(g, &d, SC_ADAPTER_UP), scull_full(g, dtype, type->rank, up, 0));
    if (sc_failed(g)) return;
    d.has_gradient = false;
    d.adapter = g->declarations.count - 2;
    d.adapter_scale = o->alpha / (double)o->rank;
    g->declarations.items[index] = d;
}

void scull_add_adapters(scull_graph *g, const char *pattern, const scull_adapter_options *options) {
    SC_USE_OUR_FLOAT_MODE();
    scull_adapter_options o;
    if (sc_failed(g) ||
        !sc_adopt(g, sc_read_sized(g->host, "scull_adapter_options", &o, sizeof o, options)))
        return;
    if (o.rank < 0 || !(o.alpha >= 0) || isinf(o.alpha))
        sc_refuse(g, SCULL_ERR_USAGE,
                  "add_adapters: the rank is %" PRId64 " and alpha %g, but both must be positive",
                  o.rank, o.alpha);
    if (!o.rank) o.rank = 8;
    if (o.alpha == 0) o.alpha = (double)o.rank;
    note_uses(g);
    const char *example = NULL;
    bool has_matched = false;
    for (int64_t i = 0, count = g->declarations.count; i < count && !sc_failed(g); i++) {
        const sc_declaration *d = &g->declarations.items[i];
        if (!is_adaptable(d)) continue;
        if (!example) example = module_name(g, d, "");
        if (pattern ? !is_chosen(g, d, pattern) : is_chosen(g, d, "lm_head")) continue;
        has_matched = true;
        if (!d->adapter) add_adapter(g, i, &o);
    }
    if (!has_matched && example)
        sc_refuse(g, SCULL_ERR_USAGE,
                  "the pattern '%s' matches no weight that matmuls alone use, such as that of '%s'",
                  pattern ? pattern : "", example);
    else if (!has_matched)
        sc_refuse(g, SCULL_ERR_USAGE, "there is no weight that matmuls alone use, to adapt");
}
