#include "qatc/config_file.h"

#include <nlohmann/json.hpp>

#include "compiler/support/names.h"

namespace qatc {
namespace {

using Json = nlohmann::json;

/// Reads the keys of one object, and refuses those that nobody asked for.
class Object {
 public:
  explicit Object(const Json& json) : json_(json) {
    if (!json.is_object()) fail("expected an object in braces, not {}", json.type_name());
  }

  template <class T>
  void read(const std::string& key, T& value, bool (Json::*is_right)() const noexcept,
            std::string_view kind) {
    known_.push_back(key);
    if (!json_.contains(key)) return;
    if (!(json_[key].*is_right)()) fail("'{}' must be {}, not {}", key, kind, json_[key].dump());
    value = json_[key].get<T>();
  }

  void read(const std::string& key, std::string& value) {
    read(key, value, &Json::is_string, "a string");
  }
  void read(const std::string& key, bool& value) {
    read(key, value, &Json::is_boolean, "true or false");
  }
  void read(const std::string& key, int& value) {
    read(key, value, &Json::is_number_integer, "an integer");
  }

  QConfig settings(QConfig config) {
    std::string observer(name_of(config.observer));
    read("weight_bits", config.weight_bits);
    read("activation_bits", config.activation_bits);
    read("observer", observer);
    read("percentile", config.percentile, &Json::is_number, "a number");
    read("per_channel_weights", config.per_channel_weights);
    read("pair_safe_weights", config.pair_safe_weights);
    read("keep_float", config.keep_float);
    for (const auto& entry : json_.items()) {
      if (std::ranges::find(known_, entry.key()) == known_.end()) {
        fail("there is no key '{}'{}", entry.key(), suggestion(entry.key(), known_));
      }
    }
    config.observer = parse_observer(observer);
    config.validate();
    return config;
  }

 private:
  const Json& json_;
  std::vector<std::string> known_;
};

Json parse(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    fail("it is UTF-16; save it as UTF-8");
  try {
    const auto within_depth = [](int depth, Json::parse_event_t, Json&) {
      if (depth > 16) fail("it nests more than 16 deep");
      return true;
    };
    return Json::parse(text, within_depth, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("{}", message.substr(message.find("] ") + 2, 300));
  }
}

}  // namespace

QConfigMapping load_config(const Path& path, const std::function<void(QConfig&)>& adjust) {
  const Tensor bytes = read_file(path, 16 << 20);
  return at_place(path.string(), [&] {
    const Json json = parse(as_text(bytes));
    Object root(json);
    Json rules = Json::array();
    root.read("rules", rules, &Json::is_array, "a list");
    QConfig global = root.settings({});
    if (adjust) adjust(global);

    QConfigMapping mapping(global);
    for (const Json& entry : rules) {
      at_place(sformat("rule {}", mapping.rules().size() + 1), [&] {
        Object object(entry);
        QConfigMapping::Rule rule;
        object.read("module", rule.module);
        object.read("op", rule.op);
        rule.config = object.settings(global);
        if (rule.module.empty() && rule.op.empty()) fail("it needs a 'module', an 'op', or both");
        mapping.add_rule(std::move(rule));
      });
    }
    return mapping;
  });
}

}  // namespace qatc
