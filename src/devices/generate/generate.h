/* generate.h: turns a scull_kernel into source for a GPU, in OpenCL C 1.2 or in CUDA C.
 *
 * A kernel becomes stages, which run in order. Each is one function, launched on a grid of groups.
 * Its argument is a table of 64-bit words: where its operands lie, and the numbers that were left
 * out of its text so that other kernels may share it. With several rows in the table, one launch
 * serves several kernels, the grid's "members".
 *
 * The order of every sum follows from shapes and the target alone. There are no atomics. */
#ifndef SC_GENERATE_H
#define SC_GENERATE_H

#include "base/text.h"

/* CUDA C needs no include file. Compile it with --fmad=false. */
typedef enum sc_dialect { SC_OPENCL_C, SC_CUDA_C } sc_dialect;

enum {
    SC_MOST_WORDS = 96,        /* with the buffers, this fits OpenCL's least room for arguments */
    SC_MOST_TABLE_WORDS = 500, /* CUDA takes 4,096 bytes */
    SC_SMALL_SPACE = 1 << 14,  /* a good value for `small_space` */
    SC_WORKSPACE = -1
};

typedef struct sc_source_target {
    sc_dialect dialect;
    bool has_f64;
    int32_t group_size;     /* threads: a power of two */
    int64_t shared_bytes;   /* that one group may use */
    int64_t argument_bytes; /* that one launch may take: 1,024 or more */
    /* Up to this many elements, compiling costs more than any launch will. So dimensions and
     * strides go into the table, and each thread takes one element. */
    int64_t small_space;
    /* Launches are cheap there, and teams of threads no gain. So small kernels give up both lists
     * and teams, and far fewer differ. */
    bool is_cpu;
} sc_source_target;

/* Memory that a stage touches. */
typedef struct sc_spot {
    int32_t operand; /* of the kernel, or SC_WORKSPACE */
    int64_t offset;  /* bytes */
} sc_spot;

/* A strided tensor, in an operand or in the workspace. */
typedef struct sc_placed {
    scull_operand type;
    sc_spot spot;
} sc_placed;

static inline sc_placed sc_operand_of(const scull_kernel *kernel, int32_t index) {
    return (sc_placed){kernel->operands[index], {index, 0}};
}

#define SC_MISALIGNED "#undef IS_ALIGNED\n#define IS_ALIGNED false\n"

typedef struct sc_stage {
    sc_text source;               /* it defines the function NAME and its argument's type, TABLE */
    struct sc_compiled *function; /* for the runner */
    int64_t groups;
    int32_t group_size, most_members;
    bool is_copy; /* between its two spots: there is nothing to do if they coincide */
    /* Spot i's word is spot_words[i]. In CUDA it is an address. In OpenCL it is an offset, and the
     * buffers follow the table as arguments, [most_members][spot_count]. */
    int32_t spot_count, word_count;
    sc_spot spots[SCULL_MAX_OPERANDS];
    int32_t spot_words[SCULL_MAX_OPERANDS];
    /* In CUDA C, the function takes the addresses with a bit here to be multiples of 16, as nearly
     * all are. For the others the runner compiles it again, with SC_MISALIGNED before it. */
    uint32_t aligned_spots;
    int64_t words[SC_MOST_WORDS];
} sc_stage;

/* Start as {.host = host, .target = target}. It remembers a failed allocation. */
typedef struct sc_stages {
    const scull_host *host;
    const sc_source_target *target;
    sc_stage *items;
    int64_t count, capacity, workspace_bytes;
    bool failed;
} sc_stages;

void sc_stages_free(sc_stages *stages);
/* More room in the workspace, aligned for any load. */
sc_spot sc_add_workspace(sc_stages *stages, int64_t bytes);
/* The same for a tensor of that shape. order: its axes, from the outermost to the innermost. */
sc_placed sc_new_placed(sc_stages *stages, scull_operand type, const int32_t *order);

/* False for f64 on a target that lacks it, and for an opcode from a later version. */
bool sc_can_generate(const sc_source_target *target, const scull_kernel *kernel);
typedef void sc_generator(sc_stages *stages, const scull_kernel *kernel);
/* A program, by itself or after concat, gather, unfold or fold. Any strides. */
sc_generator sc_generate_program;
/* On dense operands, with no program. */
sc_generator sc_generate_cumsum, sc_generate_first_places, sc_generate_sort_ids,
    sc_generate_sum_runs, sc_generate_scatter, sc_generate_scatter_add, sc_generate_sparse_sgd,
    sc_generate_dequantize;
/* Any strides. */
sc_generator sc_generate_max_pool, sc_generate_max_pool_gradient;
/* Between equal shapes, converting as SCULL_OP_CAST does. With no `from` it writes zeros. */
void sc_generate_copy(sc_stages *stages, const sc_placed *to, const sc_placed *from);

/* What must come before the stages' sources. It holds all that differs between the dialects. */
void sc_add_prelude(sc_text *text, const sc_source_target *target);

#endif
