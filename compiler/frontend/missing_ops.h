// A file may call ops from an extension, such as torchvision::nms. LibTorch refuses to load it,
// and names only the first. Stand-ins let it load, so that the model can be cut before them, or be
// refused with every place.
#pragma once

#include <string>
#include <string_view>

namespace qatc::frontend {

/// If LibTorch lacks the op, registers one that takes anything and gives tensors. Running it is an
/// Error.
void register_stand_in(const std::string& name, size_t results);
/// The same for each op that some serialized TorchScript calls.
void register_stand_ins(std::string_view source);

bool is_stand_in(std::string_view op);

constexpr std::string_view kMissingOpReason = "it is not part of LibTorch";

}  // namespace qatc::frontend
