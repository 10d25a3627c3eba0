/* max_pool.c: max pooling and its gradient as generated kernels, with neighbouring threads on
 * neighbouring elements. The decomposition would hold every window, and lose that order.
 * The gradient notes each window's winner, and then each pixel collects from those that it won. */
#include "devices/generate/source.h"

#include <math.h>

enum { X, DY };

typedef struct writer {
    sc_source source;
    const scull_kernel *kernel;
    int lanes; /* channels for each thread */
} writer;

static int lanes_for(const sc_stages *stages, const scull_kernel *kernel) {
    int lanes = SC_WIDEST_LOAD / (int)sc_dtype_bytes(kernel->space.dtype);
    for (int32_t i = 0; i < kernel->operand_count; i++)
        if (kernel->operands[i].strides[1] != 1) return 1;
    return kernel->space.shape[1] % lanes || stages->target->is_cpu ? 1 : lanes;
}

/* Gives the groups. */
static int64_t begin(writer *w, sc_stages *stages, const scull_kernel *kernel,
                     const scull_operand *space) {
    sc_source *s = &w->source;
    *w = (writer){.kernel = kernel, .lanes = lanes_for(stages, kernel)};
    sc_source_begin(s, stages);
    s->is_general = sc_elements(space) <= stages->target->small_space;
    for (int32_t i = 0; i < kernel->operand_count; i++)
        s->has_long_index = s->has_long_index || sc_is_long(&kernel->operands[i]);
    sc_write_pixel_task(s, space, w->lanes);
    return sc_ceil_div(sc_elements(space) / w->lanes, s->stage.group_size);
}

static void declare_pack(writer *w, const char *name, scull_dtype dtype) {
    int64_t bytes = w->lanes * sc_dtype_bytes(dtype);
    const char *whole = bytes == 16 ? "uint4" : bytes == 8 ? "uint2" : bytes == 4 ? "u32" : NULL;
    sc_line(&w->source, "typedef %s %s_chunk;", whole ? whole : sc_c_type(dtype), name);
    sc_line(&w->source, "union { %s_chunk chunk; %s lane[%d]; } %s;", name, sc_c_type(dtype),
            w->lanes, name);
}

/* Between the pack `name` and the elements of t from (i0, i1, row, column). */
static void move_pack(writer *w, const char *name, sc_placed t, const char *row, const char *column,
                      bool stores) {
    sc_source *s = &w->source;
    int bytes = w->lanes * (int)sc_dtype_bytes(t.type.dtype);
    bool is_regular =
        w->lanes > 1 && (t.type.strides[0] | t.type.strides[2] | t.type.strides[3]) % w->lanes == 0;
    int32_t spot = sc_pointer(s, sc_say("all_%s", name).chars, t.type.dtype, t.spot);
    sc_line(s, "GLOBAL %s *const %s_at = all_%s + %s;", sc_c_type(t.type.dtype), name, name,
            sc_offset_at(s, &t.type, "i0", "i1", row, column).chars);
    sc_line(s, "if (sizeof %s == sizeof %s.chunk && %s)", name, name,
            sc_is_aligned(s, spot, sc_say("%s_at", name).chars, bytes, is_regular).chars);
    sc_line(s,
            stores ? "    *(GLOBAL %s_chunk *)%s_at = %s.chunk;"
                   : "    %s.chunk = *(GLOBAL %s_chunk *)%s_at;",
            name, name, name);
    sc_line(s,
            stores ? "else EACH_LANE(%d) %s_at[lane] = %s.lane[lane];"
                   : "else EACH_LANE(%d) %s.lane[lane] = %s_at[lane];",
            w->lanes, name, name);
}

/* The window's numbers along axis 2 or 3. */
typedef struct side {
    sc_phrase taps, stride, dilation, padding;
} side;

static side begin_taps(writer *w, int axis) {
    sc_source *s = &w->source;
    const int64_t *ints = w->kernel->ints + axis - 2;
    side d;
    d.taps = sc_number_in(s, ints[SCULL_WINDOW_KERNEL]);
    d.stride = sc_number_in(s, ints[SCULL_WINDOW_STRIDE]);
    d.dilation = sc_number_in(s, ints[SCULL_WINDOW_DILATION]);
    d.padding = sc_number_in(s, ints[SCULL_WINDOW_PAD_BEFORE]);
    sc_line(s, "for (index tap%d = 0; tap%d < %s; tap%d++) {", axis, axis, d.taps.chars, axis);
    return d;
}

