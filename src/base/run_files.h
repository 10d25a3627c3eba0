/* run_files.h: the names of a run's own files, which docs/reference/formats.md describes. */
#ifndef SC_RUN_FILES_H
#define SC_RUN_FILES_H

#define SC_RUN_FORMAT "scull-run"                /* the "format" of SC_RUN_FILE */
#define SC_WEIGHTS_CHECKSUM_KEY "scull.checksum" /* in the metadata of SC_MODEL_FILE */

#define SC_RUN_FILE "run.json"
#define SC_METRICS_FILE "metrics.jsonl"
#define SC_EVENTS_PREFIX "events.out.tfevents."
#define SC_MODEL_FILE "model.safetensors"
#define SC_FROZEN_FILE "frozen.safetensors"
#define SC_CHECKPOINT_FILE "checkpoint.safetensors"
#define SC_PREVIOUS_FILE "checkpoint.previous.safetensors"
#define SC_BEST_FILE "checkpoint.best.safetensors"
#define SC_INITIAL_FILE "checkpoint.initial.safetensors"
#define SC_PRECOMPUTED_FILE "precomputed.json"

/* Copies, which SC_RUN_FILE lists where the run has them. */
#define SC_TOKENIZER_FILE "tokenizer.json"
#define SC_ONNX_FOLDER "onnx/" /* the model, and its external data */
#define SC_ONNX_FILE SC_ONNX_FOLDER "model.onnx"

#endif
