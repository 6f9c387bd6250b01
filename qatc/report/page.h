// The report as one page of HTML and SVG. It has no script, and asks for nothing.
#pragma once

#include "qatc/report/findings.h"
#include "qatc/report/html.h"
#include "qatc/report/report.h"

namespace qatc::report {

std::string to_page(std::string_view title, const ir::Graph& int8, const Report& report,
                    const Findings& findings);

// Its parts.

/// A row for each node, joined by lanes as commits are, in blocks that fold.
Html graph_view(const ir::Graph& int8);

Html histogram_view(const measure::Distribution& distribution);

Html page_style();

}  // namespace qatc::report
