/* discover.c: finding the OpenCL devices, and what each can do. */
#include "base/list.h"
#include "base/number.h"
#include "base/os.h"
#include "base/shape.h"
#include "devices/opencl/opencl.h"

#include <CL/cl_ext.h>
#include <string.h>

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64, LARGEST_GROUP = 256, SMALL_GROUP = 64 };

typedef struct device_list {
    cl_device_id ids[MOST_DEVICES];
    int32_t count;
} device_list;

static scull_status add_devices(const scull_host *host, cl_platform_id platform,
                                cl_device_type type, device_list *list) {
    cl_uint found = 0, capacity = MOST_DEVICES - list->count;
    cl_int code =
        capacity ? clGetDeviceIDs(platform, type, capacity, list->ids + list->count, &found) : 0;
    if (code == CL_DEVICE_NOT_FOUND) return SCULL_OK;
    SC_TRY(sc_opencl_check(host, "clGetDeviceIDs", code));
    list->count += sc_min(found, capacity);
    return SCULL_OK;
}

/* GPUs come first, so that plain "opencl" is one if there is any. */
static scull_status list_devices(const scull_host *host, device_list *list) {
    static const cl_device_type types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR,
                                           CL_DEVICE_TYPE_CPU};
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    cl_int code = clGetPlatformIDs(MOST_PLATFORMS, platforms, &count);
    if (code != CL_PLATFORM_NOT_FOUND_KHR) SC_TRY(sc_opencl_check(host, "clGetPlatformIDs", code));
    list->count = 0;
    scull_status status = SCULL_OK; /* one broken driver must not hide the others */
    for (int t = 0; t < SC_COUNT(types); t++)
        for (int64_t i = 0; i < sc_min(count, MOST_PLATFORMS); i++) {
            scull_status own = add_devices(host, platforms[i], types[t], list);
            if (own) status = own;
        }
    if (list->count || status) return list->count ? SCULL_OK : status;
    return sc_fail(host, SCULL_ERR_DEVICE,
                   "there is no OpenCL device; install your GPU's OpenCL driver, or PoCL "
                   "(pocl-opencl-icd) to run on the CPU");
}

scull_status sc_opencl_count(const scull_host *host, int32_t *count) {
    device_list list;
    SC_TRY(list_devices(host, &list));
    *count = list.count;
    return SCULL_OK;
}

#define ASK(cl, property, answer)                                                                  \
    SC_TRY(sc_opencl_check((cl)->runner.host, "clGetDeviceInfo(" #property ")",                    \
                           clGetDeviceInfo((cl)->id, property, sizeof(answer), &(answer), NULL)))

static int32_t power_of_two_within(int64_t most) {
    int32_t power = 1;
    while (2 * power <= most) power *= 2;
    return power;
}

static scull_status read_limits(sc_opencl *cl) {
    cl_ulong largest_buffer, shared_bytes;
    cl_uint alignment_bits;
    cl_device_type type;
    cl_device_fp_config f32, f64;
    size_t largest_group, largest_dims[16], argument_bytes;
    ASK(cl, CL_DEVICE_MAX_MEM_ALLOC_SIZE, largest_buffer);
    ASK(cl, CL_DEVICE_TYPE, type);
    ASK(cl, CL_DEVICE_LOCAL_MEM_SIZE, shared_bytes);
    ASK(cl, CL_DEVICE_MEM_BASE_ADDR_ALIGN, alignment_bits);
    ASK(cl, CL_DEVICE_SINGLE_FP_CONFIG, f32);
    ASK(cl, CL_DEVICE_DOUBLE_FP_CONFIG, f64);
    ASK(cl, CL_DEVICE_MAX_WORK_GROUP_SIZE, largest_group);
    ASK(cl, CL_DEVICE_MAX_WORK_ITEM_SIZES, largest_dims);
    ASK(cl, CL_DEVICE_MAX_PARAMETER_SIZE, argument_bytes);
    cl->largest_buffer = (int64_t)largest_buffer;
    cl->alignment = sc_max(alignment_bits / 8, SC_ALIGNMENT);
    cl->build_options = f32 & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
                            ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
                            : "-cl-std=CL1.2 -w";
    /* A kernel with many registers may get only a quarter of the largest group, as on a Mali. */
    int64_t most = (int64_t)(largest_group < largest_dims[0] ? largest_group : largest_dims[0]);
    int64_t group = sc_min(sc_min(most, LARGEST_GROUP), sc_max(most / 4, SMALL_GROUP));
    cl->runner.target =
        (sc_source_target){.dialect = SC_OPENCL_C,
                           .has_f64 = f64 != 0,
                           .group_size = power_of_two_within(group),
                           .shared_bytes = sc_min((int64_t)shared_bytes, 1 << 16) / 2,
                           .argument_bytes = (int64_t)argument_bytes,
                           .small_space = SC_SMALL_SPACE,
                           .is_cpu = type & CL_DEVICE_TYPE_CPU};
    return SCULL_OK;
}

