// Measurements as text for people, and as JSON for programs.
#include <nlohmann/json.hpp>

#include "qatc/measure/accuracy.h"
#include "qatc/measure/latency.h"

namespace qatc::measure {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

struct Metric {
  const char* key;
  const char* label;
  double (Accuracy::*value)() const;
};

std::array<Metric, 2> metrics_of(const Accuracy& accuracy) {
  if (accuracy.per_pixel()) {
    return {{{"pixel_accuracy", "pixels", &Accuracy::top1}, {"miou", "mIoU", &Accuracy::mean_iou}}};
  }
  return {{{"top1", "top-1", &Accuracy::top1}, {"top5", "top-5", &Accuracy::top5}}};
}

Json to_object(const Accuracy& accuracy) {
  Json json;
  for (const Metric& metric : metrics_of(accuracy)) json[metric.key] = (accuracy.*metric.value)();
  return json;
}

}  // namespace

std::string to_text(const Evaluation& evaluation) {
  const auto& [samples, accuracy, reference, closeness] = evaluation;
  std::string text = sformat("samples    {}\n", samples);
  if (accuracy) {
    for (const auto& [key, label, value] : metrics_of(*accuracy)) {
      text += sformat("{:<10} {:.2f}%", label, (*accuracy.*value)());
      text += reference ? sformat("  against {:.2f}%\n", (*reference.*value)()) : "\n";
    }
  }
  if (!closeness) return text;
  if (const auto agreement = closeness->agreement())
    text += sformat("agreement  {:.2f}%\n", *agreement);
  return text + sformat("SQNR       {:.1f} dB\n", closeness->sqnr());
}

std::string to_json(const Evaluation& evaluation) {
  const auto& [samples, accuracy, reference, closeness] = evaluation;
  Json json = {{"samples", samples}};
  if (accuracy) json.update(to_object(*accuracy));
  if (reference) json["against"] = to_object(*reference);
  if (closeness) {
    if (const auto agreement = closeness->agreement()) json["agreement"] = *agreement;
    json["sqnr_db"] = closeness->sqnr();
  }
  return dump(json);
}

std::string to_text(const Latency& latency) {
  std::string text;
  double total = 0;
  size_t width = 6;
  for (const runtime::Layer& layer : latency.layers) {
    total += layer.seconds;
    width = std::max(width, layer.module.size());
  }
  if (!latency.layers.empty()) {
    text = sformat("{:<{}}  {:<18} {:<18} {:>8} {:>6} {:>7}\n", "module", width, "kernel", "output",
                   "ms", "share", "GMAC/s");
  }
  for (const auto& [op, module, kernel, shape, macs, seconds, scratch] : latency.layers) {
    text += sformat("{:<{}}  {:<18} {:<18} {:8.3f} {:5.1f}%{}\n", module, width, kernel,
                    to_string(shape), 1e3 * seconds, 100 * seconds / total,
                    macs ? sformat(" {:7.1f}", static_cast<double>(macs) / seconds / 1e9) : "");
  }
  return text +
         sformat("median {:.3f} ms (min {:.3f}, p90 {:.3f}) over {} runs of {}; {}, {} thread{}\n",
                 latency.median_ms, latency.min_ms, latency.p90_ms, latency.runs,
                 join(latency.shapes, " and ", [](const Shape& shape) { return to_string(shape); }),
                 latency.engine, latency.threads, latency.threads == 1 ? "" : "s");
}

std::string to_json(const Latency& latency) {
  Json json = {{"median_ms", latency.median_ms}, {"mean_ms", latency.mean_ms},
               {"min_ms", latency.min_ms},       {"p90_ms", latency.p90_ms},
               {"runs", latency.runs},           {"threads", latency.threads},
               {"engine", latency.engine},       {"input_shapes", latency.shapes}};
  for (const auto& [op, module, kernel, shape, macs, seconds, scratch] : latency.layers) {
    json["layers"].push_back({{"module", module},
                              {"op", op},
                              {"kernel", kernel},
                              {"shape", shape},
                              {"macs", macs},
                              {"ms", 1e3 * seconds}});
  }
  return dump(json);
}

}  // namespace qatc::measure
