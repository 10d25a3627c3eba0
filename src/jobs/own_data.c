#include "jobs/own_data.h"

#include "base/file.h"
#include "formats/quote.h"

#include <string.h>

enum { MOST_ARRAYS = 64, SPOOL_BYTES = 64 << 20 };

/* One of the arrays, on its way. */
typedef struct column {
    scull_operand layout;
    const char *data;
    char *dense; /* room for a copy, if it has strides; else NULL */
    sc_writer spool;
} column;

static scull_status check(const scull_data *data, const char *what, int64_t index,
                          sc_arrays *arrays, column *c) {
    const scull_host *host = arrays->region.host;
    const scull_tensor *tensor = &data->arrays[index];
    const char *name = data->names[index];
    for (int64_t i = 0; name && i < index; i++)
        if (!strcmp(name, data->names[i])) name = NULL;
    if (!name)
        return sc_fail(host, SCULL_ERR_USAGE, "%s: array %" PRId64 " needs a name of its own", what,
                       index);
    sc_path label = sc_path_format("%s: '%s'", what, sc_printable_of(name).chars);
    SC_TRY(sc_check_tensor(host, label.chars, tensor, &c->layout));
    if (tensor->device_type > 1 || !c->layout.rank || (!tensor->data && sc_elements(&c->layout)))
        return sc_fail(host, SCULL_ERR_USAGE,
                       "%s must be in the host's memory, with the samples on its first axis",
                       label.chars);
    c->data = sc_tensor_data(tensor);
    if (sc_is_dense(&c->layout)) return SCULL_OK;
    c->dense = sc_region_alloc(&arrays->region, (size_t)sc_bytes(&c->layout), 1);
    return c->dense ? SCULL_OK : SCULL_ERR_MEMORY;
}

static scull_operand first_samples(const column *c, int64_t samples) {
    scull_operand type = c->layout;
    type.shape[0] = samples;
    return sc_dense(type.dtype, type.rank, type.shape);
}

static const char *densely(const column *c, int64_t samples) {
    if (!c->dense) return c->data;
    scull_operand to = first_samples(c, samples), from = c->layout;
    from.shape[0] = samples;
    sc_copy_elements(&to, c->dense, &from, c->data);
    return c->dense;
}

static scull_status read_to_end(const scull_data *data, const char *what, const scull_host *host,
                                column *columns, int64_t *samples) {
    for (int64_t count; (count = data->read(data->user)); *samples += count)
        for (column *c = columns; c < columns + data->count; c++) {
            if (count < 0 || count > c->layout.shape[0])
                return sc_fail(host, SCULL_ERR_DATA, "%s: after %" PRId64 " samples, its reader %s",
                               what, *samples,
                               count < 0 ? "failed" : "gave more than the arrays have room for");
            scull_operand part = first_samples(c, count);
            sc_writer_put(&c->spool, densely(c, count), sc_bytes(&part));
            SC_TRY(c->spool.status);
        }
    return SCULL_OK;
}

static scull_status take(const scull_data *data, const char *what, sc_arrays *arrays,
                         column *columns) {
    int64_t read = 0;
    for (int64_t i = 0; i < data->count; i++) SC_TRY(check(data, what, i, arrays, &columns[i]));
    if (data->read) SC_TRY(read_to_end(data, what, arrays->region.host, columns, &read));
    for (int64_t i = 0; i < data->count; i++) {
        column *c = &columns[i];
        int64_t samples = data->read ? read : c->layout.shape[0];
        sc_blob spooled = {0};
        if (data->read) SC_TRY(sc_arrays_finish_spool(arrays, &c->spool, &spooled));
        SC_TRY(sc_arrays_add(arrays, (sc_array){data->names[i], sc_element_of(c->layout.dtype),
                                                first_samples(c, samples),
                                                data->read ? spooled.data : densely(c, samples)}));
    }
    return SCULL_OK;
}

scull_status sc_take_own_data(const scull_data *data, const char *what, sc_arrays *arrays) {
    const scull_host *host = arrays->region.host;
    if (data->count < 1 || data->count > MOST_ARRAYS || !data->names || !data->arrays)
        return sc_fail(host, SCULL_ERR_USAGE, "%s: it needs from 1 to %d arrays, and their names",
                       what, MOST_ARRAYS);
    column *columns = sc_alloc(host, (size_t)data->count, sizeof *columns);
    if (!columns) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; data->read && i < data->count; i++)
        sc_writer_spool(&columns[i].spool, host, SPOOL_BYTES);
    scull_status status = take(data, what, arrays, columns);
    for (int64_t i = 0; data->read && i < data->count; i++) sc_writer_close(&columns[i].spool);
    sc_free(host, columns);
    return status;
}
