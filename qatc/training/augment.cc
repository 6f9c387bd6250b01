#include "qatc/training/augment.h"

namespace qatc::training {
namespace {

struct Move {
  bool flip;
  int64_t down, right;
};

/// Moves every plane of one sample.
template <class T>
void apply(const Move& move, const Tensor& sample, T fill) {
  const int64_t width = sample.shape().back();
  const int64_t height = sample.shape().end()[-2];
  const Tensor before = sample.clone();
  const T* plane = before.values<T>().data();
  for (T* out = sample.values<T>().data(); plane != before.values<T>().data() + before.size();
       plane += height * width) {
    for (int64_t y = -move.down; y < height - move.down; ++y) {
      for (int64_t x = -move.right; x < width - move.right; ++x) {
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        *out++ = inside ? plane[y * width + (move.flip ? width - 1 - x : x)] : fill;
      }
    }
  }
}

}  // namespace

void augment(data::Batch& batch, bool flip, int64_t shift, int64_t ignored_label,
             std::mt19937_64& random) {
  if (!flip && shift == 0) return;
  const Tensor& images = batch.inputs[0];
  const Shape& shape = images.shape();
  if (shape.size() != 4 || images.dtype() != DType::F32) {
    fail("--flip and --random-crop are for float images, but a batch is {}{}",
         name_of(images.dtype()), to_string(shape));
  }
  const Tensor masks = batch.labels && batch.labels->shape().size() == 3 ? *batch.labels : Tensor();
  if (masks.size() > 0 && shift > 0 && masks.shape() != Shape{shape[0], shape[2], shape[3]}) {
    fail("--random-crop needs labels of the images' size, but they are {}",
         to_string(masks.shape()));
  }
  const auto offset = [&] { return static_cast<int64_t>(random() % (2 * shift + 1)) - shift; };
  for (int64_t i = 0; i < shape[0]; ++i) {
    const Move move{flip && random() % 2 == 1, offset(), offset()};
    apply(move, images.rows(i, i + 1), 0.0F);
    if (masks.size() > 0) apply(move, masks.rows(i, i + 1), ignored_label);
  }
}

}  // namespace qatc::training
