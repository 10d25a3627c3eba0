/* devices.h: the devices that are built in. */
#ifndef SC_DEVICES_H
#define SC_DEVICES_H

#include <scull/device.h>

extern const scull_device sc_cpu_device, sc_ref_device, sc_cuda_device;

#endif
