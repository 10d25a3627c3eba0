/* wire.h: messages from their bytes. All that is unpacked lasts as long as the model. */
#ifndef SC_ONNX_WIRE_H
#define SC_ONNX_WIRE_H

#include "onnx.pb-c.h"
#include "onnx/onnx.h"

enum { SC_GRAPH_FIELD = 7, SC_INITIALIZER_FIELD = 5, SC_RAW_DATA_FIELD = 9 };
enum { /* an attribute's type */
       SC_ONNX_FLOAT = 1,
       SC_ONNX_INT,
       SC_ONNX_STRING,
       SC_ONNX_TENSOR,
       SC_ONNX_GRAPH,
       SC_ONNX_FLOATS,
       SC_ONNX_INTS,
       SC_ONNX_STRINGS
};

/* Each occurrence of a field of bytes. protobuf-c would copy them; these point into the message. */
typedef struct sc_spans {
    uint64_t field;
    int64_t count;
    ProtobufCBinaryData *items;
} sc_spans;

/* wire.c. `message` is the address of a pointer to that type. It lacks the field of `in_place`,
 * which may be NULL. */
scull_status sc_onnx_unpack(scull_onnx *onnx, const ProtobufCMessageDescriptor *type,
                            ProtobufCBinaryData bytes, sc_spans *in_place, void *message);
/* SCULL_ERR_DATA, with a message that names the file. */
scull_status sc_onnx_malformed(const scull_onnx *onnx, const char *format, ...) SC_PRINTF(2, 3);

/* tensor.c: sets the name, the kind, the type and the data. */
scull_status sc_onnx_read_tensor(scull_onnx *onnx, ProtobufCBinaryData bytes, sc_onnx_value *value);

#endif
