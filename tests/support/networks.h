/* networks.h: small models of the usual kinds, for tests that need a whole one. */
#ifndef TEST_NETWORKS_H
#define TEST_NETWORKS_H

#include "support/snapshot.h"

/* Integer inputs, which are labels and ids, must be below this. */
enum { NETWORK_CLASSES = 10 };

typedef struct network {
    const char *name;
    void (*build)(scull_graph *g, int64_t batch);
} network;

enum { NETWORK_MLP, NETWORK_RESNET, NETWORK_TABLE, NETWORKS };
extern const network networks[NETWORKS];

/* A hash of the weights, state and losses after some steps on seeded data. */
uint64_t network_digest(const network *n, scull_context *context, scull_dtype precision, report *r);

#endif