/* Stores each window's maximum, or if `to` holds integers, its first tap with that value. */
static void write_maxima(sc_stages *stages, const scull_kernel *kernel, sc_placed to) {
    const scull_operand *x = &kernel->operands[X];
    const char *held = sc_c_type(sc_held(x->dtype));
    writer w;
    sc_source *s = &w.source;
    side d;
    int64_t groups = begin(&w, stages, kernel, &to.type);
    sc_line(s, "%s best[%d];", held, w.lanes);
    sc_line(s, "index winner[%d] = {0};", w.lanes);
    sc_line(s, "EACH_LANE(%d) best[lane] = %s;", w.lanes, sc_literal(x->dtype, -INFINITY, 0).chars);
    for (int i = 2; i < 4; i++) {
        d = begin_taps(&w, i);
        sc_line(s, "const index pixel%d = i%d * %s + tap%d * %s - %s;", i, i, d.stride.chars, i,
                d.dilation.chars, d.padding.chars);
        sc_line(s, "if ((uindex)pixel%d >= (uindex)%s) continue;", i,
                sc_number_in(s, x->shape[i]).chars);
    }
    declare_pack(&w, "x", x->dtype);
    move_pack(&w, "x", sc_operand_of(kernel, X), "pixel2", "pixel3", false);
    sc_line(s, "EACH_LANE(%d) {", w.lanes);
    sc_line(s, "const %s value = %s;", held, sc_loaded(x->dtype, "x.lane[lane]").chars);
    sc_line(s, "if (best[lane] == best[lane] && !(value <= best[lane]))");
    sc_line(s, "    best[lane] = value, winner[lane] = tap2 * %s + tap3;", d.taps.chars);
    for (int i = 0; i < 3; i++) sc_line(s, "}");
    declare_pack(&w, "y", to.type.dtype);
    sc_line(s, "EACH_LANE(%d) y.lane[lane] = %s;", w.lanes,
            sc_is_float(to.type.dtype) ? sc_stored(x->dtype, x->dtype, "best[lane]").chars
                                       : "winner[lane]");
    move_pack(&w, "y", to, "i2", "i3", true);
    sc_source_end(s, groups);
}

void sc_generate_max_pool_gradient(sc_stages *stages, const scull_kernel *kernel) {
    const int64_t *taps = kernel->ints + SCULL_WINDOW_KERNEL;
    sc_placed dy = sc_operand_of(kernel, DY), dx = sc_operand_of(kernel, DY + 1), winners = dy;
    scull_dtype dtype = dy.type.dtype;
    winners.type.dtype = taps[0] * taps[1] <= UINT8_MAX ? SCULL_U8 : SCULL_I64;
    int32_t order[SCULL_MAX_RANK];
    sc_stride_order(&dx.type, order);
    winners = sc_new_placed(stages, winners.type, order);
    write_maxima(stages, kernel, winners);

    writer w;
    sc_source *s = &w.source;
    side d;
    int64_t groups = begin(&w, stages, kernel, &dx.type);
    sc_line(s, "%s sum[%d] = {0};", sc_c_type(sc_held(dtype)), w.lanes);
    for (int i = 2; i < 4; i++) {
        d = begin_taps(&w, i);
        sc_line(s, "const index reach = i%d + %s - tap%d * %s, output%d = reach / %s;", i,
                d.padding.chars, i, d.dilation.chars, i, d.stride.chars);
        sc_line(s, "if (reach < 0 || reach != output%d * %s || output%d >= %s) continue;", i,
                d.stride.chars, i, sc_number_in(s, dy.type.shape[i]).chars);
    }
    declare_pack(&w, "dy", dtype);
    declare_pack(&w, "winners", winners.type.dtype);
    move_pack(&w, "dy", dy, "output2", "output3", false);
    move_pack(&w, "winners", winners, "output2", "output3", false);
    sc_line(s, "EACH_LANE(%d) if (winners.lane[lane] == tap2 * %s + tap3) sum[lane] += %s;",
            w.lanes, d.taps.chars, sc_loaded(dtype, "dy.lane[lane]").chars);
    sc_line(s, "}");
    sc_line(s, "}");
    declare_pack(&w, "dx", dtype);
    sc_line(s, "EACH_LANE(%d) dx.lane[lane] = %s;", w.lanes,
            sc_stored(dtype, dtype, "sum[lane]").chars);
    move_pack(&w, "dx", dx, "i2", "i3", true);
    sc_source_end(s, groups);
}

void sc_generate_max_pool(sc_stages *stages, const scull_kernel *kernel) {
    write_maxima(stages, kernel, sc_operand_of(kernel, X + 1));
}
