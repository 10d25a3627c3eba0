/* anchors.c: the anchors of which a thread can find any element alone: gather, concat, unfold and
 * fold. So each is one more instruction of a program. */
#include "devices/generate/walk.h"

static bool is(const scull_kernel *kernel, const char *op) { return !strcmp(kernel->op, op); }

void sc_set_anchor_forms(const scull_kernel *kernel, sc_walk_axis *axes) {
    if (!kernel->input_count) return;
    const scull_operand *in = kernel->operands;
    const int64_t *ints = kernel->ints;
    if (is(kernel, "gather")) {
        for (int32_t i = 0; i < in[0].rank; i++)
            if (i != ints[0])
                axes[i < ints[0] ? i : i - 1 + in[1].rank].strides[0] = in[0].strides[i];
        for (int32_t i = 0; i < in[1].rank; i++) axes[ints[0] + i].strides[1] = in[1].strides[i];
    } else if (is(kernel, "concat")) {
        for (int32_t part = 0; part < kernel->input_count; part++)
            for (int32_t i = 0; i < in[part].rank; i++)
                if (i != ints[0]) axes[i].strides[part] = in[part].strides[i];
        axes[ints[0]].strides[SC_ROW_FORM] = 1;
    } else {
        for (int i = 0; i < 2; i++) {
            bool folds = is(kernel, "fold");
            axes[i].strides[0] = in[0].strides[i];
            axes[2 + i].strides[SC_ROW_FORM + i] = folds ? 1 : ints[SCULL_WINDOW_DILATION + i];
            if (!folds) axes[4 + i].strides[SC_ROW_FORM + i] = ints[SCULL_WINDOW_STRIDE + i];
        }
    }
}

static void write_gather(sc_source *s, const scull_kernel *kernel, const char *result,
                         const sc_phrase *forms) {
    const scull_operand *x = kernel->operands;
    sc_phrase element = sc_say("p0[%s + (index)id * %s]", forms[0].chars,
                               sc_number_in(s, x->strides[kernel->ints[0]]).chars);
    sc_line(s, "const i64 id = p1[%s];", forms[1].chars);
    sc_line(s, "if ((u64)id < (u64)%s) %s = %s;", sc_number_in(s, x->shape[kernel->ints[0]]).chars,
            result, sc_loaded(x->dtype, element.chars).chars);
}

static void write_concat(sc_source *s, const scull_kernel *kernel, const char *result,
                         const sc_phrase *forms) {
    sc_line(s, "index along = %s, dim = 0;", forms[SC_ROW_FORM].chars);
    for (int32_t i = 0; i < kernel->input_count; i++) {
        const scull_operand *part = &kernel->operands[i];
        sc_phrase element = sc_say("p%d[%s + along * %s]", i, forms[i].chars,
                                   sc_number_in(s, part->strides[kernel->ints[0]]).chars);
        sc_line(s, "along -= dim, dim = %s;", sc_number_in(s, part->shape[kernel->ints[0]]).chars);
        sc_line(s, "if ((uindex)along < (uindex)dim) %s = %s;", result,
                sc_loaded(part->dtype, element.chars).chars);
    }
}

static void write_unfold(sc_source *s, const scull_kernel *kernel, const char *result,
                         const sc_phrase *forms) {
    const scull_operand *x = kernel->operands;
    sc_line(s, "index from = %s;", forms[0].chars);
    sc_line(s, "bool inside = true;");
    for (int i = 0; i < 2; i++) {
        sc_line(s, "const uindex pixel%d = %s - %s;", i, forms[SC_ROW_FORM + i].chars,
                sc_number_in(s, kernel->ints[SCULL_WINDOW_PAD_BEFORE + i]).chars);
        sc_line(s, "inside = inside && pixel%d < (uindex)%s;", i,
                sc_number_in(s, x->shape[2 + i]).chars);
        sc_line(s, "from += inside ? (index)pixel%d * %s : 0;", i,
                sc_number_in(s, x->strides[2 + i]).chars);
    }
    sc_line(s, "%s = inside ? %s : %s;", result, sc_loaded(x->dtype, "p0[from]").chars,
            sc_literal(x->dtype, kernel->real, 0).chars);
}

/* Each pixel collects from the taps that read it. */
static void write_fold(sc_source *s, const scull_kernel *kernel, const char *result,
                       const sc_phrase *forms) {
    const scull_operand *patches = kernel->operands;
    sc_line(s, "const index from0 = %s;", forms[0].chars);
    for (int i = 0; i < 2; i++) {
        const int64_t *ints = kernel->ints + i;
        sc_phrase stride = sc_number_in(s, ints[SCULL_WINDOW_STRIDE]);
        sc_phrase padding = sc_number_in(s, ints[SCULL_WINDOW_PAD_BEFORE]);
        sc_phrase tap_stride = sc_number_in(s, patches->strides[2 + i]);
        sc_line(s, "for (index tap = 0; tap < %s; tap++) {",
                sc_number_in(s, patches->shape[2 + i]).chars);
        sc_line(s, "const index reach = %s + %s - tap * %s;", forms[SC_ROW_FORM + i].chars,
                padding.chars, sc_number_in(s, ints[SCULL_WINDOW_DILATION]).chars);
        sc_line(s, "const index output = reach / %s;", stride.chars);
        sc_line(s, "if (reach < 0 || reach != output * %s || output >= %s) continue;", stride.chars,
                sc_number_in(s, patches->shape[4 + i]).chars);
        sc_line(s, "const index from%d = from%d + tap * %s + output * %s;", i + 1, i,
                tap_stride.chars, sc_number_in(s, patches->strides[4 + i]).chars);
    }
    sc_line(s, "%s += %s;", result, sc_loaded(patches->dtype, "p0[from2]").chars);
    sc_line(s, "}");
    sc_line(s, "}");
}

void sc_write_anchor(sc_source *s, const scull_kernel *kernel, const char *result,
                     const sc_phrase *forms) {
    (is(kernel, "gather")   ? write_gather
     : is(kernel, "concat") ? write_concat
     : is(kernel, "unfold") ? write_unfold
                            : write_fold)(s, kernel, result, forms);
}
