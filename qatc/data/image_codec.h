#pragma once

#include "runtime/base/file.h"

namespace qatc::data {

/// A JPEG or PNG file as uint8 [1 or 3, height, width], with the colours that PIL gives it: alpha
/// is dropped, and no colour profile or rotation is applied. 16 bits are scaled down to 8.
Tensor read_image(const Path& path);

/// A PNG file of class numbers, grey or with a palette, as uint8 [1, height, width].
Tensor read_mask(const Path& path);

bool is_image_data(std::string_view head);

/// From [height, width, channels] to [channels, height, width].
Tensor channels_first(const Tensor& pixels);

}  // namespace qatc::data
