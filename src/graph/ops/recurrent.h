/* recurrent.h: LSTM and GRU, as scull_lstm, scull_gru and ONNX's ops share them. */
#ifndef SC_RECURRENT_H
#define SC_RECURRENT_H

#include "graph/ops/ops.h"

typedef enum sc_cell_kind { SC_GRU = 3, SC_LSTM = 4 } sc_cell_kind; /* their numbers of gates */
enum { SC_MOST_TIME_STEPS = 1 << 14 };

/* What a cell squashes: its gates, its candidate, and an LSTM's memory on the way out. */
typedef enum sc_cell_function { SC_OF_GATES, SC_OF_CANDIDATE, SC_OF_MEMORY } sc_cell_function;

/* One direction of one layer. The gates are in ONNX's order, or if `is_pytorchs` in PyTorch's. */
typedef struct sc_cell {
    sc_cell_kind kind;
    int64_t width;
    bool is_pytorchs, goes_back;
    bool couples_gates;  /* an LSTM forgets what its input gate lets in */
    bool resets_first;   /* a GRU resets h before the product, and not after */
    sc_node *weights;    /* on h: [width, gates * width] */
    sc_node *peepholes;  /* [3 * width], or NULL */
    sc_node *h, *memory; /* [samples, width]: the first state, and afterwards the last */
    /* Optional, in place of the sigmoid and tanh. */
    sc_node *(*squash)(scull_graph *g, const void *user, sc_cell_function function, sc_node *x);
    const void *user;
} sc_cell;

/* x: [steps, samples, features]; input_weights: [features, gates * width]; the biases, of the input
 * and of h: [gates * width]; lengths: NULL, or integers [samples]. Gives [steps, samples, width].
 * Past a sample's length its state stays, and its result is 0. Shapes are known. */
sc_node *sc_unroll(scull_graph *g, sc_cell *k, sc_node *x, sc_node *input_weights,
                   sc_node *const biases[2], sc_node *lengths);

/* lstm.c: whether sc_unroll leaves the cell to the device's kernel, and how. lengths: NULL, or i64
 * [samples, 1]. */
bool sc_is_one_kernel(const scull_graph *g, const sc_cell *k, const sc_node *x);
sc_node *sc_lstm_in_one_kernel(scull_graph *g, sc_cell *k, sc_node *x, sc_node *input_weights,
                               sc_node *bias, sc_node *lengths);

/* sc_unroll as one node, whose shapes may be unknown. Its inputs are these, in PyTorch's layouts
 * with the samples first. The lengths may be left out. */
enum {
    SC_CELL_X,
    SC_CELL_INPUT_WEIGHTS,
    SC_CELL_WEIGHTS,
    SC_CELL_INPUT_BIAS,
    SC_CELL_BIAS,
    SC_CELL_H,
    SC_CELL_MEMORY,
    SC_CELL_LENGTHS,
    SC_CELL_INPUTS
};
enum { SC_CELL_KIND, SC_CELL_GOES_BACK, SC_CELL_RESULT }; /* its `ints` */
typedef enum sc_cell_result { SC_ALL_STEPS, SC_LAST_H, SC_LAST_MEMORY } sc_cell_result;
sc_node *sc_recurrent(scull_graph *g, sc_cell_kind kind, bool goes_back, sc_cell_result result,
                      sc_node *const in[SC_CELL_INPUTS]);

/* Where ONNX's gate of that number is among PyTorch's. */
int sc_pytorchs_gate(sc_cell_kind kind, int gate);

#endif
