/* max_pool.c: max pooling and its gradient as generated kernels, with neighbouring threads on
 * neighbouring channels. The decomposition would hold every window, and lose that order.
 * The gradient notes each window's winner, and then each pixel collects from those that it won. */
#include "devices/generate/source.h"

#include <math.h>

enum { X, DY };
static const int32_t channels_last[] = {0, 2, 3, 1};

/* Starts a stage with a thread for each element (i0, i1, i2, i3) of `space`. Gives the groups. */
static int64_t begin(sc_source *s, sc_stages *stages, const scull_kernel *kernel,
                     const scull_operand *space) {
    sc_source_begin(s, stages);
    s->is_general = sc_elements(space) <= stages->target->small_space;
    for (int32_t i = 0; i < kernel->operand_count; i++)
        s->has_long_index = s->has_long_index || sc_is_long(&kernel->operands[i]);
    sc_line(s, "uindex rest = (uindex)GROUP * %d + THREAD;", s->stage.group_size);
    sc_line(s, "if (rest >= (uindex)%s) return;", sc_number_in(s, sc_elements(space)).chars);
    for (int i = 3; i >= 0; i--) {
        sc_phrase extent = sc_number_in(s, space->shape[channels_last[i]]);
        sc_line(s, "const index i%d = rest %% (uindex)%s;", channels_last[i], extent.chars);
        sc_line(s, "rest /= (uindex)%s;", extent.chars);
    }
    return sc_ceil_div(sc_elements(space), s->stage.group_size);
}

/* Declares the pointer, and gives its element (i0, i1, <pixel>2, <pixel>3). */
static sc_phrase element_of(sc_source *s, const char *name, sc_placed t, const char *pixel) {
    sc_phrase strides[4];
    sc_pointer(s, name, t.type.dtype, t.spot);
    for (int i = 0; i < 4; i++) strides[i] = sc_number_in(s, t.type.strides[i]);
    return sc_say("%s[i0 * %s + i1 * %s + %s2 * %s + %s3 * %s]", name, strides[0].chars,
                  strides[1].chars, pixel, strides[2].chars, pixel, strides[3].chars);
}

/* The window's numbers along axis 2 or 3. */
typedef struct side {
    sc_phrase taps, stride, dilation, padding;
} side;

static side begin_taps(sc_source *s, const scull_kernel *kernel, int axis) {
    const int64_t *ints = kernel->ints + axis - 2;
    side w;
    w.taps = sc_number_in(s, ints[SCULL_WINDOW_KERNEL]);
    w.stride = sc_number_in(s, ints[SCULL_WINDOW_STRIDE]);
    w.dilation = sc_number_in(s, ints[SCULL_WINDOW_DILATION]);
    w.padding = sc_number_in(s, ints[SCULL_WINDOW_PAD_BEFORE]);
    sc_line(s, "for (index tap%d = 0; tap%d < %s; tap%d++) {", axis, axis, w.taps.chars, axis);
    return w;
}

/* Stores each window's maximum, or if `to` holds integers, its first tap with that value. */
static void write_maxima(sc_stages *stages, const scull_kernel *kernel, sc_placed to) {
    const scull_operand *x = &kernel->operands[X];
    const char *held = sc_c_type(sc_held(x->dtype));
    sc_source s;
    side w;
    int64_t groups = begin(&s, stages, kernel, &to.type);
    sc_line(&s, "%s best = %s;", held, sc_literal(x->dtype, -INFINITY, 0).chars);
    sc_line(&s, "index winner = 0;");
    for (int i = 2; i < 4; i++) {
        w = begin_taps(&s, kernel, i);
        sc_line(&s, "const index pixel%d = i%d * %s + tap%d * %s - %s;", i, i, w.stride.chars, i,
                w.dilation.chars, w.padding.chars);
        sc_line(&s, "if ((uindex)pixel%d >= (uindex)%s) continue;", i,
                sc_number_in(&s, x->shape[i]).chars);
    }
    sc_phrase value = element_of(&s, "x", sc_operand_of(kernel, X), "pixel");
    sc_line(&s, "const %s value = %s;", held, sc_loaded(x->dtype, value.chars).chars);
    sc_line(&s, "if (best == best && !(value <= best)) best = value, winner = tap2 * %s + tap3;",
            w.taps.chars);
    sc_line(&s, "}");
    sc_line(&s, "}");
    sc_line(&s, "%s = %s;", element_of(&s, "to", to, "i").chars,
            sc_is_float(to.type.dtype) ? sc_stored(x->dtype, x->dtype, "best").chars : "winner");
    sc_source_end(&s, groups);
}

static void write_gradient(sc_stages *stages, const scull_kernel *kernel) {
    const int64_t *taps = kernel->ints + SCULL_WINDOW_KERNEL;
    sc_placed dy = sc_operand_of(kernel, DY), dx = sc_operand_of(kernel, DY + 1), winners = dy;
    scull_dtype dtype = dy.type.dtype;
    winners.type.dtype = taps[0] * taps[1] <= UINT8_MAX ? SCULL_U8 : SCULL_I64;
    winners = sc_new_placed(stages, winners.type, channels_last);
    write_maxima(stages, kernel, winners);

    sc_source s;
    side w;
    int64_t groups = begin(&s, stages, kernel, &dx.type);
    sc_line(&s, "%s sum = 0;", sc_c_type(sc_held(dtype)));
    for (int i = 2; i < 4; i++) {
        w = begin_taps(&s, kernel, i);
        sc_line(&s, "const index reach = i%d + %s - tap%d * %s, output%d = reach / %s;", i,
                w.padding.chars, i, w.dilation.chars, i, w.stride.chars);
        sc_line(&s, "if (reach < 0 || reach != output%d * %s || output%d >= %s) continue;", i,
                w.stride.chars, i, sc_number_in(&s, dy.type.shape[i]).chars);
    }
    sc_phrase term = sc_loaded(dtype, element_of(&s, "dy", dy, "output").chars);
    sc_line(&s, "if (%s == tap2 * %s + tap3) sum += %s;",
            element_of(&s, "winners", winners, "output").chars, w.taps.chars, term.chars);
    sc_line(&s, "}");
    sc_line(&s, "}");
    sc_line(&s, "%s = %s;", element_of(&s, "dx", dx, "i").chars,
            sc_stored(dtype, dtype, "sum").chars);
    sc_source_end(&s, groups);
}

void sc_generate_max_pool(sc_stages *stages, const scull_kernel *kernel) {
    if (kernel->input_count > DY)
        write_gradient(stages, kernel);
    else
        write_maxima(stages, kernel, sc_operand_of(kernel, X + 1));
}
