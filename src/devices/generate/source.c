#include "devices/generate/source.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    WORKSPACE_ALIGNMENT = 256,
    MOST_OPENCL_MEMBERS = 4 /* each has its own buffers, and the function must choose among them */
};

sc_phrase sc_say(const char *format, ...) {
    sc_phrase phrase;
    va_list args;
    va_start(args, format);
    vsnprintf(phrase.chars, sizeof phrase.chars, format, args);
    va_end(args);
    return phrase;
}

bool sc_is_long(const scull_operand *t) {
    int64_t span = 0;
    for (int32_t i = 0; i < t->rank; i++) span += t->shape[i] * sc_max(llabs(t->strides[i]), 1);
    return sc_max(span, sc_elements(t)) > SC_SHORT_INDEX;
}

void sc_stages_free(sc_stages *stages) {
    for (int64_t i = 0; i < stages->count; i++) sc_text_clear(&stages->items[i].source);
    sc_free(stages->host, stages->items);
}

sc_spot sc_add_workspace(sc_stages *stages, int64_t bytes) {
    sc_spot spot = {SC_WORKSPACE, stages->workspace_bytes};
    stages->workspace_bytes += sc_round_up(bytes, WORKSPACE_ALIGNMENT);
    return spot;
}

sc_placed sc_new_placed(sc_stages *stages, scull_operand type, const int32_t *order) {
    sc_lay_out(&type, order);
    return (sc_placed){type, sc_add_workspace(stages, sc_bytes(&type))};
}

bool sc_can_generate(const sc_source_target *target, const scull_kernel *kernel) {
    /* OpenCL 1.2 has no shuffles. */
    scull_opcode last = target->dialect == SC_CUDA_C ? SCULL_OP_ROW_MIN : SCULL_OP_STORE_MIN;
    for (int32_t i = 0; i < kernel->operand_count; i++)
        if (kernel->operands[i].dtype == SCULL_F64 && !target->has_f64) return false;
    for (int32_t i = 0; i < kernel->instruction_count; i++) {
        const scull_instruction *in = &kernel->instructions[i];
        if (in->opcode > last || (in->dtype == SCULL_F64 && !target->has_f64)) return false;
    }
    return true;
}

void sc_source_begin(sc_source *s, sc_stages *stages) {
    *s = (sc_source){
        .stages = stages,
        .stage = {.source.host = stages->host, .group_size = stages->target->group_size},
        .head.host = stages->host,
        .body.host = stages->host,
        .depth = 1};
}

void sc_line(sc_source *s, const char *format, ...) {
    char line[4 * sizeof(sc_phrase)];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    s->depth -= line[0] == '}';
    sc_text_add(&s->body, "%*s%s\n", 4 * s->depth, "", line);
    s->depth += line[strlen(line) - 1] == '{';
}

int32_t sc_pointer(sc_source *s, const char *name, scull_dtype dtype, sc_spot spot) {
    sc_stage *stage = &s->stage;
    int32_t i = stage->spot_count++, word = stage->word_count++;
    stage->spots[i] = spot;
    stage->spot_words[i] = word;
    /* NVRTC sees that these are global. Told so by __cvta_global_to_generic, 13.0 can hang. */
    sc_phrase address = s->stages->target->dialect == SC_CUDA_C
                            ? sc_say("WORD(%d)", word)
                            : sc_say("(buffer%d + WORD(%d))", i, word);
    sc_text_add(&s->head, "    GLOBAL %s *const %s = (GLOBAL %s *)%s;\n", sc_c_type(dtype), name,
                sc_c_type(dtype), address.chars);
    return i;
}

sc_phrase sc_is_aligned(sc_source *s, int32_t spot, const char *address, int bytes,
                        bool is_regular) {
    if (is_regular && s->stages->target->dialect == SC_CUDA_C) s->stage.aligned_spots |= 1u << spot;
    return sc_say("(%s(size_t)(%s) %% %d == 0)", is_regular ? "IS_ALIGNED || " : "", address,
                  bytes);
}

sc_phrase sc_word(sc_source *s, int64_t value) {
    sc_stage *stage = &s->stage;
    if (stage->word_count - stage->spot_count == SC_MOST_WORDS - SCULL_MAX_OPERANDS)
        return sc_literal(SCULL_I64, 0, value);
    stage->words[stage->word_count] = value;
    return sc_say("WORD(%d)", stage->word_count++);
}

sc_phrase sc_number_in(sc_source *s, int64_t value) {
    return s->is_general ? sc_say("(index)%s", sc_word(s, value).chars) : sc_say("%" PRId64, value);
}

static int32_t most_members(const sc_source *s) {
    const sc_source_target *target = s->stages->target;
    int64_t capacity =
        sc_min(target->argument_bytes / (int64_t)sizeof(int64_t), SC_MOST_TABLE_WORDS);
    if (!s->takes_members) return 1;
    if (target->dialect == SC_CUDA_C) return sc_min(SCULL_MAX_LIST, capacity / s->stage.word_count);
    return sc_min(MOST_OPENCL_MEMBERS, capacity / (s->stage.word_count + s->stage.spot_count));
}

static void add_signature(sc_source *s) {
    sc_stage *stage = &s->stage;
    sc_text *text = &stage->source;
    int32_t buffers = s->stages->target->dialect == SC_OPENCL_C ? stage->spot_count : 0;
    sc_text_add(text, "typedef struct { i64 word[%d]; } TABLE;\n",
                stage->most_members * stage->word_count);
    sc_text_add(text, "KERNEL(%d) NAME(ARGUMENT TABLE table", stage->group_size);
    for (int32_t i = 0; i < buffers * stage->most_members; i++)
        sc_text_add(text, ", GLOBAL char *b%d", i);
    sc_text_add(text, ") {\n    typedef %s index;\n    typedef %s uindex;\n",
                s->has_long_index ? "i64" : "int", s->has_long_index ? "u64" : "u32");
    sc_text_add(text, "    const int member = %s, first_word = member * %d;\n",
                stage->most_members > 1 ? "(int)MEMBER" : "0", stage->word_count);
    if (s->stages->target->dialect == SC_CUDA_C) sc_text_add(text, "    AWAIT_EARLIER_KERNELS;\n");
    for (int32_t i = 0; i < buffers; i++) {
        sc_text_add(text, "    GLOBAL char *const buffer%d = ", i);
        for (int32_t member = 1; member < stage->most_members; member++)
            sc_text_add(text, "member == %d ? b%d : ", member, member * buffers + i);
        sc_text_add(text, "b%d;\n", i);
    }
}

void sc_source_end(sc_source *s, int64_t groups) {
    sc_stages *all = s->stages;
    sc_stage *stage = &s->stage;
    const char *head = sc_text_chars(&s->head), *body = sc_text_chars(&s->body);
    stage->groups = groups;
    stage->most_members = most_members(s);
    add_signature(s);
    if (head && body) sc_text_add(&stage->source, "%s%s}\n", head, body);
    all->failed =
        all->failed || !head || !body || stage->source.failed ||
        !sc_reserve(all->host, &all->items, &all->capacity, all->count + 1, sizeof *stage);
    if (all->failed || groups == 0)
        sc_text_clear(&stage->source);
    else
        all->items[all->count++] = *stage;
    sc_text_clear(&s->head);
    sc_text_clear(&s->body);
}
