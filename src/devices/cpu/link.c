/* link.c: turns each run of plain f32 steps into a chain of links; see isa/chain.c. */
#include "devices/cpu/program.h"

enum { NO = -1, MOST_LINKS_IN_A_STEP = 7 };

/* The link for a step, by which of its arguments is in the registers. */
static const int *links_for(const sc_step *s) {
    static const struct {
        int opcode, codes[3];
    } table[] = {
        {SCULL_OP_ADD, {SC_LINK_ADD, SC_LINK_ADD, NO}},
        {SCULL_OP_SUB, {SC_LINK_SUB, SC_LINK_SUB_FROM, NO}},
        {SCULL_OP_MUL, {SC_LINK_MUL, SC_LINK_MUL, NO}},
        {SCULL_OP_DIV, {SC_LINK_DIV, SC_LINK_DIV_INTO, NO}},
        {SCULL_OP_NEG, {SC_LINK_NEG, NO, NO}},
        {SCULL_OP_SQRT, {SC_LINK_SQRT, NO, NO}},
        {SCULL_OP_MAXIMUM, {SC_LINK_MAXIMUM, NO, NO}},
        {SCULL_OP_SHRINK, {SC_LINK_SHRINK, NO, NO}},
        {SC_MULTIPLY_ADD, {SC_LINK_TIMES_PLUS, SC_LINK_TIMES_PLUS, SC_LINK_PLUS_PRODUCT}},
        {SC_MULTIPLY_SUBTRACT, {SC_LINK_TIMES_MINUS, SC_LINK_TIMES_MINUS, NO}},
        {SC_SUBTRACT_PRODUCT, {SC_LINK_TIMES_FROM, SC_LINK_TIMES_FROM, SC_LINK_MINUS_PRODUCT}},
        {SC_IF_LESS, {NO, SC_LINK_IF_ABOVE, SC_LINK_IF_LESS}},
        {SC_ROUND, {SC_LINK_ROUND, NO, NO}},
        {SC_WIDEN, {SC_LINK_WIDEN, NO, NO}},
        {SC_NARROW, {SC_LINK_NARROW, NO, NO}},
        {SCULL_OP_STORE_SUM, {SC_LINK_SUM_PRODUCT, SC_LINK_SUM_PRODUCT, NO}}};
    for (int i = 0; i < SC_COUNT(table) && s->held == SC_F32; i++)
        if (table[i].opcode == s->opcode) return table[i].codes;
    return NULL;
}

typedef struct linker {
    sc_strip_program *p;
    int count;
    int held;                   /* the step whose value is in the registers, or NO */
    bool needed[SC_MOST_STEPS]; /* in memory */
    bool prefetched[SC_MOST_STEPS];
} linker;

static void add_link(linker *l, int code, int p, int q) {
    l->p->links[l->count++] = (sc_link){(sc_link_code)code, (int16_t)p, (int16_t)(q == NO ? p : q)};
}

static void prefetch(linker *l, int step) {
    const sc_step *s = &l->p->steps[step];
    bool streams =
        step >= l->p->first_varying && (s->opcode == SCULL_OP_LOAD || (s->map && s->operand != NO));
    if (streams && !l->prefetched[step])
        add_link(l, s->stored ? SC_LINK_PREFETCH_BF16 : SC_LINK_PREFETCH, step, NO);
    l->prefetched[step] = true;
}

static void link_step(linker *l, int self, bool prefetches) {
    const sc_step *s = &l->p->steps[self];
    const int *codes = links_for(s);
    int place = NO, others[3] = {NO, NO, NO}, count = 0;
    for (int i = 2; i >= 0; i--) {
        if (s->args[i] == NO) continue;
        if (prefetches) prefetch(l, s->args[i]);
        if (codes[i] != NO && (place == NO || s->args[place] != l->held)) place = i;
    }
    if (s->opcode == SC_WIDEN) {
        others[count++] = s->args[place];
    } else if (s->args[place] != l->held) {
        add_link(l, SC_LINK_LOAD, s->args[place], NO);
        l->needed[s->args[place]] = true;
    }
    for (int i = 0; i < 3; i++)
        if (i != place && s->args[i] != NO) others[count++] = s->args[i];
    l->held = s->args[place];
    if (s->opcode == SCULL_OP_STORE_SUM && (!count || others[0] == l->held)) {
        add_link(l, count ? SC_LINK_SUM_SQUARE : SC_LINK_SUM, self, NO);
        return;
    }
    for (int i = 0; i < count; i++) l->needed[others[i]] = true;
    if (s->opcode == SCULL_OP_STORE_SUM) {
        add_link(l, codes[place], self, others[0]);
        return;
    }
    add_link(l, codes[place], count ? others[0] : self, others[1]);
    if (prefetches) prefetch(l, self);
    if (s->opcode == SC_NARROW) return;
    if (l->needed[self]) add_link(l, SC_LINK_STORE, self, NO);
    l->held = self;
}

static void link_steps(linker *l, bool prefetches) {
    sc_strip_program *p = l->p;
    sc_step *first = NULL; /* of the chain */
    l->count = 0;
    memset(l->prefetched, 0, sizeof l->prefetched);
    for (int i = p->first_varying; i < p->step_count; i++) {
        sc_step *s = &p->steps[i];
        if (!links_for(s)) {
            for (int j = 0; j < 4; j++)
                if (s->args[j] != NO) l->needed[s->args[j]] = true;
            first = NULL;
            continue;
        }
        if (!first || (s - first + 1) * MOST_LINKS_IN_A_STEP > SC_MOST_LINKS) {
            first = s;
            first->chain.first_link = l->count;
            l->held = NO;
        }
        link_step(l, i, prefetches);
        first->chain.link_count = l->count - first->chain.first_link;
        first->chain.end = i + 1;
    }
}

bool sc_link_program(sc_strip_program *program, sc_region *region, bool prefetches) {
    program->links = sc_region_alloc(region, (size_t)program->step_count * MOST_LINKS_IN_A_STEP,
                                     sizeof(sc_link));
    if (!program->links) return false;
    linker l = {.p = program};
    link_steps(&l, prefetches); /* the first time only finds what must be stored */
    link_steps(&l, prefetches);
    program->link_count = l.count;
    int at = program->first_varying;
    while (at < program->step_count && program->steps[at].opcode == SCULL_OP_LOAD) at++;
    at = at < program->step_count ? program->steps[at].chain.end : 0;
    program->is_one_chain =
        at && l.count <= SC_MOST_LINKS_IN_A_WAY &&
        (at == program->step_count || program->steps[at].opcode == SCULL_OP_STORE);
    return true;
}
