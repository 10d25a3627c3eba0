/* cardless_cudnn.c: the real cuDNN, for a card that is only described. The description in
 * CUDNN_CARD takes the place of every handle. So cuDNN itself checks each graph, lists its engines
 * and builds the plan, but nothing runs. */
#include "simulation/simulation.h"

#include "devices/cuda/libraries.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ATTR_ENGINEHEUR_DEVICEPROP = 204,
    ATTR_EXECUTION_PLAN_DEVICEPROP = 407,
    ATTR_DEVICEPROP_JSON_REPRESENTATION = 2702,
    DEVICEPROP_DESCRIPTOR = 38
};

static sc_cudnn_api real;
static void *card;

/* That part of cuDNN has the whole backend interface. */
int cudnnCreate(void **handle) {
    void *library = dlopen("libcudnn_graph.so.9", RTLD_NOW | RTLD_DEEPBIND);
    char text[4096] = "";
    FILE *file =
        fopen(getenv("CARDLESS_CUDNN_CARD") ? getenv("CARDLESS_CUDNN_CARD") : CUDNN_CARD, "r");
    if (!library || !file || !fread(text, 1, sizeof text - 1, file) || fclose(file)) abort();
#define LOAD(result, symbol, ...)                                                                  \
    memcpy(&real.symbol, &(void *){dlsym(library, #symbol)}, sizeof real.symbol);
    SC_CUDNN_FUNCTIONS(LOAD)
    *handle = &card;
    if (real.cudnnBackendCreateDescriptor(DEVICEPROP_DESCRIPTOR, &card) ||
        real.cudnnBackendSetAttribute(card, ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                      (int64_t)strlen(text) + 1, text))
        abort();
    return real.cudnnBackendFinalize(card);
}

int cudnnDestroy(void *handle) { return real.cudnnBackendDestroyDescriptor(*(void **)handle); }
int cudnnSetStream(void *handle, void *stream) { return !handle || !stream; }
int cudnnBackendExecute(void *handle, void *plan, void *pack) { return !handle || !plan || !pack; }

int cudnnBackendSetAttribute(void *d, int name, int type, int64_t count, const void *values) {
    if (name == CUDNN_ATTR_ENGINEHEUR_MODE || name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE) {
        int code = real.cudnnBackendSetAttribute(
            d,
            type == CUDNN_TYPE_HANDLE ? ATTR_EXECUTION_PLAN_DEVICEPROP : ATTR_ENGINEHEUR_DEVICEPROP,
            CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &card);
        if (code) return code;
    }
    if (type == CUDNN_TYPE_HANDLE) return 0;
    return real.cudnnBackendSetAttribute(d, name, type, count, values);
}

size_t cudnnGetVersion(void) { return real.cudnnGetVersion(); }
const char *cudnnGetErrorString(int code) { return real.cudnnGetErrorString(code); }
void cudnnGetLastErrorString(char *text, size_t size) { real.cudnnGetLastErrorString(text, size); }
int cudnnBackendCreateDescriptor(int kind, void **d) {
    return real.cudnnBackendCreateDescriptor(kind, d);
}
int cudnnBackendDestroyDescriptor(void *d) { return real.cudnnBackendDestroyDescriptor(d); }
int cudnnBackendFinalize(void *d) {
    char reason[400];
    int code = real.cudnnBackendFinalize(d);
    if (code) real.cudnnGetLastErrorString(reason, sizeof reason);
    if (code) fprintf(stderr, "cuDNN refuses with %d: %s\n", code, reason);
    return code;
}
int cudnnBackendGetAttribute(void *d, int name, int type, int64_t room, int64_t *count, void *to) {
    return real.cudnnBackendGetAttribute(d, name, type, room, count, to);
}
