/* Runs any model once, on inputs and outputs that are files of raw elements.
 *
 *   apc build examples/demo_model -o model.o
 *   cc -I. examples/c/run.c model.o -lm -pthread -o run
 *   ./run model.weights image.bin 1,3,32,100
 *
 * Each input is a file and a shape, in the model's order. Output N is saved as outputN.bin. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { THREADS = 2 };

static void fail(const char *problem, const char *subject) {
  fprintf(stderr, "run: %s%s\n", problem, subject);
  exit(1);
}

static apc_tensor read_input(const apc_spec *spec, const char *path, const char *shape) {
  apc_tensor x = {NULL, spec->dtype, 0, {0}};
  for (char *end; *shape; shape = end + (*end == ',')) {
    if (x.rank == APC_MAX_RANK) fail("too many sizes for ", spec->text);
    x.shape[x.rank++] = strtoll(shape, &end, 10);
    if (end == shape) fail("expected a shape such as 1,3,32,100 for ", spec->text);
  }
  size_t bytes = apc_bytes(&x);
  void *data = malloc(bytes ? bytes : 1);
  FILE *file = fopen(path, "rb");
  if (!data || !file || fread(data, 1, bytes, file) != bytes || fgetc(file) != EOF)
    fail("cannot read an input of that shape from ", path);
  fclose(file);
  x.data = data;
  return x;
}

static void write_output(const apc_spec *spec, const apc_tensor *y, int number) {
  char path[32];
  snprintf(path, sizeof path, "output%d.bin", number);
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(y->data, 1, apc_bytes(y), file) != apc_bytes(y) || fclose(file))
    fail("cannot write ", path);
  printf("%s [", path);
  for (int axis = 0; axis < y->rank; axis++)
    printf("%s%lld", axis ? ", " : "", (long long)y->shape[axis]);
  printf("] %s\n", spec->name);
}

int main(int argc, char **argv) {
  const apc_model *model = model_model();
  if (argc != 2 + 2 * model->input_count) {
    for (int i = 0; i < model->input_count; i++) fprintf(stderr, "%s\n", model->inputs[i].text);
    fail("expected the weights, then a file and a shape for each input above", "");
  }
  apc_tensor *inputs = (apc_tensor *)calloc((size_t)argc, sizeof *inputs);
  if (!inputs) fail("there is not enough memory", "");
  for (int i = 0; i < model->input_count; i++)
    inputs[i] = read_input(&model->inputs[i], argv[2 + 2 * i], argv[3 + 2 * i]);

  apc_error error;
  apc_context *context = apc_open(model, argv[1], THREADS, &error);
  if (!context) fail(error.message, "");
  const apc_tensor *outputs = apc_run(context, inputs, model->input_count, &error);
  if (!outputs) fail(error.message, "");
  for (int i = 0; i < model->output_count; i++) write_output(&model->outputs[i], &outputs[i], i);
  apc_close(context);

  for (int i = 0; i < model->input_count; i++) free((void *)inputs[i].data);
  free(inputs);
  return 0;
}
