/* cases.h: one table of small graphs that covers every op and layer, and the checks that each row
 * drives. It uses only the public header, and no test framework. */
#ifndef TEST_CASES_H
#define TEST_CASES_H

#include "support/snapshot.h"

/* The types that a row runs in. The last three are an f32 graph at another precision. */
enum {
    IN_BOOL = 1 << 0,
    IN_U8 = 1 << 1,
    IN_I32 = 1 << 2,
    IN_I64 = 1 << 3,
    IN_F16 = 1 << 4,
    IN_BF16 = 1 << 5,
    IN_F32 = 1 << 6,
    IN_F64 = 1 << 7,
    MIXED_F16 = 1 << 8,
    MIXED_BF16 = 1 << 9,
    WIDENED = 1 << 10,

    FLOATS = IN_F16 | IN_BF16 | IN_F32 | IN_F64,
    NUMBERS = FLOATS | IN_U8 | IN_I32 | IN_I64,
    ALL_TYPES = NUMBERS | IN_BOOL,
    PRECISIONS = IN_F32 | MIXED_F16 | MIXED_BF16 | WIDENED
};

enum { CASE_MAX_INPUTS = 4 };

typedef struct case_input {
    bool present;
    int32_t rank;
    int64_t shape[SCULL_MAX_RANK]; /* -n: an unknown extent, which turns out to be n */
    scull_dtype dtype;             /* by default, the type that the row runs in */
    double low, high;              /* by default, a small range that suits the type */
    bool special;                  /* some values are NaN, infinite or zero */
} case_input;

typedef struct op_case op_case;
/* What a row's `build` is given. */
typedef struct case_call {
    scull_graph *g;
    const op_case *row;
    scull_dtype dtype;
    scull_value *in[CASE_MAX_INPUTS];
} case_call;

struct op_case {
    const char *name;
    unsigned types;
    case_input inputs[CASE_MAX_INPUTS];
    /* One of these five. */
    scull_value *(*unary)(scull_graph *, scull_value *);
    scull_value *(*binary)(scull_graph *, scull_value *, scull_value *);
    scull_value *(*along)(scull_graph *, scull_value *, int32_t axis);
    scull_value *(*reduce)(scull_graph *, scull_value *, int32_t, const int32_t *, bool);
    scull_value *(*build)(const case_call *);

    int32_t axis, count; /* `count` of `ints` */
    int64_t ints[SCULL_MAX_RANK];
    double real;
    scull_window window;
    bool flag;        /* keep the axes, add a bias, and the like */
    bool no_gradient; /* the result is a float, but no function to differentiate */
    bool large;       /* too slow for finite differences, or too likely to cross a kink */
};

extern const op_case op_cases[];
extern const int op_case_count;

/* Each runs the row in all of its types, on dense inputs and on views. */

/* Outputs, gradients and updated weights agree with the reference's: optimized, not optimized, and
 * decomposed into primitives. */
void case_compare(const op_case *row, scull_context *device, scull_context *reference, report *r);
/* Gradients in f64 agree with finite differences. */
void case_check_gradients(const op_case *row, scull_context *device, report *r);
uint64_t case_digest(const op_case *row, scull_context *device, report *r);

#endif
