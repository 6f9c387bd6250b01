#pragma once

#include <random>

#include "qatc/data/dataset.h"

namespace qatc::training {

/// Mirrors half of the images of the first input if `flip`, and moves each by up to `shift` pixels,
/// filling with zeros. Per-pixel labels move with them, and are filled with `ignored_label`.
void augment(data::Batch& batch, bool flip, int64_t shift, int64_t ignored_label,
             std::mt19937_64& random);

}  // namespace qatc::training
