/* Runs a model's object code once: run_model SYMBOL_COUNT SYMBOLS... BLOCK_FILES...
 * Each block is read from its file, and written back after the run. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void apc_pool_start(void *pool, int64_t threads);
void apc_pool_stop(void *pool);
int64_t apc_main(int64_t *frame);

int main(int argc, char **argv) {
  int symbols = atoi(argv[1]), blocks = argc - 2 - symbols;
  char **paths = argv + 2 + symbols;
  int64_t frame[256];
  long sizes[256];
  for (int i = 0; i < blocks; i++) {
    FILE *file = fopen(paths[i], "rb");
    fseek(file, 0, SEEK_END);
    sizes[i] = ftell(file);
    rewind(file);
    frame[i] = (int64_t)aligned_alloc(64, sizes[i] / 64 * 64 + 64);
    if (fread((void *)frame[i], 1, sizes[i], file) != (size_t)sizes[i]) return 2;
    fclose(file);
  }
  for (int i = 0; i < symbols; i++) frame[blocks + i] = atol(argv[2 + i]);
  apc_pool_start((void *)frame[0], frame[blocks]);
  int64_t status = apc_main(frame);
  apc_pool_stop((void *)frame[0]);
  for (int i = 0; i < blocks; i++) {
    FILE *file = fopen(paths[i], "wb");
    fwrite((void *)frame[i], 1, sizes[i], file);
    fclose(file);
  }
  return status != 0;
}
