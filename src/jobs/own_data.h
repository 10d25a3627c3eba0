/* own_data.h: a program's data, as the arrays that a file would have given. */
#ifndef SC_OWN_DATA_H
#define SC_OWN_DATA_H

#include "formats/array.h"

/* Dense arrays are not copied. `what` starts the messages. `arrays` must be freed, whatever failed.
 */
scull_status sc_take_own_data(const scull_data *data, const char *what, sc_arrays *arrays);

#endif
