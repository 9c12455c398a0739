#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Define this as nothing in one file, to get symbols that another language can call. */
#ifndef APC_API
#define APC_API static inline
#endif

/* ---- The interface ---- */

/* A bool is one byte, 0 or 1. The two half types are their bits, as uint16_t. */
typedef enum {
  APC_BOOL, APC_UINT8, APC_INT8, APC_INT32, APC_INT64,
  APC_FLOAT16, APC_BFLOAT16, APC_FLOAT32, APC_FLOAT64
} apc_dtype;

/* Row-major, with no gaps. */
typedef struct {
  const void *data;
  apc_dtype dtype;
  int rank;
  int64_t shape[APC_MAX_RANK];
} apc_tensor;

typedef struct {
  const char *name;
  apc_dtype dtype;
  int rank;                    /* an output of a run may have less, if the model squeezes it */
  int64_t shape[APC_MAX_RANK]; /* -1 where a size varies */
  const char *text;            /* such as "x: float32 [S0, 3, 48, S1]" */
} apc_spec;

typedef struct {
  int input_count, output_count;
  const apc_spec *inputs, *outputs;
  const struct apc_code *code; /* private */
} apc_model;

typedef struct {
  char message[1024];
} apc_error;

/* Owns threads, scratch memory, outputs and the model's state, for one run at a time. */
typedef struct apc_context apc_context;

/* Reads and checks the weights file, and starts the threads; the caller's counts as one. On failure
 * this gives NULL, and says why in `error` unless that is NULL. */
APC_API apc_context *apc_open(const apc_model *model, const char *weights, int threads,
                              apc_error *error);

/* As apc_open, but processes share the file's pages. Nothing may write into it until the close. */
APC_API apc_context *apc_open_mapped(const apc_model *model, const char *weights, int threads,
                                     apc_error *error);

/* Takes the inputs in the model's order, and gives its `output_count` outputs, which are valid
 * until the context's next run or its close. They may be inputs of that run. On failure this gives
 * NULL, and the context stays usable, with its state as it was. */
APC_API const apc_tensor *apc_run(apc_context *context, const apc_tensor *inputs, int input_count,
                                  apc_error *error);

/* Goes back to the state that the context was opened with. */
APC_API void apc_reset(apc_context *context);

/* Ends the threads and frees everything. NULL is ignored. */
APC_API void apc_close(apc_context *context);

/* The size of the data of an output, or of an input that a run has accepted. */
APC_API size_t apc_bytes(const apc_tensor *tensor);
