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

std::optional<double> share_of_peak(const runtime::Layer& layer) {
  if (layer.seconds_at_peak == 0) return std::nullopt;
  return layer.seconds_at_peak / layer.seconds;
}

std::string profile_table(std::span<const runtime::Layer> layers) {
  double total = 0;
  size_t width = 6;
  for (const runtime::Layer& layer : layers) {
    total += layer.seconds;
    width = std::max(width, layer.module.size());
  }
  std::string text = sformat("{:<{}}  {:<18} {:<18} {:>8} {:>6} {:>7} {:>7}  fused\n", "module",
                             width, "kernel", "output", "ms", "share", "GMAC/s", "of peak");
  for (const runtime::Layer& layer : layers) {
    const double rate = static_cast<double>(layer.macs) / layer.seconds / 1e9;
    const auto peak = share_of_peak(layer);
    std::string row =
        sformat("{:<{}}  {:<18} {:<18} {:8.3f} {:5.1f}% {:>7} {:>7}  {}", layer.module, width,
                layer.kernel, to_string(layer.shape), 1e3 * layer.seconds,
                100 * layer.seconds / total, layer.macs ? sformat("{:.1f}", rate) : "",
                peak ? sformat("{:.0f}%", 100 * *peak) : "", join(layer.post_ops, ", "));
    text += row.erase(row.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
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
  const std::string text = latency.layers.empty() ? "" : profile_table(latency.layers);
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
  for (const runtime::Layer& layer : latency.layers) {
    Json& row = json["layers"].emplace_back(Json{{"module", layer.module},
                                                 {"op", layer.op},
                                                 {"kernel", layer.kernel},
                                                 {"fused", layer.post_ops},
                                                 {"shape", layer.shape},
                                                 {"macs", layer.macs},
                                                 {"ms", 1e3 * layer.seconds}});
    if (const auto share = share_of_peak(layer)) row["share_of_peak"] = *share;
  }
  return dump(json);
}

}  // namespace qatc::measure
