/* nccl.h: the part of NCCL 2's interface that Scull uses, so that it builds without the toolkit.
 * Communicators and streams are pointers, and enums are ints. */
#ifndef SC_NCCL_H
#define SC_NCCL_H

#include <stddef.h>

enum { SC_NCCL_SUCCESS = 0, SC_NCCL_SUM = 0 };
enum { SC_NCCL_U8 = 1, SC_NCCL_I64 = 4, SC_NCCL_F32 = 7, SC_NCCL_F64 = 8 };

typedef struct sc_nccl_id {
    char bytes[128];
} sc_nccl_id;

/* clang-format off */
#define SC_NCCL_FUNCTIONS(X)                                                                       \
    X(GetErrorString, const char *, (int result))                                                  \
    X(GetUniqueId, int, (sc_nccl_id *id))                                                          \
    X(CommInitRank, int, (void **comm, int count, sc_nccl_id id, int rank))                        \
    X(CommDestroy, int, (void *comm))                                                              \
    X(CommAbort, int, (void *comm))                                                                \
    X(CommGetAsyncError, int, (void *comm, int *result))                                           \
    X(CommCount, int, (void *comm, int *count))                                                    \
    X(CommCuDevice, int, (void *comm, int *ordinal))                                               \
    X(CommUserRank, int, (void *comm, int *rank))                                                  \
    X(AllReduce, int, (const void *from, void *to, size_t count, int type, int op, void *comm,     \
                       void *stream))                                                              \
    X(AllGather, int, (const void *from, void *to, size_t count, int type, void *comm,             \
                       void *stream))                                                              \
    X(ReduceScatter, int, (const void *from, void *to, size_t count, int type, int op, void *comm, \
                           void *stream))                                                          \
    X(GroupStart, int, (void))                                                                     \
    X(GroupEnd, int, (void))                                                                       \
    X(Send, int, (const void *from, size_t count, int type, int peer, void *comm, void *stream))   \
    X(Recv, int, (void *to, size_t count, int type, int peer, void *comm, void *stream))
/* clang-format on */

typedef struct sc_nccl_api {
#define SC_NCCL_FIELD(name, result, parameters) result(*name) parameters;
    SC_NCCL_FUNCTIONS(SC_NCCL_FIELD)
} sc_nccl_api;

#endif
