/* check.c: runs the case table on a device, and finds the kernels to blame for what differs. */
#include "base/float_mode.h"
#include "base/list.h"
#include "base/os.h"
#include "check/cases.h"
#include "plan/plan.h"

#include <stdio.h>

enum { MOST_FINDINGS = 256 }; /* there are some twenty ops, and eight types */

static const scull_dtype dtypes[] = {SCULL_BOOL, SCULL_U8,   SCULL_I32, SCULL_I64,
                                     SCULL_F16,  SCULL_BF16, SCULL_F32, SCULL_F64};

typedef struct entry {
    scull_finding finding;
    bool has_run; /* on the device, in the run at hand */
} entry;

typedef struct checker {
    sc_audit audit; /* first: its callback gets this address */
    scull_check_options options;
    scull_context *device, *reference;
    entry entries[MOST_FINDINGS];
    int entry_count;
    int64_t case_count, failed_count;
} checker;

static entry *entry_for(checker *c, const char *op, scull_dtype dtype) {
    entry *e = c->entries;
    for (; e < c->entries + c->entry_count; e++)
        if (e->finding.dtype == dtype && !strcmp(e->finding.op, op)) return e;
    if (c->entry_count == MOST_FINDINGS) return e - 1;
    c->entry_count++;
    e->finding = (scull_finding){.size = sizeof e->finding, .op = op, .dtype = dtype};
    return e;
}

static void note(sc_audit *audit, const char *op, scull_dtype dtype, sc_way way) {
    if (audit->only_op) return;
    entry *e = entry_for((checker *)audit, op, dtype);
    if (way == SC_NATIVE) e->has_run = e->finding.is_native = true;
    if (way == SC_DECOMPOSED) e->finding.is_decomposed = true;
    if (way == SC_FALLS_BACK) e->finding.falls_back = true;
}

/* Direct calls must be planned anew, to be seen and steered. */
static void forget_plans(scull_context *context) {
    if (context->direct) context->free_direct(context);
}

/* One run on the device, beside the reference's. */
typedef struct attempt {
    const sc_variant *variant;
    uint32_t flags;
    const sc_snapshot *wanted;
} attempt;

static void compare(checker *c, const attempt *a, const char *only_op, sc_report *r) {
    c->audit.only_op = only_op;
    *c->device->message = 0; /* so that a silent failure does not get an earlier case's reason */
    forget_plans(c->device);
    sc_snapshot got = sc_run_variant(a->variant, c->device, a->flags, r);
    sc_snapshot_compare(&got, a->wanted, a->variant->flavor->tolerance, r);
    sc_snapshot_free(&got);
}

static bool fails_with_only(checker *c, const attempt *a, const char *op) {
    sc_report r = {.host = &c->device->host};
    compare(c, a, op, &r);
    return !sc_passed(&r);
}

/* Each op that ran on the device gets a run in which the CPU does all else. Where the fault needs
 * several of them, or there is no CPU to stand in, all are blamed. */
static void blame(checker *c, const attempt *a) {
    entry *end = c->entries + c->entry_count;
    bool can_isolate = c->device->fallback_state != NULL, is_found = false;
    if (can_isolate && fails_with_only(c, a, "")) {
        entry_for(c, "memory", a->variant->flavor->dtype)->finding.is_wrong = true;
        return;
    }
    for (entry *e = c->entries; can_isolate && e < end; e++) {
        entry *first = c->entries;
        while (first < e && !(first->has_run && !strcmp(first->finding.op, e->finding.op))) first++;
        if (!e->has_run || first < e || !fails_with_only(c, a, e->finding.op)) continue;
        is_found = true;
        for (entry *same = e; same < end; same++)
            if (same->has_run && !strcmp(same->finding.op, e->finding.op))
                same->finding.is_wrong = true;
    }
    for (entry *e = c->entries; !is_found && e < end; e++)
        if (e->has_run) e->finding.is_wrong = true;
}

/* A failure of the device's goes to the report. Only the reference's is returned. */
static scull_status check_variant(checker *c, const sc_variant *v, sc_report *r) {
    static const uint32_t flags[] = {0, SCULL_NO_OPTIMIZATION, SCULL_PRIMITIVES_ONLY};
    sc_snapshot wanted = sc_run_variant(v, c->reference, SCULL_NO_OPTIMIZATION, r);
    bool has_reference = sc_passed(r);
    int runs = c->options.is_quick || v->row->direct ? 1 : SC_COUNT(flags);
    for (int i = 0; sc_passed(r) && i < runs; i++) {
        attempt a = {v, flags[i], &wanted};
        for (int j = 0; j < c->entry_count; j++) c->entries[j].has_run = false;
        compare(c, &a, NULL, r);
        sc_report_variant(v, flags[i], r);
        if (!sc_passed(r)) blame(c, &a);
    }
    sc_snapshot_free(&wanted);
    if (has_reference && !r->lacks_memory) return SCULL_OK;
    return sc_fail(&c->device->host, SCULL_ERR_MEMORY, "the case '%s' in %s could not be run: %s",
                   v->row->name, v->flavor->name, r->text);
}

