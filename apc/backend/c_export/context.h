/* ---- The rest is private. First a context: its weights, its memory and its threads ---- */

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
