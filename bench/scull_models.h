/* scull_models.h: models that are not built into Scull, to show that its speed is general.
 * peers/torch_models.py has the same ones. */
#ifndef BENCH_SCULL_MODELS_H
#define BENCH_SCULL_MODELS_H

#include <scull/scull.h>

typedef struct bench_model {
    const char *name;
    /* From the input to the logits, whose last axis is the classes. */
    scull_value *(*build)(scull_graph *g, scull_value *x, int64_t classes);
    scull_dtype dtype; /* this and the next two: of the input. Ids are below `classes` */
    int32_t rank;
    int64_t shape[4];
    int64_t classes;
    scull_optimizer optimizer;
} bench_model;

/* NULL if there is none of that name. */
const bench_model *find_model(const char *name);

#endif
