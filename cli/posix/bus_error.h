/* bus_error.h: the command has large files mapped, so it names one that fails under it. */
#ifndef BUS_ERROR_H
#define BUS_ERROR_H

/* From now on, SIGBUS within a mapped file ends the process with a message and a failure. */
void explain_bus_errors(void);

#endif
