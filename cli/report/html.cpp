#include "report/html.hpp"

#include <algorithm>

#include "text.hpp"

namespace difftree::cli {
namespace {

constexpr std::string_view kStyle = R"(
body { font: 15px/1.5 Helvetica, Arial, sans-serif; color: #222; background: #fff;
       max-width: 1190px; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h2 { border-bottom: 1px solid #ccd; margin-top: 1.6em }
h3 { margin-bottom: 0.3em }
p { max-width: 52em }
.table { max-width: 100%; overflow-x: auto; margin: 0.6em 0 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 0.2em 0.9em; border-bottom: 1px solid #e6e8eb; text-align: right }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
td.bar { min-width: 11em }
.columns { display: flex; flex-wrap: wrap; column-gap: 3em }
.columns > div { max-width: 100% }
.charts { display: flex; flex-wrap: wrap; align-items: flex-start; gap: 4px }
.charts > svg { max-width: 100%; height: auto }
)";

std::string render_bar_cell(std::string_view text, double length) {
  return format_string(
      "<td class=\"bar\" style=\"background: linear-gradient(to right, #9ccbe8 {:.0f}%, #fff 0)\">"
      "{}</td>\n",
      100 * std::clamp(length, 0.0, 1.0), escape_markup(text));
}

}  // namespace

std::string render_element(std::string_view tag, std::string_view text) {
  return format_string("<{0}>{1}</{0}>\n", tag, escape_markup(text));
}

std::string render_list(std::span<const std::string> items) {
  std::string html = "<ul>\n";
  for (const std::string& item : items) html += render_element("li", item);
  return html + "</ul>\n";
}

std::string render_columns(std::span<const std::string> fragments) {
  std::string html = "<div class=\"columns\">\n";
  for (const std::string& fragment : fragments) html += "<div>" + fragment + "</div>\n";
  return html + "</div>\n";
}

std::string render_table(const TableRow& header, std::span<const TableRow> rows) {
  return render_bar_table(header, rows, {});
}

std::string render_bar_table(const TableRow& header, std::span<const TableRow> rows,
                             VectorView bar_lengths) {
  std::string html = "<div class=\"table\"><table>\n<tr>";
  for (const std::string& cell : header) html += render_element("th", cell);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    html += "</tr>\n<tr>";
    for (const std::string& cell : rows[i]) {
      const bool has_bar = !bar_lengths.empty() && &cell == &rows[i].back();
      html += has_bar ? render_bar_cell(cell, bar_lengths[i]) : render_element("td", cell);
    }
  }
  return html + "</tr>\n</table></div>\n";
}

std::string render_charts(std::span<const Chart> charts) {
  std::string html = "<div class=\"charts\">\n";
  for (const Chart& chart : charts) html += render_svg({&chart, 1});
  return html + "</div>\n";
}

std::string render_document(std::string_view title, std::string_view body) {
  return format_string(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "{}<style>{}</style>\n</head>\n<body>\n{}</body>\n</html>\n",
      render_element("title", title), kStyle, body);
}

}  // namespace difftree::cli
