#pragma once

// Charts as SVG text. Coordinates are in data units; axes fit the data unless a range is set.

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "difftree/matrix.hpp"

namespace difftree::cli {

/// Escapes `text` for the content and attributes of SVG and HTML.
std::string escape_markup(std::string_view text);

/// Colours that stay distinct under the common kinds of colour blindness.
namespace colour {
inline constexpr const char* kBlue = "#0072b2";
inline constexpr const char* kOrange = "#d55e00";
inline constexpr const char* kGreen = "#009e73";
inline constexpr const char* kGrey = "#8a8f98";
inline constexpr const char* kBlack = "#222222";
}  // namespace colour

enum class Mark {
  points,
  large_points,
  line,
  thin_line,
  dashed_line,
  dotted_line,
  horizontal_rules,  ///< Dotted, across the chart at each y; x is unused.
  vertical_rules,    ///< Dashed, at each x; y is unused.
};

struct Series {
  Mark mark = Mark::line;
  Vector x;
  Vector y;  ///< A NaN breaks a line.
  std::string colour = colour::kBlue;
  std::string label;  ///< For the legend, if any.
};

struct Chart {
  std::string title;
  std::string x_label;
  std::string y_label;
  std::vector<Series> series;  ///< Drawn in order, over the field.
  /// Values to shade, on a regular grid that fills both ranges, with the lowest row first.
  Matrix field;
  std::string field_label;  ///< Names the colour scale.
  std::optional<std::array<double, 2>> field_range;
  std::optional<std::array<double, 2>> x_range;
  std::optional<std::array<double, 2>> y_range;
  int width = 460;  ///< Pixels, as is the height.
  int height = 360;
};

/// One <svg> element with the charts side by side. It is a valid file, and can be embedded in HTML.
std::string render_svg(std::span<const Chart> charts);

}  // namespace difftree::cli
