/* onednn_worker.c: answers scull_worker.c's matmul requests with oneDNN 3's primitive. Operands
 * stay in their plain layouts, since in training each changes with every step. */
#include "../worker.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <string.h>

typedef struct product {
    dnnl_stream_t stream;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[3];
} product;

static void check(dnnl_status_t status) {
    if (status != dnnl_success) fail(dnnl_status2str(status));
}

static double run(void *user) {
    product *p = user;
    double start = now();
    check(dnnl_primitive_execute(p->primitive, p->stream, 3, p->arguments));
    check(dnnl_stream_wait(p->stream));
    return now() - start;
}

static void time_matmul(dnnl_engine_t engine, dnnl_stream_t stream, char *rest, double seconds) {
    int64_t m = next_number(&rest), k = next_number(&rest), n = next_number(&rest);
    dnnl_dims_t shapes[] = {{m, k}, {k, n}, {m, n}};
    product p = {
        stream,
        .arguments = {{.arg = DNNL_ARG_SRC}, {.arg = DNNL_ARG_WEIGHTS}, {.arg = DNNL_ARG_DST}}};
    dnnl_memory_desc_t layouts[3];
    float *values[3];
    for (int i = 0; i < 3; i++) {
        dnnl_format_tag_t order = i < 2 && next_number(&rest) ? dnnl_ba : dnnl_ab;
        values[i] = noise(shapes[i][0] * shapes[i][1], 1);
        check(dnnl_memory_desc_create_with_tag(&layouts[i], 2, shapes[i], dnnl_f32, order));
        check(dnnl_memory_create(&p.arguments[i].memory, layouts[i], engine, values[i]));
    }
    dnnl_primitive_desc_t description;
    check(dnnl_matmul_primitive_desc_create(&description, engine, layouts[0], layouts[1], NULL,
                                            layouts[2], NULL));
    check(dnnl_primitive_create(&p.primitive, description));
    double ms = median_ms(run, &p, seconds);
    printf("%.9g %g\n", weighted_squares(values[2], m * n), ms);

    dnnl_primitive_destroy(p.primitive);
    dnnl_primitive_desc_destroy(description);
    for (int i = 0; i < 3; i++) {
        dnnl_memory_destroy(p.arguments[i].memory);
        dnnl_memory_desc_destroy(layouts[i]);
        free(values[i]);
    }
}

int main(int argc, char **argv) {
    if (argc != 2) fail("usage: onednn_worker SECONDS");
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    check(dnnl_engine_create(&engine, dnnl_cpu, 0));
    check(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    const dnnl_version_t *version = dnnl_version();
    printf("oneDNN %d.%d\n", version->major, version->minor);
    for (char line[256]; !fflush(stdout) && fgets(line, sizeof line, stdin);)
        time_matmul(engine, stream, line + strcspn(line, " "), strtod(argv[1], NULL));
    dnnl_stream_destroy(stream);
    dnnl_engine_destroy(engine);
    return 0;
}
