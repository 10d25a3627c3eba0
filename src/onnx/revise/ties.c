/* ties.c: an export may store one weight several times: once for each call of its layer, or
 * transposed. Layers that were cloned are equal too, so the evidence of the file comes first. */
#include "base/dtype.h"
#include "base/random.h"
#include "formats/quote.h"
#include "onnx/revise/revise.h"

enum { LEAST_TIED = 1024 }; /* elements, where the values are all the evidence */

typedef enum verdict { APART, TIED, UNKNOWN } verdict;

/* ---- By their values ---- */

static bool are_equal(const sc_onnx_value *a, const sc_onnx_value *b) {
    return a->type.dtype == b->type.dtype && sc_same_shape(&a->type, &b->type) &&
           (a->data == b->data || !memcmp(a->data, b->data, (size_t)sc_bytes(&a->type)));
}

static bool are_transposes(const sc_onnx_value *a, const sc_onnx_value *b) {
    int64_t rows = a->type.shape[0], columns = a->type.shape[1];
    if (a->type.rank != 2 || b->type.rank != 2 || b->type.shape[0] != columns ||
        b->type.shape[1] != rows)
        return false;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            if (sc_onnx_at(a, i * columns + j) != sc_onnx_at(b, j * rows + i)) return false;
    return true;
}

/* The same for tensors that are equal or transposes: it is of the start of the diagonal. */
static uint64_t fingerprint(const sc_onnx_value *x) {
    enum { SAMPLES = 8 };
    bool is_matrix = x->type.rank == 2;
    int64_t count = is_matrix ? sc_min(x->type.shape[0], x->type.shape[1]) : sc_elements(&x->type);
    uint64_t hash = (uint64_t)sc_elements(&x->type);
    for (int64_t i = 0; i < sc_min(count, SAMPLES); i++) /* adding 0 makes the zeros one */
        hash = sc_hash_mix(
            hash, sc_f64_bits(sc_onnx_at(x, is_matrix ? i * (x->type.shape[1] + 1) : i) + 0.0));
    return hash;
}

static bool is_table(const sc_onnx_value *value) { return value->place == SC_ONNX_GATHERED; }

static bool is_large_matrix(const sc_onnx_value *value) {
    return value->type.rank == 2 && sc_elements(&value->type) >= LEAST_TIED;
}

/* ---- By the older exporter's names ---- */

/* Its second call of the module "fc" is "fc_1". */
static bool is_later_call(const char *first, const char *later) {
    size_t length = strlen(first);
    return !strncmp(first, later, length) && later[length] == '_' && later[length + 1] &&
           !later[length + 1 + strspn(later + length + 1, "0123456789")];
}

/* Such as "layers.0.fc" and "layers.1.fc": a stack that is made by copying one block. */
static bool are_in_stack(const char *a, const char *b) {
    while (*a && *a == *b) a++, b++;
    a += strspn(a, "0123456789"), b += strspn(b, "0123456789");
    return *a == '.' && !strcmp(a, b);
}

static void list_addends(sc_revision *r) {
    r->addends = sc_onnx_kept(r, r->onnx->values.count, sizeof(sc_onnx_value *));
    for (int64_t n = r->onnx->nodes.count - 1; n >= 0 && r->addends; n--) {
        const sc_onnx_node *add = r->onnx->nodes.items[n];
        for (int side = 0; side < 2 && sc_onnx_is(add, "Add") && add->input_count == 2; side++) {
            const sc_onnx_node *layer = add->in[side] ? add->in[side]->producer : NULL;
            if (layer && layer->out[0]) r->addends[layer->out[0]->id] = add->in[!side];
        }
    }
}

/* That of the weight's layer, if it has kept its name; else NULL. */
static const sc_onnx_value *bias_of(const sc_revision *r, const sc_onnx_value *weight) {
    const sc_onnx_node *layer = weight->layer;
    const sc_onnx_value *bias = sc_onnx_input_of(layer, 2);
    if (!bias && layer->output_count && layer->out[0]) bias = r->addends[layer->out[0]->id];
    return sc_onnx_is_tensor(bias) && !sc_onnx_is_nameless(r, bias) ? bias : NULL;
}

static bool has_cloned_tensor(sc_revision *r) {
    for (; r->first_clone < r->onnx->values.count; r->first_clone++) {
        const sc_onnx_value *x = r->onnx->values.items[r->first_clone];
        if (sc_onnx_is_tensor(x) && x->original && !sc_onnx_is_nameless(r, x) &&
            !sc_onnx_repeats(x, 1))
            return true;
    }
    return false;
}

/* Of two equal tensors that it has folded. A clone of a layer has an equal copy of its bias too. */
static verdict by_modules(sc_revision *r, const sc_onnx_value *a, const sc_onnx_value *b) {
    sc_entry one = sc_onnx_module_of(a->layer), other = sc_onnx_module_of(b->layer);
    const sc_onnx_value *bias = bias_of(r, a), *other_bias = bias_of(r, b);
    bool is_again = is_later_call(one.chars, other.chars) || is_later_call(other.chars, one.chars);
    if (sc_onnx_repeats(a, 1)) return is_again && bias == other_bias ? TIED : APART;
    if (bias && other_bias && bias != other_bias && are_equal(bias, other_bias)) {
        if (!sc_onnx_repeats(bias, 1)) return APART;
    } else if (bias || other_bias || is_again || !strcmp(one.chars, other.chars)) {
        return TIED;
    }
    return are_in_stack(one.chars, other.chars) || has_cloned_tensor(r) ? APART : UNKNOWN;
}

