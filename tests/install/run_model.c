/* run_model MODEL ISA EXTENT... reads one float input, and writes the first output's bytes. */

#include <qatc/runtime.h>
#include <stdio.h>
#include <stdlib.h>

static size_t allocate(qatc_tensor* tensor) {
  size_t bytes = sizeof(float);
  for (int axis = 0; axis < tensor->rank; ++axis) bytes *= (size_t)tensor->shape[axis];
  tensor->data = malloc(bytes);
  return bytes;
}

static void check(int status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", qatc_last_error());
  exit(1);
}

int main(int count, char** arguments) {
  qatc_options options = QATC_OPTIONS_INIT;
  options.threads = 2;
  options.isa = arguments[2];
  qatc_model* model = NULL;
  check(qatc_load_file(arguments[1], &options, &model));

  qatc_tensor input = {QATC_FLOAT32, count - 3, {0}, NULL};
  for (int axis = 0; axis < input.rank; ++axis) input.shape[axis] = atol(arguments[3 + axis]);
  size_t bytes = allocate(&input);
  if (fread(input.data, 1, bytes, stdin) != bytes) return 1;
  qatc_tensor output;
  check(qatc_describe_outputs(model, &input, 1, &output, 1));
  bytes = allocate(&output);
  check(qatc_run(model, &input, 1, &output, 1));
  return fwrite(output.data, 1, bytes, stdout) != bytes;
}
