/* qatc's runtime, for C. It loads a .qatc file and runs it. See docs/embedding.md.
 *
 * A function that can fail returns 0 on success. Otherwise qatc_last_error() says why.
 * All functions but qatc_free may be called on one model from several threads at once. */
#ifndef QATC_RUNTIME_H
#define QATC_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#define QATC_VERSION "0.2.0"
#define QATC_MAX_RANK 8

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming, performance-enum-size) */

typedef enum {
  QATC_FLOAT32,
  QATC_FLOAT64,
  QATC_UINT8,
  QATC_INT8,
  QATC_INT32,
  QATC_INT64,
  QATC_BOOL, /* One byte each. */
  QATC_COMPLEX64
} qatc_dtype;

/* A dense row-major array, with its axes in PyTorch's order. The caller owns `data`. */
typedef struct {
  qatc_dtype dtype;
  int32_t rank;
  int64_t shape[QATC_MAX_RANK];
  void* data;
} qatc_tensor;

/* Computes an op that the runtime has no kernel for, such as `aten::cumprod($0, 1)`. An operand of
 * rank -1 is one integer. It fills in `result`, whose data must last until its next call on this
 * thread, and returns null or a message. */
typedef const char* (*qatc_fallback)(void* user, const char* call, const qatc_tensor* operands,
                                     size_t count, qatc_tensor* result);

/* Start from QATC_OPTIONS_INIT. Later versions add members at the end. */
typedef struct {
  size_t size;       /* Of this struct. */
  int32_t threads;   /* 0 is one for each CPU that the process may use. */
  int32_t max_plans; /* How many sets of input shapes keep their plan and memory. 0 is 8. */
  const char* isa;   /* "scalar", "avx2", ...; null is the best that the CPU has. */
  /* With both, the first input is uint8 [batch, height, width, channels], and the model sees
   * (pixel / 255 - mean[c]) / std[c]. Each has `image_channels` values. */
  const float* image_mean;
  const float* image_std;
  size_t image_channels;
  qatc_fallback fallback; /* Without it, a model that is not standalone is refused. */
  void* fallback_user;
} qatc_options;

#define QATC_OPTIONS_INIT {sizeof(qatc_options), 0, 0, NULL, NULL, NULL, 0, NULL, NULL}

typedef struct qatc_model qatc_model;

/* NOLINTEND(readability-identifier-naming, performance-enum-size) */

/* Of the library, which may be newer than this header. */
const char* qatc_version(void);
/* Why this thread's last call failed. */
const char* qatc_last_error(void);

/* `options` may be null. The bytes are copied. */
int qatc_load_file(const char* path, const qatc_options* options, qatc_model** model);
int qatc_load_memory(const void* bytes, size_t size, const qatc_options* options,
                     qatc_model** model);
void qatc_free(qatc_model* model);

size_t qatc_input_count(const qatc_model* model);
size_t qatc_output_count(const qatc_model* model);
/* The name, or null past the last. `type`, unless null, gets the dtype and the shape, in which -1
 * is any extent. */
const char* qatc_input(const qatc_model* model, size_t index, qatc_tensor* type);
const char* qatc_output(const qatc_model* model, size_t index, qatc_tensor* type);
/* How the PyTorch model nested its outputs, as in `dict("boxes", $0, "scores", $1)`. */
const char* qatc_output_structure(const qatc_model* model);

/* Sets the dtype and shape of each output for these inputs. No `data` is read or changed. */
int qatc_describe_outputs(const qatc_model* model, const qatc_tensor* inputs, size_t input_count,
                          qatc_tensor* outputs, size_t output_count);
/* Writes into the outputs' `data`, which may not overlap the inputs'. */
int qatc_run(const qatc_model* model, const qatc_tensor* inputs, size_t input_count,
             const qatc_tensor* outputs, size_t output_count);

#ifdef __cplusplus
}
#endif

#endif /* QATC_RUNTIME_H */
