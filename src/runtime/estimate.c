#include "runtime/estimate.h"

#include "devices/cpu/cpu.h"
#include "devices/devices.h"
#include "runtime/context.h"

bool sc_is_cpu(const scull_context *context) {
    return context->device->kernels == sc_cpu_device.kernels;
}

/* Each thread would pack for itself. */
static void forget_what_is_packed(void *cpu) { ((sc_cpu *)cpu)->launches++; }

void sc_start_estimating(scull_context *context, sc_pool_estimate *estimate, int threads) {
    sc_cpu *cpu = context->device_state;
    *estimate = (sc_pool_estimate){threads, forget_what_is_packed, cpu, 0};
    sc_pool_set_estimate(cpu->pool, estimate);
}

void sc_stop_estimating(scull_context *context) {
    sc_pool_set_estimate(((sc_cpu *)context->device_state)->pool, NULL);
}
