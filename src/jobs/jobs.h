/* jobs.h: the commands. Each is one file here, and a row in job.c. */
#ifndef SC_JOBS_H
#define SC_JOBS_H

#include "run/setup.h"

#define SC_REPORT_FILE "report.html"

scull_status sc_run_train(const sc_invocation *call);
scull_status sc_run_eval(const sc_invocation *call);
scull_status sc_run_predict(const sc_invocation *call);
scull_status sc_run_generate(const sc_invocation *call);
scull_status sc_run_export(const sc_invocation *call);
scull_status sc_run_inspect(const sc_invocation *call);
scull_status sc_run_bench(const sc_invocation *call);
scull_status sc_run_report(const sc_invocation *call);
scull_status sc_run_preview(const sc_invocation *call);
scull_status sc_run_chat(const sc_invocation *call);

/* What `predict` does for an --out that ends in .jsonl. */
scull_status sc_answer_prompts(const sc_invocation *call);

/* What the replicas but the first do in `predict`: give it the rows of a run's sharded tables. */
scull_status sc_serve_prediction(const sc_invocation *call);

/* outputs.c: tells the job's guard which files its options name, before it reads anything. */
scull_status sc_guard_outputs(const sc_invocation *call);

#endif
