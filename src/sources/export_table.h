/* export_table.h: what data/table.c does to a table's cells, as graphs for an exported file. */
#ifndef SC_EXPORT_TABLE_H
#define SC_EXPORT_TABLE_H

#include "data/schema.h"

/* `before` gets an input [batch, 1] for each column, and gives the model's. `after` gives the
 * model's outputs, a regression target in the target's own unit. */
void sc_build_table_graphs(const sc_schema *schema, scull_graph *before, scull_graph *after);

#endif
