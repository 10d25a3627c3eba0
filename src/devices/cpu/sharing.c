/* sharing.c: kernels with equal descriptions are prepared once. A deep model repeats a few dozen of
 * them thousands of times, in each of its plans. */
#include "base/random.h"
#include "devices/cpu/cpu.h"

enum {
    OPERAND_WORDS = 2 + 2 * SCULL_MAX_RANK,
    INSTRUCTION_WORDS = 8,
    MATMUL_INTS = SCULL_QUANTIZED_MAY_ROUND + 1,
    MOST_WORDS = 4 + MATMUL_INTS + (1 + SCULL_MAX_OPERANDS) * OPERAND_WORDS +
                 SCULL_MAX_INSTRUCTIONS * INSTRUCTION_WORDS
};

static int64_t *add_operand(int64_t *key, const scull_operand *t) {
    *key++ = t->dtype, *key++ = t->rank;
    for (int32_t i = 0; i < t->rank; i++) *key++ = t->shape[i], *key++ = t->strides[i];
    return key;
}

/* Gives its length. */
static size_t write_key(int64_t *start, const scull_kernel *k) {
    int64_t *key = start;
    *key++ = k->input_count, *key++ = k->operand_count, *key++ = k->instruction_count;
    *key++ = k->reduced_axes;
    for (int i = 0; i < MATMUL_INTS; i++) *key++ = k->input_count ? k->ints[i] : 0;
    key = add_operand(key, &k->space);
    for (int32_t i = 0; i < k->operand_count; i++) key = add_operand(key, &k->operands[i]);
    for (const scull_instruction *in = k->instructions; in < k->instructions + k->instruction_count;
         in++) {
        *key++ = in->opcode, *key++ = in->dtype, *key++ = in->operand;
        *key++ = in->integer, *key++ = (int64_t)sc_f64_bits(in->real);
        for (int i = 0; i < 3; i++) *key++ = in->args[i];
    }
    return (size_t)(key - start);
}

static sc_shared **bucket_of(sc_cpu *cpu, const int64_t *key, size_t length) {
    uint64_t hash = 0;
    for (size_t i = 0; i < length; i++) hash = sc_hash_mix(hash, (uint64_t)key[i]);
    return &cpu->shared[hash % SC_SHARED_BUCKETS];
}

scull_status sc_prepare_shared(sc_cpu *cpu, const scull_kernel *kernel, sc_preparer *prepare,
                               void **prepared, int64_t *workspace_bytes) {
    int64_t key[MOST_WORDS];
    size_t length = write_key(key, kernel);
    sc_shared **bucket = bucket_of(cpu, key, length), *s = *bucket;
    while (s && (s->key_length != length || memcmp(s->key, key, length * sizeof *key) != 0))
        s = s->next;
    if (!s) {
        void *made;
        SC_TRY(prepare(cpu, kernel, &made, workspace_bytes));
        s = made;
        if (!(s->key = sc_region_copy(&s->region, key, length, sizeof *key)))
            return sc_hand_over(cpu, SCULL_ERR_MEMORY, s, prepared);
        s->key_length = length;
        s->workspace_bytes = *workspace_bytes;
        s->next = *bucket;
        *bucket = s;
    }
    s->users++;
    *workspace_bytes = s->workspace_bytes;
    *prepared = s;
    return SCULL_OK;
}

void sc_release_shared(void *device, void *prepared) {
    sc_shared *s = prepared;
    if (--s->users) return;
    sc_shared **link = bucket_of(device, s->key, s->key_length);
    while (*link != s) link = &(*link)->next;
    *link = s->next;
    sc_release_prepared(device, s);
}