/* ---- A pair ---- */

static bool is_folded(const sc_revision *r, const sc_onnx_value *x) {
    return r->has_scopes ? !x->marked_kind && !x->original : sc_onnx_is_nameless(r, x);
}

static verdict by_evidence(sc_revision *r, const sc_onnx_value *a, const sc_onnx_value *b,
                           bool is_equal) {
    if (a->origin && b->origin) return a->origin == b->origin ? TIED : APART;
    if (is_folded(r, a) != is_folded(r, b)) /* a layer's weight is folded as its transpose */
        return !is_equal && !sc_onnx_repeats(a, 1) && !sc_onnx_is_mask(a) ? TIED : APART;
    if (!is_folded(r, a) || !is_equal || !a->layer || !b->layer) return APART;
    if (!r->has_scopes) return by_modules(r, a, b);
    sc_entry one = sc_onnx_module_of(a->layer), other = sc_onnx_module_of(b->layer);
    bool is_one = !strcmp(one.chars, other.chars) || sc_onnx_has_every_parameter(r);
    return is_one && !sc_onnx_repeats(a, 1) ? TIED : APART;
}

/* An untransposed copy is tied only to a table. */
static bool are_tied_by_values(const sc_onnx_value *a, const sc_onnx_value *b, bool is_equal) {
    return is_large_matrix(a) && !sc_onnx_repeats(a, 1) && !(a->origin && b->origin) &&
           (!is_equal || (is_table(a) && !is_table(b)));
}

static void tie_pair(sc_revision *r, sc_onnx_value *weight, sc_onnx_value *copy) {
    bool has_evidence = r->is_from_torch && !r->only_guesses;
    if (weight->type.dtype != copy->type.dtype || *copy->name == '#' ||
        !(has_evidence || is_large_matrix(weight)))
        return;
    bool is_equal = are_equal(weight, copy);
    if (!is_equal && !are_transposes(weight, copy)) return;
    if (has_evidence && is_folded(r, weight) != is_folded(r, copy) && are_transposes(weight, copy))
        is_equal = false; /* it is symmetric only as it starts */
    verdict found = has_evidence ? by_evidence(r, weight, copy, is_equal) : APART;
    if (found == UNKNOWN && !copy->is_overruled)
        copy->doubt = sc_onnx_format(
            r, "it equals '%s', and the export does not say whether they are one weight or two",
            sc_printable_of(weight->module_name ? weight->module_name : weight->name).chars);
    if (found != TIED && !are_tied_by_values(weight, copy, is_equal)) return;
    sc_onnx_compute(r, copy, is_equal ? "Identity" : "Transpose", weight, NULL);
    copy->original = weight;
    if (weight->has_tied_copy) return;
    weight->has_tied_copy = true;
    weight->reason =
        sc_onnx_format(r, "%s, tied to its %scopy '%s'", weight->reason,
                       is_equal ? "" : "transposed ", sc_printable_of(copy->name).chars);
}

static bool leads(const sc_revision *r, const sc_onnx_value *a, const sc_onnx_value *b) {
    if (is_table(a) != is_table(b)) return is_table(a);
    return r->is_from_torch && !r->only_guesses && !is_folded(r, a) && is_folded(r, b);
}

/* Most equal tensors are a norm's ones or zeros. Only their origin ties such, or the modules of
 * those that the older exporter has folded. */
static uint64_t key_of(const sc_revision *r, const sc_onnx_value *x) {
    if (!sc_onnx_repeats(x, 1) || (!r->has_scopes && is_folded(r, x))) return fingerprint(x);
    return sc_hash_mix(fingerprint(x), x->origin ? (uintptr_t)x->origin : (uint64_t)x->id);
}

/* Parameters are listed in order under their keys, and only those of a list are compared. */
void sc_onnx_tie(sc_revision *r) {
    sc_onnx_value **all = r->onnx->values.items;
    int64_t count = r->onnx->values.count;
    if (r->options.keep & SCULL_ONNX_KEEP_COPIES) return;
    int64_t *firsts = sc_onnx_kept(r, count, sizeof *firsts); /* these hold indexes plus one */
    int64_t *nexts = sc_onnx_kept(r, count, sizeof *nexts);
    list_addends(r);
    for (int64_t i = 0; i < count && !r->status; i++) {
        if (all[i]->kind != SC_ONNX_PARAMETER) continue;
        int64_t *link = &firsts[key_of(r, all[i]) % (uint64_t)count];
        for (; *link && all[i]->kind == SC_ONNX_PARAMETER && !r->status; link = &nexts[*link - 1]) {
            int64_t j = *link - 1;
            if (all[j]->kind != SC_ONNX_PARAMETER) continue;
            bool is_later_first = leads(r, all[i], all[j]);
            tie_pair(r, all[is_later_first ? i : j], all[is_later_first ? j : i]);
        }
        if (!*link) *link = i + 1;
    }
}
