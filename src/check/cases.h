/* cases.h: one table of small graphs that covers every op and layer, and the checks that each row
 * drives. Scull's own tests and scull_check_device share it. */
#ifndef SC_CASES_H
#define SC_CASES_H

#include "check/trial.h"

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

    HALVES = IN_F16 | IN_BF16,
    FLOATS = HALVES | IN_F32 | IN_F64,
    NUMBERS = FLOATS | IN_U8 | IN_I32 | IN_I64,
    ALL_TYPES = NUMBERS | IN_BOOL,
    PRECISIONS = IN_F32 | MIXED_F16 | MIXED_BF16 | WIDENED
};

enum { CASE_MAX_INPUTS = 5 };

typedef struct case_input {
    int32_t rank;
    int64_t shape[SCULL_MAX_RANK]; /* -n: an unknown dimension, which turns out to be n */
    scull_dtype dtype;             /* by default, the type that the row runs in */
    double low, high;              /* by default, a small range that suits the type */
    bool special;                  /* some values are NaN, infinite or zero */
} case_input;
#define CASE_INPUT(...) (&(const case_input){__VA_ARGS__})

typedef struct sc_case sc_case;
/* What a row's `build` is given. */
typedef struct case_call {
    scull_graph *g;
    const sc_case *row;
    scull_dtype dtype;
    scull_value *in[CASE_MAX_INPUTS];
} case_call;

struct sc_case {
    const char *name;
    unsigned types;
    const case_input *inputs[CASE_MAX_INPUTS]; /* NULL after the last */
    /* One of these six. */
    scull_value *(*unary)(scull_graph *, scull_value *);
    scull_value *(*binary)(scull_graph *, scull_value *, scull_value *);
    scull_value *(*along)(scull_graph *, scull_value *, int32_t axis);
    scull_value *(*reduce)(scull_graph *, scull_value *, int32_t, const int32_t *, bool);
    scull_value *(*build)(const case_call *);
    /* A direct call. Its outputs are among the row's inputs, and all are compared afterwards. */
    scull_status (*direct)(scull_context *, const sc_case *, const scull_tensor *);

    int32_t axis, count; /* `count` of `ints` */
    int64_t ints[SCULL_MAX_RANK];
    double real;
    scull_window window;
    scull_optimizer optimizer;
    bool flag;        /* keep the axes, add a bias, and the like */
    bool no_gradient; /* the result is a float, but no function to differentiate */
    bool large;       /* too slow for finite differences, or too likely to cross a kink */
    bool is_internal; /* no public call builds its op, so no export has it */
};

extern const sc_case sc_cases[];
extern const int sc_case_count;

typedef struct sc_flavor {
    const char *name;
    scull_dtype dtype, precision;
    double tolerance;
} sc_flavor;

/* How an operand lies in its input's memory. */
typedef enum case_view { DENSE, TRANSPOSED, CHANNELS_LAST, SLICED, REVERSED, REPEATED } case_view;

/* One way to run a row: each of its types has one on dense inputs, and one on views. */
typedef struct sc_variant {
    const sc_case *row;
    const sc_flavor *flavor;
    uint64_t seed; /* of the data */
    case_view views[CASE_MAX_INPUTS];
} sc_variant;

enum { SC_VARIANTS = 22 };
/* False if the row lacks that number's type. */
bool sc_variant_of(const sc_case *row, int number, sc_variant *v);
/* If there is a failure, says which variant has it. flags: as in scull_model_options. */
void sc_report_variant(const sc_variant *v, uint32_t flags, sc_report *r);

/* Makes t's model and fills it. Returns whether it has a loss. Not for a direct call. */
bool sc_start_variant(sc_trial *t, const sc_variant *v, uint32_t flags);
/* Its outputs, gradients and updated weights; or all the tensors of a direct call. */
sc_snapshot sc_run_variant(const sc_variant *v, scull_context *context, uint32_t flags,
                           sc_report *r);

#endif
