/* imported.h: an ONNX file as a session's model. */
#ifndef SC_IMPORTED_H
#define SC_IMPORTED_H

#include "train/session.h"

static inline bool sc_is_onnx_path(const char *model) {
    return model && sc_path_ends_with(model, ".onnx") && !sc_path_is_folder(model);
}

/* predict_onnx.c: writes the outputs of the file that the setting "model" names. */
scull_status sc_predict_with_onnx(sc_session *s, const char *path);

#endif