/* They can only be lowered: for a driver that promises too much, and for tests. */
static scull_status lower_limits(sc_opencl *cl) {
    enum { GROUP, BUFFER, F64, SMALL, CPU };
    sc_source_target *target = &cl->runner.target;
    const char *list = sc_environment("SCULL_OPENCL_LIMITS"), *text;
    for (sc_entry name; sc_next_pair(&list, &name, &text);) {
        int64_t value;
        int which = sc_index_in("group|buffer|f64|small|cpu", name.chars);
        if (which < 0 || !sc_parse_integer(text, &value) || value < (which < F64))
            return sc_fail(cl->runner.host, SCULL_ERR_USAGE,
                           "SCULL_OPENCL_LIMITS has '%.100s=%.100s', but takes a list such as "
                           "group=64,buffer=268435456,f64=0,small=0,cpu=0",
                           name.chars, text);
        if (which == F64) target->has_f64 = target->has_f64 && value;
        if (which == SMALL) target->small_space = sc_min(target->small_space, value);
        if (which == GROUP)
            target->group_size = power_of_two_within(sc_min(target->group_size, value));
        if (which == CPU) target->is_cpu = target->is_cpu && value;
        if (which == BUFFER) cl->largest_buffer = sc_min(cl->largest_buffer, value);
    }
    return SCULL_OK;
}

scull_status sc_opencl_discover(sc_opencl *cl) {
    const scull_host *host = cl->runner.host;
    device_list list;
    SC_TRY(list_devices(host, &list));
    if (cl->ordinal < 0 || cl->ordinal >= list.count)
        return sc_fail(host, SCULL_ERR_DEVICE, "there is no opencl:%d; use opencl:0 to opencl:%d",
                       (int)cl->ordinal, (int)list.count - 1);
    cl->id = list.ids[cl->ordinal];
    char name[1024], version[1024], driver[1024];
    cl_uint units;
    cl_bool is_little_endian;
    ASK(cl, CL_DEVICE_NAME, name);
    ASK(cl, CL_DEVICE_VERSION, version);
    ASK(cl, CL_DRIVER_VERSION, driver);
    ASK(cl, CL_DEVICE_MAX_COMPUTE_UNITS, units);
    ASK(cl, CL_DEVICE_ENDIAN_LITTLE, is_little_endian);
    if (!is_little_endian || !strncmp(version, "OpenCL 1.0", 10) ||
        !strncmp(version, "OpenCL 1.1", 10))
        return sc_fail(host, SCULL_ERR_DEVICE,
                       "%.200s has %.200s, but a little-endian device with OpenCL 1.2 is needed",
                       name, version);
    SC_TRY(read_limits(cl));
    SC_TRY(lower_limits(cl));
    sc_text_add(&cl->description, "%s, %.10s, %u compute unit%s%s", name, version, units,
                units == 1 ? "" : "s", cl->runner.target.has_f64 ? "" : ", no f64");
    sc_text_add(&cl->identity, "%s, %s, %s, %s", name, version, driver, cl->build_options);
    cl->runner.identity = sc_text_chars(&cl->identity);
    return cl->runner.identity && !cl->description.failed ? SCULL_OK : SCULL_ERR_MEMORY;
}
