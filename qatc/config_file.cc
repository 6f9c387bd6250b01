#include "qatc/config_file.h"

#include <llvm/ADT/StringRef.h>

#include <nlohmann/json.hpp>

#include "compiler/support/names.h"

namespace qatc {
namespace {

using Json = nlohmann::ordered_json;

template <class Visit>
void each_setting(QConfig& config, const Visit& visit) {
  visit("weight_bits", config.weight_bits);
  visit("activation_bits", config.activation_bits);
  visit("activations", config.activations);
  visit("observer", config.observer);
  visit("percentile", config.percentile);
  visit("per_channel_weights", config.per_channel_weights);
  visit("pair_safe_weights", config.pair_safe_weights);
  visit("power_of_two_scales", config.power_of_two_scales);
  visit("symmetric", config.symmetric);
  visit("keep_float", config.keep_float);
}

Json to_json(QConfig config) {
  Json json;
  each_setting(config, [&]<class T>(const std::string& key, const T& value) {
    if constexpr (std::is_enum_v<T>) {
      json[key] = name_of(value);
    } else {
      json[key] = value;
    }
  });
  return json;
}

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

  void read(const std::string& key, double& value) {
    read(key, value, &Json::is_number, "a number");
  }
  void read(const std::string& key, Observer& value) {
    std::string name(name_of(value));
    read(key, name);
    value = parse_observer(name);
  }
  void read(const std::string& key, Activations& value) {
    std::string name(name_of(value));
    read(key, name);
    value = parse_activations(name);
  }

  QConfig settings(QConfig config) {
    each_setting(config, [&](const std::string& key, auto& value) { read(key, value); });
    for (const auto& entry : json_.items()) {
      if (std::ranges::find(known_, entry.key()) == known_.end()) {
        fail("there is no key '{}'{}", entry.key(), suggestion(entry.key(), known_));
      }
    }
    config.validate();
    return config;
  }

 private:
  const Json& json_;
  std::vector<std::string> known_;
};

Json parse(std::string_view text) {
  try {
    const auto within_depth = [](int depth, Json::parse_event_t, Json&) {
      if (depth > 16) fail("it nests more than 16 deep");
      return true;
    };
    return Json::parse(text, within_depth, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    // The parser's message starts with its own code, and ends in the raw bytes that it last read.
    const llvm::StringRef message = llvm::StringRef(error.what()).split("] ").second;
    fail("it must be JSON in UTF-8: {}", message.split("; last read").first.take_front(300).str());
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
    std::string effort(name_of(Effort::Normal));
    root.read("effort", effort);
    Json outputs = Json::array();
    root.read("outputs", outputs, &Json::is_array, "a list");
    if (!std::ranges::all_of(outputs, &Json::is_string))
      fail("'outputs' must be the names of modules");
    QConfig global = root.settings({});
    if (adjust) adjust(global);

    QConfigMapping mapping(global);
    mapping.set_effort(parse_effort(effort)).set_outputs(outputs.get<std::vector<std::string>>());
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

std::string config_text(const QConfigMapping& mapping) {
  const Json global = to_json(mapping.global());
  Json json = global;
  json["effort"] = name_of(mapping.effort());
  if (!mapping.outputs().empty()) json["outputs"] = mapping.outputs();
  json["rules"] = Json::array();
  for (const auto& [module, op, config] : mapping.rules()) {
    Json rule;
    if (!module.empty() || op.empty()) rule["module"] = module.empty() ? "*" : module;
    if (!op.empty()) rule["op"] = op;
    const Json settings = to_json(config);
    for (const auto& entry : settings.items()) {
      if (entry.value() != global[entry.key()]) rule[entry.key()] = entry.value();
    }
    json["rules"].push_back(rule);
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace qatc
