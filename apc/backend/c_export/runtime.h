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

/* ---- The rest is private ---- */

#define APC_FORMAT(text, first) __attribute__((format(printf, text, first)))

typedef struct {
  void *data;
  size_t capacity;
} apc_buffer;

/* The first words of the frame and of the plan: see the .apc format's reference. */
enum {
  APC_FRAME_POOL, APC_FRAME_WEIGHTS, APC_FRAME_ARENA, APC_FRAME_PLAN, APC_FRAME_STATUS,
  APC_FRAME_TENSORS
};
enum { APC_PLAN_THREADS, APC_PLAN_ARENA_BYTES, APC_PLAN_SHAPES };

/* How a context holds its weights. */
typedef enum { APC_OWN, APC_SHARED, APC_MAPPED } apc_holding;

struct apc_context {
  const apc_model *model;
  int input_count, tensor_count; /* with the state, which ends both the inputs and the outputs */
  void *weights, *pool;
  apc_holding holding;
  void **frame, **weight_table;
  int64_t *plan, *status;
  apc_tensor *tensors; /* the inputs, then the outputs */
  apc_buffer *buffers; /* one for each tensor */
  apc_buffer *lent;    /* where the last run left each output */
  apc_buffer arena;
  apc_error *error; /* of the run in progress */
};

struct apc_output {
  bool is_late;      /* whether the run itself makes room for it */
  unsigned squeezed; /* a bit for each axis that it loses where that is 1 */
};

struct apc_message {
  const char *const *parts; /* a value goes between each and the next */
  int part_count;
  int values;        /* the first of their words, in the plan or in the status */
  const int *inputs; /* for a check, those whose shapes it starts with */
  int input_count;
};

struct apc_state {
  int weight; /* the one that is its initial value */
  int64_t shape[APC_MAX_RANK];
};

/* The one copy of a model's weights that its contexts use. */
struct apc_shared {
  pthread_mutex_t lock;
  void *weights;
  int users;
};

struct apc_code {
  const char *id; /* which the weights file ends with */
  size_t weight_bytes;
  uint64_t checksum[2][APC_LANES];
  struct apc_shared *shared;
  int weight_count, state_count;
  size_t plan_words, status_words;
  const size_t *weight_offsets;
  const struct apc_state *state;
  const struct apc_output *outputs;
  const struct apc_message *checks, *failures;
  const char *(*missing_feature)(void);
  int64_t (*pool_bytes)(int64_t threads);
  void (*start)(void *pool, int64_t threads);
  void (*stop)(void *pool);
  int64_t (*plan)(int64_t *plan);
  int64_t (*run)(void **frame);
};

/* Appends to the message. It gives false, for a caller that fails to return. */
APC_FORMAT(2, 3) static inline bool apc_say(apc_error *error, const char *format, ...) {
  if (!error) return false;
  size_t used = strlen(error->message);
  va_list values;
  va_start(values, format);
  vsnprintf(error->message + used, sizeof error->message - used, format, values);
  va_end(values);
  return false;
}

static inline void apc_say_shape(apc_context *c, const char *before, int input) {
  const apc_tensor *x = &c->tensors[input];
  const char *role = input < c->model->input_count ? "input" : "state";
  apc_say(c->error, "%s%s '%s' has shape (", before, role, c->model->inputs[input].name);
  for (int axis = 0; axis < x->rank; axis++)
    apc_say(c->error, "%s%lld", axis ? ", " : "", (long long)x->shape[axis]);
  apc_say(c->error, "%s)", x->rank == 1 ? "," : "");
}

static inline bool apc_refuse(apc_context *c, const char *reason) {
  apc_say(c->error, "%s", reason);
  for (int i = 0; i < c->input_count; i++) apc_say_shape(c, i ? " and " : "; ", i);
  return false;
}

