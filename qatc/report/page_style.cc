#include "qatc/report/page.h"

namespace qatc::report {

Html page_style() {
  return Html::trusted(R"(
:root { color-scheme: light dark; --ink: #1c2430; --dim: #5d6878; --paper: #fff; --line: #dde2e9; --card: #f5f7fa }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ee; --dim: #9aa5b4; --paper: #14181e; --line: #2d3540; --card: #1c222b }
}
.int8, figure { --tone: #2f6fde }
.float { --tone: #e08a00 }
.input { --tone: #1aa391 }
.weights { --tone: #8659d6 }
.aten { --tone: #d23f57 }
.door { --tone: #9aa5b4 }
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 1180px; margin: 0 auto; padding: 16px 24px 48px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 8px 0 2px }
h2 { font-size: 17px; margin: 28px 0 4px }
p, small, th, nav, i { color: var(--dim) }
p { margin: 4px 0 10px }
nav a { color: inherit; margin-right: 14px }
code { color: var(--ink) }
.cards { display: grid; grid-template-columns: repeat(auto-fit, minmax(200px, 1fr)); gap: 12px; margin-top: 14px }
.cards div { background: var(--card); border-radius: 8px; padding: 10px 14px }
.cards b { display: block; font-size: 20px }
table { border-collapse: collapse; width: 100%; table-layout: fixed; font-variant-numeric: tabular-nums }
th { text-align: left; font-weight: 500 }
td, th { padding: 2px 12px 2px 0; border-bottom: 1px solid var(--line) }
th:first-child, td:first-child { width: 38% }
u { display: inline-block; width: 11px; height: 11px; margin-right: 2px; border-radius: 2px; background: var(--tone) }
td u { margin: 0; border-radius: 0 }
summary { cursor: pointer; padding: 2px 0 }
summary span { display: inline-block; min-width: 220px; padding-right: 12px }
.node { display: grid; grid-template-columns: auto 5fr 9fr 4fr 5fr; gap: 8px; height: 22px; line-height: 22px;
        font-size: 12.5px; background: color-mix(in srgb, var(--tone) 13%, transparent) }
.node :not(svg), figcaption { overflow: hidden; white-space: nowrap; text-overflow: ellipsis; font-style: normal }
.node path { fill: none; stroke: var(--dim); stroke-width: 1.2 }
.node circle { fill: var(--tone) }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(215px, 1fr)); gap: 14px }
figure { margin: 0; font-size: 12.5px }
figcaption { direction: rtl; text-align: left }
figure svg { display: block; width: 100%; height: 52px; border-bottom: 1px solid var(--line) }
figure rect { fill: var(--tone); opacity: .18 }
figure path { fill: var(--dim) }
)");
}

}  // namespace qatc::report
