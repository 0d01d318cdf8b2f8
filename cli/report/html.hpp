#pragma once

// HTML fragments. These functions and render_svg escape all text, and nothing else writes any.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "report/chart.hpp"

namespace difftree::cli {

using TableRow = std::vector<std::string>;

std::string render_element(std::string_view tag, std::string_view text);

std::string render_list(std::span<const std::string> items);

/// Places HTML fragments side by side, as far as the page is wide enough.
std::string render_columns(std::span<const std::string> fragments);

std::string render_table(const TableRow& header, std::span<const TableRow> rows);

/// The same, where the cells of the last column have bars of these lengths, each in [0, 1].
std::string render_bar_table(const TableRow& header, std::span<const TableRow> rows,
                             VectorView bar_lengths);

std::string render_charts(std::span<const Chart> charts);

/// A self-contained page without scripts. `body` is HTML.
std::string render_document(std::string_view title, std::string_view body);

}  // namespace difftree::cli
