/* table.c: one instruction set's loops, under one name. */
#include "devices/cpu/isa/vector.h"

const sc_isa OF_THIS_SET(sc_isa_) = {
    &SC_MAPS,       &SC_MOVES,          &SC_TILES, &SC_THINS,  &SC_SOFTMAXES,
    &SC_WINOGRADS,  &SC_WINDOWS,        &SC_CELLS, &SC_CHAINS, &SC_RANDOMS,
    &SC_UNPACKINGS, &SC_QUANTIZED_DOTS, NULL};
