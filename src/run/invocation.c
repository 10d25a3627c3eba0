#include "run/invocation.h"

#include "base/os.h"

bool sc_is_forked(const sc_invocation *call) { return call->process != sc_process_id(); }

scull_status sc_call_back(const sc_invocation *call, scull_progress progress) {
    progress.size = sizeof progress;
    bool goes_on = !call->options.progress || call->options.progress(call->options.user, &progress);
    if (sc_is_forked(call))
        return sc_fail(call->host, SCULL_ERR_USAGE,
                       "a job goes on only in the process that began it");
    if (!goes_on && call->deferred_stop) *call->deferred_stop = true;
    return goes_on || call->deferred_stop
               ? SCULL_OK
               : sc_fail(call->host, SCULL_ERR_CANCELLED, SC_CANCELLED_TEXT);
}