static inline bool apc_explain(apc_context *c, const struct apc_message *message,
                               const int64_t *words) {
  for (int i = 0; i < message->input_count; i++)
    apc_say_shape(c, i ? " and " : "", message->inputs[i]);
  apc_say(c->error, "%s%s", message->input_count ? ", but " : "", message->parts[0]);
  for (int i = 1; i < message->part_count; i++)
    apc_say(c->error, "%lld%s", (long long)words[message->values + i - 1], message->parts[i]);
  return false;
}

static inline int64_t apc_element_bytes(apc_dtype dtype) {
  static const int64_t bytes[] = {1, 1, 1, 4, 8, 2, 2, 4, 8};
  return bytes[dtype];
}

APC_API size_t apc_bytes(const apc_tensor *tensor) {
  size_t bytes = (size_t)apc_element_bytes(tensor->dtype);
  for (int axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

/* Whether no size is negative, and the bytes can be counted even with 1 in place of each 0. */
static inline bool apc_is_addressable(const apc_tensor *tensor) {
  int64_t room = INT64_MAX / apc_element_bytes(tensor->dtype);
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->shape[axis] < 0) return false;
    if (tensor->shape[axis] > 0) room /= tensor->shape[axis];
  }
  return room > 0;
}

/* Keeps no content. The old memory is freed first, so that both are never held. */
static inline bool apc_reserve(apc_buffer *buffer, size_t bytes) {
  if (buffer->data && bytes <= buffer->capacity) return true;
  free(buffer->data);
  bytes = (bytes / APC_ALIGNMENT + 1) * APC_ALIGNMENT;
  buffer->data = aligned_alloc(APC_ALIGNMENT, bytes);
  buffer->capacity = buffer->data ? bytes : 0;
  return buffer->data != NULL;
}

static inline size_t apc_file_bytes(const struct apc_code *code) {
  return code->weight_bytes + strlen(code->id);
}

/* Fletcher's two sums, in lanes. Each word's high half is folded into its low half first, or a
 * change in a top bit would soon be carried out of the second sum. */
static inline bool apc_is_intact(const struct apc_code *code, const void *weights) {
  typedef uint64_t lanes __attribute__((vector_size(8 * APC_LANES), may_alias));
  const lanes *words = (const lanes *)weights;
  lanes sums[2] = {{0}, {0}};
  for (size_t i = 0; i < code->weight_bytes / sizeof(lanes); i++) {
    sums[0] += words[i] ^ (words[i] >> 32);
    sums[1] += sums[0];
  }
  return !memcmp(sums, code->checksum, sizeof sums);
}

/* These two give 0, or an errno. They leave the weights NULL if the file ends early. */

static inline int apc_map_file(apc_context *c, int file, size_t bytes) {
  void *mapped = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  if (mapped == MAP_FAILED) return errno;
  c->weights = mapped;
  return 0;
}

static inline int apc_read_file(apc_context *c, int file, size_t bytes) {
  apc_buffer copy = {NULL, 0};
  if (!apc_reserve(&copy, bytes)) return ENOMEM;
  for (size_t done = 0; done < bytes;) {
    ssize_t count = read(file, (char *)copy.data + done, bytes - done);
    if (count > 0) {
      done += (size_t)count;
    } else if (count == 0 || errno != EINTR) {
      int problem = count ? errno : 0;
      free(copy.data);
      return problem;
    }
  }
  c->weights = copy.data;
  return 0;
}

/* Checked weights are all the same. In a forked child the lock may be held for ever, so a context
 * that does not get it keeps its own. */
static inline void apc_share_weights(apc_context *c) {
  struct apc_shared *shared = c->model->code->shared;
  void *own = c->weights;
  if (pthread_mutex_trylock(&shared->lock)) return;
  if (shared->users++ == 0) shared->weights = own;
  c->weights = shared->weights;
  pthread_mutex_unlock(&shared->lock);
  c->holding = APC_SHARED;
  if (own != c->weights) free(own);
}

static inline void apc_drop_weights(apc_context *c) {
  struct apc_shared *shared = c->model->code->shared;
  int others = 0;
  if (c->holding == APC_SHARED) {
    pthread_mutex_lock(&shared->lock);
    others = --shared->users;
    pthread_mutex_unlock(&shared->lock);
  }
  if (c->holding == APC_MAPPED) munmap(c->weights, apc_file_bytes(c->model->code));
  else if (!others) free(c->weights);
}

