/* profile.h: bench --profile, the time and speed of each kernel of a step. */
#ifndef SC_PROFILE_H
#define SC_PROFILE_H

#include "train/session.h"

/* Takes more steps on that batch, and adds the profile to the session's results. The model must
 * have taken one already, so that every step runs the same kernels. */
scull_status sc_profile(sc_session *s, const sc_batch *batch);

#endif
