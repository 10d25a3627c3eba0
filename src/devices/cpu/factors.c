#include "devices/cpu/factors.h"

static void copy_widened(const sc_factors *f, void *to, const void *from, const sc_patch *p) {
    const sc_moves *moves = f->isa->moves;
    (f->dtype == SCULL_BF16 ? moves->load_flushed : moves->loads[sc_stored_as(f->dtype)])(to, from,
                                                                                          p);
}

void sc_copy_by_rows(const sc_factors *f, void *to, const void *from, const sc_patch *patch) {
    if (f->in_pairs)
        f->isa->pairs->across(to, from, SCULL_BF16, patch);
    else
        copy_widened(f, to, from, patch);
}

void sc_copy_by_steps(const sc_factors *f, void *to, const void *from, const sc_patch *patch) {
    if (f->in_pairs)
        f->isa->pairs->down(to, SC_PANEL, from, SCULL_BF16, patch, NULL);
    else
        copy_widened(f, to, from, patch);
}

static sc_patch patch_of_panels(int64_t count, int64_t depth, int64_t pitch) {
    return (sc_patch){count, depth * SC_PANEL, 0, 0, pitch};
}

void sc_pack_panels(const sc_factors *f, void *panels, const void *from, scull_dtype dtype,
                    const sc_patch *patch) {
    sc_patch p = *patch;
    if (!f->in_pairs) {
        f->isa->moves->pack(panels, from, dtype, &p);
        p = patch_of_panels(sc_ceil_div(p.columns, SC_PANEL), p.rows, p.pitch);
        if (f->dtype == SCULL_BF16)
            (dtype == SCULL_F32 ? f->isa->moves->narrow : f->isa->moves->flush)(panels, &p);
    } else if (p.column_stride == 1) {
        p.pitch = SC_PANEL;
        f->isa->pairs->down(panels, patch->pitch, from, dtype, &p, NULL);
    } else {
        f->isa->pairs->transposed(panels, from, dtype, &p);
    }
}

void sc_narrow_panels(const sc_factors *f, float *panels, int64_t count, int64_t depth,
                      int64_t pitch) {
    sc_patch all = patch_of_panels(count, depth, pitch);
    if (f->dtype == SCULL_BF16 && !f->in_pairs) f->isa->moves->narrow(panels, &all);
    for (int64_t i = 0; f->in_pairs && i < count; i++, panels += pitch)
        f->isa->pairs->down((uint32_t *)panels, 0, panels, SCULL_F32,
                            &(sc_patch){depth, SC_PANEL, SC_PANEL, 1, SC_PANEL}, NULL);
}