static inline bool apc_load_weights(apc_context *c, const char *path, apc_error *error) {
  const struct apc_code *code = c->model->code;
  struct stat status;
  size_t bytes = apc_file_bytes(code);
  int file = open(path, O_RDONLY), problem = 0;
  if (file < 0 || fstat(file, &status)) problem = errno;
  else if ((size_t)status.st_size == bytes)
    problem = (c->holding == APC_MAPPED ? apc_map_file : apc_read_file)(c, file, bytes);
  if (file >= 0) close(file);
  if (problem) return apc_say(error, "cannot read %s: %s", path, strerror(problem));
  if (!c->weights || memcmp((char *)c->weights + code->weight_bytes, code->id, strlen(code->id)))
    return apc_say(error, "%s is cut short, or is not the weights of this build", path);
  if (!apc_is_intact(code, c->weights))
    return apc_say(error, "%s is damaged: it does not match its checksum", path);
  if (c->holding == APC_OWN) apc_share_weights(c);
  return true;
}

APC_API void apc_reset(apc_context *c) {
  for (int i = c->model->input_count; i < c->input_count; i++) {
    const struct apc_state *initial = &c->model->code->state[i - c->model->input_count];
    apc_tensor *x = &c->tensors[i];
    x->data = c->weight_table[initial->weight];
    x->dtype = c->model->inputs[i].dtype;
    x->rank = c->model->inputs[i].rank;
    memcpy(x->shape, initial->shape, sizeof x->shape);
  }
}

static inline bool apc_start(apc_context *c, int threads, apc_error *error) {
  const struct apc_code *code = c->model->code;
  size_t tensors = (size_t)c->tensor_count;
  size_t pool_bytes = (size_t)code->pool_bytes(threads);
  apc_buffer pool = {NULL, 0};
  /* calloc may give NULL for a count of 0. */
  c->frame = (void **)calloc(APC_FRAME_TENSORS + tensors, sizeof(void *));
  c->weight_table = (void **)calloc((size_t)code->weight_count + 1, sizeof(void *));
  c->plan = (int64_t *)calloc(code->plan_words, sizeof(int64_t));
  c->status = (int64_t *)calloc(code->status_words, sizeof(int64_t));
  c->tensors = (apc_tensor *)calloc(tensors + 1, sizeof(apc_tensor));
  c->buffers = (apc_buffer *)calloc(tensors + 1, sizeof(apc_buffer));
  c->lent = (apc_buffer *)calloc(tensors + 1, sizeof(apc_buffer));
  if (!c->frame || !c->weight_table || !c->plan || !c->status || !c->tensors || !c->buffers ||
      !c->lent || !apc_reserve(&pool, pool_bytes))
    return apc_say(error, "there is not enough memory");
  c->pool = memset(pool.data, 0, pool_bytes);
  for (int i = 0; i < code->weight_count; i++)
    c->weight_table[i] = (char *)c->weights + code->weight_offsets[i];
  c->frame[APC_FRAME_POOL] = c->pool;
  c->frame[APC_FRAME_WEIGHTS] = c->weight_table;
  c->frame[APC_FRAME_PLAN] = c->plan;
  c->frame[APC_FRAME_STATUS] = c->status;
  c->plan[APC_PLAN_THREADS] = threads;
  code->start(c->pool, threads);
  apc_reset(c);
  return true;
}

