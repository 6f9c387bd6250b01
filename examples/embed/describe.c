/* The runtime from C: lists a model's inputs and outputs.   describe MODEL.qatc */

#include <qatc/runtime.h>
#include <stdio.h>

static void print_port(const char* kind, const char* name, const qatc_tensor* type) {
  printf("%s %s", kind, name);
  for (int axis = 0; axis < type->rank; ++axis) printf(" %lld", (long long)type->shape[axis]);
  printf("\n");
}

int main(int argc, char** argv) {
  qatc_model* model = NULL;
  qatc_tensor type;
  if (qatc_load_file(argc == 2 ? argv[1] : NULL, NULL, &model) != 0) {
    fprintf(stderr, "%s\n", qatc_last_error());
    return 1;
  }
  for (size_t i = 0; i < qatc_input_count(model); ++i) {
    print_port("input", qatc_input(model, i, &type), &type);
  }
  for (size_t i = 0; i < qatc_output_count(model); ++i) {
    print_port("output", qatc_output(model, i, &type), &type);
  }
  qatc_free(model);
  return 0;
}
