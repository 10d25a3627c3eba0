/* cells.c: one sample's time step of an LSTM, between its products. */
#include "base/math.h"
#include "devices/cpu/isa/vector.h"

#define EACH_UNIT INDEPENDENT for (int64_t i = 0; i < s->width; i++)
#define GATE(values, gate) (values)[s->places[gate] + i]
enum { INPUT, FORGET, CANDIDATE, OUTPUT };

static void forward(const sc_lstm_step *given, const float *products, const float *shares,
                    float *gates, float *h, float *memory) {
    const sc_lstm_step step = *given, *s = &step;
    for (int gate = INPUT; gate <= OUTPUT; gate++)
        if (gate == CANDIDATE)
            EACH_UNIT GATE(gates, gate) = sc_tanh_f32(GATE(products, gate) + GATE(shares, gate));
        else
            EACH_UNIT GATE(gates, gate) =
                1 / (1 + sc_exp_f32(-(GATE(products, gate) + GATE(shares, gate))));
    EACH_UNIT {
        memory[i] =
            fmaf(GATE(gates, FORGET), memory[i], GATE(gates, INPUT) * GATE(gates, CANDIDATE));
        h[i] = GATE(gates, OUTPUT) * sc_tanh_f32(memory[i]);
    }
}

static void gradient(const sc_lstm_step *given, const float *gates, const float *old_memory,
                     const float *dh, float *dmemory, float *dshares) {
    const sc_lstm_step step = *given, *s = &step;
    EACH_UNIT {
        float input = GATE(gates, INPUT), forget = GATE(gates, FORGET);
        float candidate = GATE(gates, CANDIDATE), output = GATE(gates, OUTPUT);
        float squashed = sc_tanh_f32(fmaf(forget, old_memory[i], input * candidate));
        float d = fmaf(dh[i] * output, fmaf(-squashed, squashed, 1), dmemory[i]);
        GATE(dshares, INPUT) = d * candidate * (input * (1 - input));
        GATE(dshares, FORGET) = d * old_memory[i] * (forget * (1 - forget));
        GATE(dshares, CANDIDATE) = d * input * fmaf(-candidate, candidate, 1);
        GATE(dshares, OUTPUT) = dh[i] * squashed * (output * (1 - output));
        dmemory[i] = d * forget;
    }
}

const sc_cells SC_CELLS = {forward, gradient};