static inline apc_context *apc_create(const apc_model *model, const char *weights, int threads,
                                      bool mapped, apc_error *error) {
  const char *feature = model->code->missing_feature();
  apc_context *c = NULL;
  if (error) error->message[0] = '\0';
  if (feature) {
    apc_say(error, "the model needs %s, which this processor lacks", feature);
  } else if (threads < 1 || threads > APC_MAX_THREADS) {
    apc_say(error, "threads is %d, but must be from 1 to %d", threads, APC_MAX_THREADS);
  } else if (!(c = (apc_context *)calloc(1, sizeof *c))) {
    apc_say(error, "there is not enough memory");
  } else {
    c->model = model;
    c->input_count = model->input_count + model->code->state_count;
    c->tensor_count = c->input_count + model->output_count + model->code->state_count;
    c->holding = mapped ? APC_MAPPED : APC_OWN;
    if (apc_load_weights(c, weights, error) && apc_start(c, threads, error)) return c;
  }
  apc_close(c);
  return NULL;
}

APC_API apc_context *apc_open(const apc_model *model, const char *weights, int threads,
                              apc_error *error) {
  return apc_create(model, weights, threads, false, error);
}

APC_API apc_context *apc_open_mapped(const apc_model *model, const char *weights, int threads,
                                     apc_error *error) {
  return apc_create(model, weights, threads, true, error);
}

APC_API void apc_close(apc_context *c) {
  if (!c) return;
  if (c->pool) c->model->code->stop(c->pool);
  if (c->weights) apc_drop_weights(c);
  for (int i = 0; c->buffers && i < c->tensor_count; i++) free(c->buffers[i].data);
  free(c->arena.data);
  free(c->lent);
  free(c->buffers);
  free(c->tensors);
  free(c->status);
  free(c->plan);
  free(c->weight_table);
  free(c->frame);
  free(c->pool);
  free(c);
}

static inline bool apc_accept(apc_context *c, const apc_tensor *inputs, int count) {
  if (count != c->model->input_count)
    return apc_say(c->error, "the model has %d inputs, but was given %d", c->model->input_count,
                   count);
  for (int i = 0; i < count; i++) {
    const apc_spec *spec = &c->model->inputs[i];
    const apc_tensor *x = &inputs[i];
    const char *fault = x->dtype != spec->dtype    ? "another dtype"
                        : x->rank != spec->rank    ? "another rank"
                        : !apc_is_addressable(x)   ? "a negative or too large size"
                        : !x->data && apc_bytes(x) ? "no data"
                                                   : NULL;
    if (fault)
      return apc_say(c->error, "input '%s' has %s; the model takes %s", spec->name, fault,
                     spec->text);
    c->tensors[i] = *x;
  }
  return true;
}

/* Kernels need aligned elements, and the run overwrites or frees the last one's outputs. */
static inline bool apc_needs_copy(const apc_context *c, const apc_tensor *x) {
  for (int i = 0; i < c->model->output_count; i++)
    if ((uintptr_t)x->data - (uintptr_t)c->lent[i].data < c->lent[i].capacity) return true;
  return (uintptr_t)x->data % (uintptr_t)apc_element_bytes(x->dtype) != 0;
}

/* The outputs' shapes follow the inputs'. A late one's is there only after the run. */
static inline void apc_read_output_shapes(apc_context *c) {
  const int64_t *shape = c->plan + APC_PLAN_SHAPES;
  for (int i = 0; i < c->input_count; i++) shape += c->tensors[i].rank;
  for (int i = 0; i < c->tensor_count - c->input_count; i++) {
    apc_tensor *y = &c->tensors[c->input_count + i];
    y->dtype = c->model->outputs[i].dtype;
    y->rank = c->model->outputs[i].rank;
    for (int axis = 0; axis < y->rank; axis++) y->shape[axis] = *shape++;
  }
}

static inline bool apc_plan_sizes(apc_context *c) {
  int64_t *shape = c->plan + APC_PLAN_SHAPES;
  for (int i = 0; i < c->input_count; i++)
    for (int axis = 0; axis < c->tensors[i].rank; axis++) *shape++ = c->tensors[i].shape[axis];
  int64_t check = c->model->code->plan(c->plan);
  if (check < 0) return apc_refuse(c, "a size in the model would be out of range");
  if (check > 0) return apc_explain(c, &c->model->code->checks[check - 1], c->plan);
  apc_read_output_shapes(c);
  return true;
}

