#pragma once

#include <functional>

#include "passes/config.h"
#include "runtime/base/file.h"

namespace qatc {

/// Reads a JSON file of settings and `rules`; see docs/configuration.md. `adjust` may change the
/// global settings before the rules inherit from them.
QConfigMapping load_config(const Path& path, const std::function<void(QConfig&)>& adjust = {});

/// The text that `load_config` reads `mapping` from.
std::string config_text(const QConfigMapping& mapping);

}  // namespace qatc
