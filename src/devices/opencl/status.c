#include "devices/opencl/opencl.h"

#define NAMED(code)                                                                                \
    { code, #code }

static const struct {
    cl_int code;
    const char *name;
} names[] = {NAMED(CL_DEVICE_NOT_AVAILABLE),
             NAMED(CL_COMPILER_NOT_AVAILABLE),
             NAMED(CL_OUT_OF_RESOURCES),
             NAMED(CL_PROFILING_INFO_NOT_AVAILABLE),
             NAMED(CL_BUILD_PROGRAM_FAILURE),
             NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
             NAMED(CL_INVALID_VALUE),
             NAMED(CL_INVALID_DEVICE),
             NAMED(CL_INVALID_CONTEXT),
             NAMED(CL_INVALID_COMMAND_QUEUE),
             NAMED(CL_INVALID_MEM_OBJECT),
             NAMED(CL_INVALID_BINARY),
             NAMED(CL_INVALID_BUILD_OPTIONS),
             NAMED(CL_INVALID_KERNEL_ARGS),
             NAMED(CL_INVALID_WORK_GROUP_SIZE),
             NAMED(CL_INVALID_WORK_ITEM_SIZE),
             NAMED(CL_INVALID_GLOBAL_WORK_SIZE),
             NAMED(CL_INVALID_OPERATION)};

scull_status sc_opencl_check(const scull_host *host, const char *call, cl_int code) {
    if (code == CL_SUCCESS) return SCULL_OK;
    /* A driver may put off allocating until a buffer is first used, so any call can give these. */
    if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY)
        return sc_fail(host, SCULL_ERR_MEMORY,
                       "out of memory: OpenCL's %s found no room on the %s; use a smaller batch or "
                       "model",
                       call, code == CL_OUT_OF_HOST_MEMORY ? "host" : "device");
    const char *name = "an error";
    for (int i = 0; i < SC_COUNT(names); i++)
        if (names[i].code == code) name = names[i].name;
    return sc_fail(host, SCULL_ERR_DEVICE, "opencl: %s gave %s (%d)", call, name, (int)code);
}