static inline bool apc_place_input(apc_context *c, int i) {
  apc_tensor *x = &c->tensors[i];
  if (i >= c->model->input_count || !apc_needs_copy(c, x)) return true;
  if (!apc_reserve(&c->buffers[i], apc_bytes(x))) return false;
  x->data = memcpy(c->buffers[i].data, x->data, apc_bytes(x));
  return true;
}

/* A late output gets an address too, which it keeps if it turns out to be empty. */
static inline bool apc_place_output(apc_context *c, int i) {
  apc_tensor *y = &c->tensors[i];
  bool is_late = c->model->code->outputs[i - c->input_count].is_late;
  if (!is_late && !apc_is_addressable(y)) return false;
  if (!apc_reserve(&c->buffers[i], is_late ? 0 : apc_bytes(y))) return false;
  y->data = c->buffers[i].data;
  return true;
}

/* The inputs come first, since one may be in the memory that an output had. */
static inline bool apc_fill_frame(apc_context *c) {
  for (int i = 0; i < c->tensor_count; i++) {
    if (!(i < c->input_count ? apc_place_input(c, i) : apc_place_output(c, i)))
      return apc_refuse(c, "there is not enough memory");
    c->frame[APC_FRAME_TENSORS + i] = (void *)(uintptr_t)c->tensors[i].data;
  }
  if (!apc_reserve(&c->arena, (size_t)c->plan[APC_PLAN_ARENA_BYTES]))
    return apc_refuse(c, "there is not enough memory");
  c->frame[APC_FRAME_ARENA] = c->arena.data;
  return true;
}

static inline void apc_squeeze(apc_tensor *y, unsigned axes) {
  int kept = 0;
  for (int axis = 0; axis < y->rank; axis++)
    if (y->shape[axis] != 1 || !(axes >> axis & 1)) y->shape[kept++] = y->shape[axis];
  y->rank = kept;
}

/* The run has left a late output's shape in the plan, and its address in the frame. */
static inline void apc_collect(apc_context *c) {
  apc_read_output_shapes(c);
  for (int i = 0; i < c->tensor_count - c->input_count; i++) {
    apc_tensor *y = &c->tensors[c->input_count + i];
    const void *data = c->frame[APC_FRAME_TENSORS + c->input_count + i];
    if (data) y->data = data;
    apc_squeeze(y, c->model->code->outputs[i].squeezed);
    c->lent[i].data = (void *)(uintptr_t)y->data;
    c->lent[i].capacity = apc_bytes(y);
  }
}

/* The state that the run gave becomes the next one's input: all of it, or none. */
static inline bool apc_keep_state(apc_context *c) {
  int count = c->model->code->state_count;
  int first_output = c->tensor_count - count;
  for (int i = first_output; i < c->tensor_count; i++) {
    apc_tensor *y = &c->tensors[i];
    if (y->data == c->buffers[i].data) continue;
    /* It is late, and so in a growable buffer that the next run overwrites. */
    if (!apc_reserve(&c->buffers[i], apc_bytes(y)))
      return apc_refuse(c, "there is not enough memory");
    y->data = memcpy(c->buffers[i].data, y->data, apc_bytes(y));
  }
  for (int i = 0; i < count; i++) {
    int input = c->model->input_count + i;
    apc_buffer spare = c->buffers[input];
    c->tensors[input] = c->tensors[first_output + i];
    c->buffers[input] = c->buffers[first_output + i];
    c->buffers[first_output + i] = spare;
  }
  return true;
}

APC_API const apc_tensor *apc_run(apc_context *c, const apc_tensor *inputs, int input_count,
                                  apc_error *error) {
  c->error = error;
  if (error) error->message[0] = '\0';
  if (!apc_accept(c, inputs, input_count) || !apc_plan_sizes(c) || !apc_fill_frame(c)) return NULL;
  int64_t failure = c->model->code->run(c->frame);
  if (failure) {
    apc_explain(c, &c->model->code->failures[failure - 1], c->status);
    return NULL;
  }
  apc_collect(c);
  return apc_keep_state(c) ? c->tensors + c->input_count : NULL;
}
