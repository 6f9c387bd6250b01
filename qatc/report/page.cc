#include "qatc/report/page.h"

#include <llvm/ADT/STLExtras.h>

namespace qatc::report {
namespace {

Html card(std::string_view label, const std::string& figure, const std::string& note) {
  return Html("<div>{}<b>{}</b><small>{}</small></div>", label, figure, note);
}

Html latency_card(const Findings& findings) {
  if (!findings.int8_latency) return {};
  const measure::Latency& ours = *findings.int8_latency;
  const auto& theirs = findings.float_latency;
  return card(
      "Latency",
      sformat("{}{:.2f} ms", theirs ? sformat("{:.2f} → ", theirs->median_ms) : "", ours.median_ms),
      sformat("{}{}, threads: {}; input {}", theirs ? "LibTorch → " : "", ours.engine, ours.threads,
              to_string(ours.shapes.at(0))));
}

Html accuracy_cards(const Findings& findings) {
  const auto& evaluation = findings.evaluation;
  if (!evaluation || !evaluation->accuracy || !evaluation->reference_accuracy)
    return card("Accuracy", "not measured",
                "--val DATA with labels measures it, given the float or prepared model");
  const measure::Accuracy& ours = *evaluation->accuracy;
  const auto score = ours.per_pixel() ? &measure::Accuracy::mean_iou : &measure::Accuracy::top1;
  const std::string data = sformat("{} validation samples", evaluation->samples);
  Html cards =
      card(ours.per_pixel() ? "Accuracy, mean IoU" : "Accuracy, top-1",
           sformat("{:.2f} → {:.2f}%", (*evaluation->reference_accuracy.*score)(), (ours.*score)()),
           data);
  // Labels that fit the first output show that it is a classifier's.
  if (const auto agreement = evaluation->closeness.value_or(measure::Closeness()).agreement())
    cards += card("Same answers as in float", sformat("{:.2f}%", *agreement), data);
  return cards;
}

Html last_look(const Findings& findings) {
  if (!findings.look) return {};
  const mixed_precision::LastLook& look = *findings.look;
  const auto row = [](const measure::OutputCloseness& output) {
    return Html("<tr><td>{}<td>{}\n", output.name, output.figures());
  };
  Html html(
      R"(<h2 id="closeness">Closeness to float</h2><table><tr><th>Output<th>On {} samples{}</table>)",
      look.comparison.samples, each(look.comparison.outputs, row));
  if (!look.repairs.empty()) {
    html += Html("<p>At first {} had {}. So these stay in float: {}.</p>", look.unrepaired.name,
                 look.unrepaired.figures(), join(look.repairs, "; "));
  }
  if (look.comparison.is_ruined())
    html += Html(
        "<p><b>That is far from float. Measure the accuracy before you use the model.</b></p>");
  return html;
}

Html ranking(const Findings& findings) {
  constexpr size_t kShown = 10;
  const llvm::ArrayRef<measure::LayerNoise> layers = findings.sensitivity.layers;
  if (layers.empty() || layers.front().total() == 0)
    return Html(
        "<p>No layer was ranked. That takes data, int8 layers, and float outputs with a "
        "gradient.</p>");
  double sum = 0;
  for (const measure::LayerNoise& noise : layers) sum += noise.total();
  const auto row = [&](const measure::LayerNoise& noise) {
    const double unit = 99 / layers.front().total();
    return Html(
        R"(<tr><td>{}<td>{}<td>{:.1f} dB<td>{:.1f}%<td><u class="input" style="width:{:.1f}%"></u><u class="weights" style="width:{:.1f}%"></u>)"
        "\n",
        noise.layer->source().module(), op_name(*noise.layer), measure::decibels(noise.total()),
        100 * noise.total() / sum, unit * noise.from_inputs, unit * noise.from_weights);
  };
  Html html(
      R"(<p>The noise at the outputs if one layer alone were int8, estimated on {} samples. If accuracy falls short, try <code>{}</code>.</p>)"
      R"(<table><tr><th>Layer<th>Op<th>Signal to noise<th>Share of all noise<th><u class="input"></u> input <u class="weights"></u> weights{}</table>)",
      findings.sensitivity.samples, findings.advice(), each(layers.take_front(kShown), row));
  if (layers.size() <= kShown) return html;
  return html += Html("<details><summary>{} more</summary><table>{}</table></details>",
                      layers.size() - kShown, each(layers.drop_front(kShown), row));
}

Html steps(const Findings& findings) {
  if (findings.steps.empty()) return {};
  const auto row = [](const tuning::Step& step) {
    if (!step.after) return Html("<tr><td>{}<td><td>nothing to change", step.name);
    return Html("<tr><td>{}<td>{:.1f} → {:.1f} dB<td>{}", step.name, measure::decibels(step.before),
                measure::decibels(*step.after), step.kept() ? "kept" : "undone");
  };
  return Html(
      R"(<h2 id="steps">High effort</h2><table><tr><th>Step<th>Signal to noise on held-out samples<th>{}</table>)",
      each(findings.steps, row));
}

Html float_nodes(const Report& report) {
  constexpr size_t kOpenUpTo = 12;
  if (report.float_nodes.empty()) return Html("<p>There are none.</p>");
  std::map<std::string, std::vector<FloatNode>> by_reason;
  for (const FloatNode& node : report.float_nodes) by_reason[node.reason].push_back(node);
  const auto row = [](const FloatNode& node) {
    return Html("<tr><td>{}<td>{}{}<td>{}\n", node.source.module(), node.op,
                node.needs_libtorch ? ", in LibTorch" : "", node.source.line);
  };
  return each(by_reason, [&](const auto& entry) {
    return Html("<details{}><summary><b>{}</b>: {}</summary><table>{}</table></details>",
                entry.second.size() <= kOpenUpTo ? " open" : "", entry.second.size(), entry.first,
                each(entry.second, row));
  });
}

Html activations(const measure::Sensitivity& sensitivity) {
  if (sensitivity.activations.empty()) return Html("<p>No activation was observed.</p>");
  return Html(
      R"(<p>Counts on a log scale, from {} samples. The shaded part is the chosen range, and the bars at the ends count all that lies beyond them.</p><div class="figures">{}</div>)",
      sensitivity.samples, each(sensitivity.activations, histogram_view));
}

}  // namespace

std::string to_page(std::string_view title, const ir::Graph& int8, const Report& report,
                    const Findings& findings) {
  Html cards = card(
      "Size", sformat("{} → {}", size_text(report.source_bytes), size_text(report.output_bytes)),
      sformat("{:.1f}% of {:.0f} million multiply-accumulates in int8",
              100 * report.int8_mac_fraction(), static_cast<double>(report.macs) / 1e6));
  cards += latency_card(findings);
  cards += accuracy_cards(findings);
  return Html(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,"><title>{0}</title><style>{1}</style>
<h1>{0}</h1>
<nav><a href="#layers">Layers by error</a><a href="#graph">Graph</a><a href="#float">Float nodes</a><a href="#activations">Activations</a></nav>
<div class="cards">{2}</div>
{8}
<h2 id="layers">Layers by error</h2>{3}
{4}
<h2 id="graph">Graph</h2>
<p><u class="int8"></u> int8 &emsp;<u class="float"></u> float &emsp;<u class="aten"></u> float, in LibTorch &emsp;<u class="door"></u> conversions, indices and masks. A fused node lists all its modules.</p>
{5}
<h2 id="float">Float nodes</h2>{6}
<h2 id="activations">Activations</h2>{7}
</html>
)",
              title, page_style(), cards, ranking(findings), steps(findings), graph_view(int8),
              float_nodes(report), activations(findings.sensitivity), last_look(findings))
      .text();
}

}  // namespace qatc::report
