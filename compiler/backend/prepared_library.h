// The TorchScript that prepared modules call from `forward`. It is made of stock ops alone, and
// names no device.
#pragma once

#include <string_view>

namespace qatc::backend {

/// Observers and their switches: what every prepared module has.
std::string_view observer_methods();

/// Fake quantization, batch norm folding and their switches: what a module for training adds.
std::string_view training_methods();

}  // namespace qatc::backend
