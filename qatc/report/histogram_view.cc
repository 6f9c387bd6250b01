#include "qatc/report/page.h"

namespace qatc::report {

Html histogram_view(const measure::Distribution& distribution) {
  constexpr int kHeight = 40;
  constexpr size_t kBins = measure::Distribution::kBins;
  const auto& [marker, range, seen, counts, clipped] = distribution;
  const Interval window = distribution.window();
  const auto x = [&](float value) {
    return (value - window.low) / (window.high - window.low) * kBins;
  };

  const double tallest = std::log1p(std::ranges::max(counts));
  std::string outline = sformat("M0 {}", kHeight);
  double total = 0;
  for (const int64_t count : counts) {
    outline += sformat("V{:.1f}h1", kHeight * (1 - std::log1p(count) / tallest));
    total += static_cast<double>(count);
  }
  const ir::Node& value = marker->input();
  const std::string name =
      value.is(ir::Op::Input) ? value.get(&attrs::Input::name) : value.source().module();
  return Html(
      R"(<figure><figcaption title="{0}"><bdi>{0}</bdi></figcaption><svg viewBox="0 0 {1} {2}" preserveAspectRatio="none">)"
      R"(<rect x="{3:.1f}" width="{4:.1f}" height="{2}"/><path d="{5}V{2}"/></svg>)"
      "<small>{6}: <b>{7:.3g} to {8:.3g}</b><br>seen {9:.3g} to {10:.3g}; {11:.2g}% "
      "clipped</small></figure>\n",
      name.empty() ? op_name(value) : name, kBins, kHeight, x(range.low),
      x(range.high) - x(range.low), outline, op_name(value), range.low, range.high, seen.low,
      seen.high, 100 * static_cast<double>(clipped) / total);
}

}  // namespace qatc::report
