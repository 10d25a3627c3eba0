/* bench.c: times a workload, a model on the user's data, or the core kernels. */
#include "bench/bench.h"
#include "base/list.h"
#include "base/os.h"
#include "jobs/jobs.h"
#include "runtime/context.h"
#include "sources/workloads.h"

#include <string.h>

#define WORKLOAD_OPTIONS                                                                           \
    "model|seconds|batch|precision|context|micro-batch|memory|shard|trace|profile"

/* Refuses each option that is given, but those listed. */
static scull_status allow_only(const sc_invocation *call, const char *names,
                               const char *condition) {
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++)
        if (sc_is_set(call->given, id) && sc_index_in(names, sc_option_name(id)) < 0)
            return sc_fail(call->host, SCULL_ERR_USAGE, "--%s applies only %s; leave it out",
                           sc_option_name(id), condition);
    return SCULL_OK;
}

static scull_status bench_model(const sc_invocation *call, sc_draft *draft) {
    double started_at = sc_seconds() - call->options.startup_seconds;
    call->context->most_buffer_bytes = call->context->buffer_bytes;
    if (!call->given->data.path) {
        SC_TRY(allow_only(call, WORKLOAD_OPTIONS, "with --data"));
        SC_TRY(sc_expand_timed_workload(draft));
    }
    const sc_setup *s;
    scull_status status =
        sc_set_up(call, (sc_setup_request){SC_TRAINING, .options = &draft->config}, &s);
    if (!status) status = sc_bench_step(s, started_at);
    sc_tear_down(s);
    return status;
}

scull_status sc_run_bench(const sc_invocation *call) {
    const char *sizes = call->given->model.name;
    sc_entry name;
    if (sc_next_entry(&sizes, ':', &name) && !strcmp(name.chars, "kernels")) {
        SC_TRY(allow_only(call, "model|seconds", "to a model's step, and not to kernels"));
        return sc_bench_kernels(call, sizes);
    }
    sc_draft draft = sc_draft_of(call->host, call->given);
    scull_status status = bench_model(call, &draft);
    sc_draft_free(&draft);
    return status;
}
