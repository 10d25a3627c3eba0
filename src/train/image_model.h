/* image_model.h: what a model wants of its images: from the options, else from the model, else from
 * a configuration file beside it, else as is usual for ImageNet. */
#ifndef SC_IMAGE_MODEL_H
#define SC_IMAGE_MODEL_H

#include "train/session.h"

scull_status sc_request_images(sc_session *s, sc_data_use use, sc_image_request *request);
/* Once data is open: refuses options for images that do not apply, or that differ from a run's. */
scull_status sc_check_image_options(sc_session *s, const sc_dataset *data, sc_data_use use);

#endif