static bool is_chosen(const char *patterns, const sc_case *row, const char *name) {
    sc_entry pattern;
    if (!patterns) return true;
    while (sc_next_entry(&patterns, '|', &pattern))
        if (sc_glob_matches(pattern.chars, row->name) || sc_glob_matches(pattern.chars, name))
            return true;
    return false;
}

static scull_status check_row(checker *c, const sc_case *row) {
    for (int number = 0; number < SC_VARIANTS; number += 2) {
        sc_variant dense, viewed;
        sc_report r = {.host = &c->device->host};
        char name[128];
        if (!sc_variant_of(row, number, &dense)) continue;
        sc_variant_of(row, number + 1, &viewed);
        snprintf(name, sizeof name, "%s in %s", row->name, dense.flavor->name);
        if (!is_chosen(c->options.cases, row, name)) continue;
        SC_TRY(check_variant(c, &dense, &r));
        if (sc_passed(&r)) SC_TRY(check_variant(c, &viewed, &r));
        c->case_count++;
        c->failed_count += !sc_passed(&r);
        if (c->options.on_case)
            c->options.on_case(c->options.user, name, sc_passed(&r) ? NULL : r.text);
    }
    return SCULL_OK;
}

/* The op that follows `after` in the alphabet, or NULL. */
static const char *next_op(const checker *c, const char *after) {
    const char *next = NULL;
    for (const entry *e = c->entries; e < c->entries + c->entry_count; e++)
        if (strcmp(e->finding.op, after) > 0 && (!next || strcmp(e->finding.op, next) < 0))
            next = e->finding.op;
    return next;
}

static void add_word(char *list, size_t size, const char *word) {
    snprintf(list + strlen(list), size - strlen(list), "%s%s", *list ? ", " : "", word);
}

static scull_status conclude(checker *c, bool forbids_fallback) {
    const scull_host *host = &c->device->host;
    char wrong[400] = "", falling_back[400] = "";
    for (const char *op = ""; (op = next_op(c, op));) {
        bool is_wrong = false, falls_back = false;
        for (int i = 0; i < SC_COUNT(dtypes); i++)
            for (const entry *e = c->entries; e < c->entries + c->entry_count; e++) {
                if (e->finding.dtype != dtypes[i] || strcmp(e->finding.op, op) != 0) continue;
                if (c->options.on_finding) c->options.on_finding(c->options.user, &e->finding);
                is_wrong = is_wrong || e->finding.is_wrong;
                falls_back = falls_back || e->finding.falls_back;
            }
        if (is_wrong) add_word(wrong, sizeof wrong, op);
        if (falls_back) add_word(falling_back, sizeof falling_back, op);
    }
    if (!c->case_count)
        return sc_fail(host, SCULL_ERR_USAGE, "no case matches '%.200s'; try one like 'conv*'",
                       c->options.cases);
    if (c->failed_count)
        return sc_fail(host, SCULL_ERR_DEVICE, "the device '%s' is wrong in: %s",
                       c->device->device->name, *wrong ? wrong : "no op that can be named");
    if (forbids_fallback && *falling_back)
        return sc_fail(host, SCULL_ERR_UNSUPPORTED, "the device '%s' needs the CPU for: %s",
                       c->device->device->name, falling_back);
    return SCULL_OK;
}

/* Falling back is a finding here, and so neither a notice nor, until the end, an error. */
static scull_status check_table(checker *c) {
    scull_context *context = c->device;
    bool forbids_fallback = context->forbids_fallback;
    uint64_t fallbacks_told = context->fallbacks_told;
    context->forbids_fallback = false;
    context->fallbacks_told = UINT64_MAX;
    context->audit = &c->audit;
    scull_status status = SCULL_OK;
    for (int i = 0; i < sc_case_count && !status; i++) status = check_row(c, &sc_cases[i]);
    forget_plans(context);
    context->audit = NULL;
    context->forbids_fallback = forbids_fallback;
    context->fallbacks_told = fallbacks_told;
    return status ? status : conclude(c, forbids_fallback);
}

scull_status scull_check_device(scull_context *context, const scull_check_options *options) {
    SC_USE_OUR_FLOAT_MODE();
    SC_TRY(sc_need_device(context));
    const scull_host *host = &context->host;
    checker c = {.audit.note = note, .device = context};
    SC_TRY(sc_read_sized(host, "scull_check_options", &c.options, sizeof c.options, options));
    scull_options plain = {sizeof plain, "ref", .allocate = host->allocate,
                           .release = host->release, .user = host->user};
    scull_status status = scull_open(&plain, &c.reference);
    status = status ? sc_fail(host, status, "%s", scull_error(c.reference)) : check_table(&c);
    scull_close(c.reference);
    return status;
}
