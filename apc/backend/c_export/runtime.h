/* ---- A run: checking its inputs, planning it, and handing its outputs over ---- */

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
