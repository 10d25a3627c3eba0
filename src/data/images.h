/* images.h: a folder of images as a dataset. Each file is checked once, when the folder is opened,
 * and is decoded again for each batch that has it, so memory does not grow with the images. */
#ifndef SC_IMAGES_H
#define SC_IMAGES_H

#include "base/os.h"
#include "base/pool.h"
#include "data/reader.h"
#include "formats/image.h"

typedef struct sc_image_file {
    const char *name;  /* its path within the folder */
    const char *label; /* the subfolder that it is under, or NULL */
    sc_image_format format;
    scull_status status; /* of the check */
    sc_image_facts facts;
    uint64_t checksum;
} sc_image_file;

typedef struct sc_images {
    const scull_host *host;
    const char *folder; /* NULL for a single file, whose name is its path */
    sc_image_file *files;
    int64_t count, capacity;
    sc_image_rules rules;
    unsigned augment;
    uint64_t seed;
    sc_pool *pool;
    sc_monitor turn; /* for the pool: training and evaluation each have a loader */
} sc_images;

/* Whether it is one image, or a folder with no arrays in it. */
scull_status sc_may_be_images(const scull_host *host, const char *path, bool *may_be);
sc_path sc_image_path(const sc_images *images, const sc_image_file *file);
/* Adds the name of each subfolder in the summary's target. */
scull_status sc_list_image_classes(const sc_summary *summary, sc_names *classes);

/* image_splits.c. Gives the folder that holds the classes: the request's, or one of its splits. */
scull_status sc_find_image_split(sc_dataset *data, const sc_data_request *request,
                                 const sc_schema *schema, const char **folder);
#define SC_JUNK_FOLDERS "__MACOSX|@eaDir" /* of archives and file servers */

/* image_samples.c. Any thread may call it. */
scull_status sc_read_images(sc_images *images, const sc_selection *selection);

#endif
