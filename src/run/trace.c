#include "run/trace.h"

#include "formats/json.h"
#include "run/update.h"

enum { TRACED_STEPS = 5 };

scull_status sc_tracer_open(sc_tracer *tracer, const sc_setup *s) {
    const char *path = s->config->output.trace;
    *tracer = (sc_tracer){.setup = s, .origin = sc_seconds()};
    if (!path || s->replica) return SCULL_OK;
    tracer->steps_left = TRACED_STEPS;
    sc_writer_replace(&tracer->file, s->host, path);
    sc_writer_put_text(&tracer->file, "{\"displayTimeUnit\": \"ms\", \"traceEvents\": [");
    return tracer->file.status;
}

/* Takes `details` over. The format's times are in microseconds. */
static void put_event(sc_tracer *tracer, const char *name, const char *category, int track,
                      double start, double seconds, json_t *details) {
    const scull_host *host = tracer->setup->host;
    json_t *event =
        json_pack("{s:s, s:s, s:s, s:i, s:i, s:f, s:f, s:o}", "name", name, "cat", category, "ph",
                  "X", "pid", 1, "tid", track, "ts", 1e6 * (start - tracer->origin), "dur",
                  1e6 * seconds, "args", details);
    char *line = sc_json_dump(host, event, JSON_REAL_PRECISION(13));
    json_decref(event);
    if (!line && !tracer->file.status) tracer->file.status = SCULL_ERR_MEMORY;
    sc_writer_put_text(&tracer->file, tracer->events++ ? ",\n" : "\n");
    sc_writer_put_text(&tracer->file, line ? line : "");
    sc_free(host, line);
}

static void put_kernel(void *user, const scull_kernel_event *kernel) {
    sc_tracer *tracer = user;
    /* Collectives overlap kernels and one another, so each of a step has a track of its own. */
    int track = kernel->index < 0 ? 1 + ++tracer->flights : 1;
    put_event(tracer, kernel->op, kernel->call, track, kernel->start, kernel->seconds,
              json_pack("{s:I, s:s, s:f, s:f}", "index", (json_int_t)kernel->index, "kernel",
                        kernel->text, "flops", kernel->flops, "bytes", kernel->bytes));
}

static scull_status commit(sc_tracer *tracer) {
    tracer->steps_left = 0;
    sc_writer_put_text(&tracer->file, "\n]}\n");
    return sc_writer_commit(&tracer->file, NULL);
}

scull_status sc_traced_update(sc_tracer *tracer, const sc_batch *batch, scull_result *result) {
    const sc_setup *s = tracer->setup;
    if (!tracer->steps_left) return sc_update(s, batch, result);
    double start = sc_seconds();
    tracer->flights = 0;
    scull_trace(s->context, put_kernel, tracer);
    scull_status status = sc_update(s, batch, result);
    scull_trace(s->context, NULL, NULL);
    SC_TRY(status);
    put_event(tracer, "step", "train", 1, start, sc_seconds() - start,
              json_pack("{s:I}", "step", (json_int_t)result->step));
    return --tracer->steps_left ? SCULL_OK : commit(tracer);
}

scull_status sc_tracer_finish(sc_tracer *tracer) {
    return tracer->steps_left ? commit(tracer) : SCULL_OK;
}

void sc_tracer_close(sc_tracer *tracer) { sc_writer_close(&tracer->file); }
