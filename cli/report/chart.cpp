#include "report/chart.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>

#include "text.hpp"

namespace difftree::cli {
namespace {

using Range = std::array<double, 2>;

// In pixels; an upper estimate of the mean at font size 12.
constexpr double kCharacterWidth = 6.6;
constexpr int kBandCount = 20;  // Of the colour scale.
constexpr double kLegendRowHeight = 18;
constexpr Range kEmptyRange{std::numeric_limits<double>::infinity(),
                            -std::numeric_limits<double>::infinity()};

double compute_magnitude(Range range) { return std::max(std::abs(range[0]), std::abs(range[1])); }

void extend_range(Range& range, double value) {
  if (std::isfinite(value)) range = {std::min(range[0], value), std::max(range[1], value)};
}

Range pad_range(Range range, double fraction) {
  if (range[0] > range[1]) return {0, 1};
  const double size = compute_magnitude(range), width = range[1] - range[0];
  const double pad = width > 1e-13 * size ? fraction * width : size > 0 ? 0.1 * size : 1;
  return {range[0] - pad, range[1] + pad};
}

struct Axis {
  Range range;
  Range pixels;

  double map_value(double value) const {
    return pixels[0] + (value - range[0]) / (range[1] - range[0]) * (pixels[1] - pixels[0]);
  }
};

struct Tick {
  double value;
  std::string text;
};

// Multiples of 1, 2 or 5 times a power of ten, formatted with enough digits to be distinct.
std::vector<Tick> compute_ticks(Range range, double max_tick_count) {
  const double min_step = (range[1] - range[0]) / max_tick_count;
  const double power = std::pow(10, std::floor(std::log10(min_step)));
  const double ratio = min_step / power;
  const double step = power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
  const int digits = std::max(5, 2 + static_cast<int>(std::log10(compute_magnitude(range) / step)));
  std::vector<Tick> ticks;
  for (int k = 0; k <= max_tick_count + 1; ++k) {
    const double value = (std::ceil(range[0] / step) + k) * step + 0.0;
    if (value <= range[1]) ticks.push_back({value, format_string("{:.{}g}", value, digits)});
  }
  return ticks;
}

double compute_label_width(const std::vector<Tick>& ticks) {
  std::size_t length = 1;
  for (const Tick& tick : ticks) length = std::max(length, tick.text.size());
  return kCharacterWidth * length;
}

// Light yellow through teal to dark blue, for `fraction` in [0, 1].
std::string interpolate_colour(double fraction) {
  constexpr std::array<std::array<double, 3>, 3> kStops{
      {{250, 246, 200}, {90, 190, 185}, {35, 70, 150}}};
  const std::size_t stop = fraction < 0.5 ? 0 : 1;
  std::string colour = "#";
  for (std::size_t c = 0; c < 3; ++c) {
    const double level = std::lerp(kStops[stop][c], kStops[stop + 1][c], 2 * fraction - stop);
    colour += format_string("{:02x}", static_cast<int>(level));
  }
  return colour;
}

bool is_marker(Mark mark) { return mark == Mark::points || mark == Mark::large_points; }

const char* get_stroke_style(Mark mark) {
  switch (mark) {
    case Mark::points:
      return R"(stroke-width="4.5" stroke-linecap="round" stroke-opacity="0.6")";
    case Mark::large_points:
      return R"(stroke-width="8" stroke-linecap="round")";
    case Mark::thin_line:
      return R"(stroke-width="0.6" stroke-opacity="0.6")";
    case Mark::dashed_line:
    case Mark::vertical_rules:
      return R"(stroke-width="1.4" stroke-dasharray="6 4")";
    case Mark::dotted_line:
    case Mark::horizontal_rules:
      return R"(stroke-width="1.6" stroke-dasharray="2 3")";
    default:
      return R"(stroke-width="2" stroke-linejoin="round")";
  }
}

std::string format_stroke(const Series& series) {
  return format_string(R"(fill="none" stroke="{}" {})", escape_markup(series.colour),
                       get_stroke_style(series.mark));
}

class ChartRenderer {
 public:
  explicit ChartRenderer(const Chart& chart) : chart_(chart) {
    Range x = kEmptyRange, y = kEmptyRange;
    for (const Series& series : chart.series) {
      for (const double value : series.x) extend_range(x, value);
      for (const double value : series.y) extend_range(y, value);
    }
    for (const double value : chart.field.values()) extend_range(field_range_, value);
    x_.range = chart.x_range ? pad_range(*chart.x_range, 0) : pad_range(x, 0.04);
    y_.range = chart.y_range ? pad_range(*chart.y_range, 0) : pad_range(y, 0.04);
    field_range_ = pad_range(chart.field_range.value_or(field_range_), 0);
    const double right =
        chart.field.empty() ? 18 : 54 + compute_label_width(compute_ticks(field_range_, 6));
    x_.pixels = {32 + compute_label_width(compute_ticks(y_.range, 7)), chart.width - right};
    y_.pixels = {chart.height - 44.0, 32};
  }

  /// Returns the height used, legend included.
  double render_chart(std::string& output) {
    draw_frame();
    // A nested <svg> clips its content.
    svg_ +=
        format_string(R"(<svg x="{0}" y="{1}" width="{2}" height="{3}" viewBox="{0} {1} {2} {3}">)",
                      x_.pixels[0], y_.pixels[1], get_plot_width(), get_plot_height());
    if (!chart_.field.empty()) draw_field();
    for (const Series& series : chart_.series) {
      svg_ += format_string("<path {} d=\"{}\"/>\n", format_stroke(series), format_path(series));
    }
    svg_ += "</svg>";
    if (!chart_.field.empty()) draw_colour_scale();
    const double height = draw_legend();
    output += svg_;
    return height;
  }

 private:
  double get_plot_width() const { return x_.pixels[1] - x_.pixels[0]; }
  double get_plot_height() const { return y_.pixels[0] - y_.pixels[1]; }

  void draw_text(double x, double y, std::string_view content, std::string_view anchor,
                 std::string_view attributes = "") {
    svg_ += format_string("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\" {}>{}</text>\n", x, y,
                          anchor, attributes, escape_markup(content));
  }

  // Centres the text, and scales it down if it is wider than `max_width`.
  void draw_caption(double x, double y, std::string_view content, double max_width,
                    std::string attributes = "") {
    if (kCharacterWidth * content.size() > 1.15 * max_width) {
      attributes +=
          format_string(R"( textLength="{:.0f}" lengthAdjust="spacingAndGlyphs")", max_width);
    }
    draw_text(x, y, content, "middle", attributes);
  }

  void draw_vertical_caption(double x, std::string_view content) {
    const double y = y_.pixels[1] + get_plot_height() / 2;
    draw_caption(x, y, content, get_plot_height(),
                 format_string("transform=\"rotate(-90 {:.1f} {:.1f})\"", x, y));
  }

  void draw_frame() {
    std::string grid;
    const double tick_spacing = 16 + compute_label_width(compute_ticks(x_.range, 8));
    for (const Tick& tick :
         compute_ticks(x_.range, std::clamp(get_plot_width() / tick_spacing, 2.0, 8.0))) {
      grid += format_string("M{:.1f} {}V{}", x_.map_value(tick.value), y_.pixels[0], y_.pixels[1]);
      draw_text(x_.map_value(tick.value), y_.pixels[0] + 16, tick.text, "middle");
    }
    for (const Tick& tick : compute_ticks(y_.range, 7)) {
      grid += format_string("M{} {:.1f}H{}", x_.pixels[0], y_.map_value(tick.value), x_.pixels[1]);
      draw_text(x_.pixels[0] - 6, y_.map_value(tick.value) + 4, tick.text, "end");
    }
    svg_ += format_string(R"(<path stroke="#e6e8eb" d="{}"/>)", grid);
    svg_ +=
        format_string(R"(<rect x="{}" y="{}" width="{}" height="{}" fill="none" stroke="#aab"/>)",
                      x_.pixels[0], y_.pixels[1], get_plot_width(), get_plot_height());
    const double middle = x_.pixels[0] + get_plot_width() / 2;
    draw_caption(middle, 20, chart_.title, get_plot_width(), R"(font-weight="bold")");
    draw_caption(middle, y_.pixels[0] + 35, chart_.x_label, get_plot_width());
    draw_vertical_caption(16, chart_.y_label);
  }

  std::string format_point(double x, double y) const {
    return format_string("{:.1f} {:.1f}", x_.map_value(x), y_.map_value(y));
  }

  // Run-length encodes the rows into one path per colour band, to limit the file size.
  void draw_field() {
    const Matrix& field = chart_.field;
    const Axis bands{field_range_, {0, kBandCount}};
    const auto get_band_index = [&](std::size_t i, std::size_t j) {
      return std::clamp(static_cast<int>(bands.map_value(field(i, j))), 0, kBandCount - 1);
    };
    std::array<std::string, kBandCount> paths;
    for (std::size_t i = 0; i < field.rows(); ++i) {
      for (std::size_t start = 0, j = 1; j <= field.cols(); ++j) {
        if (j < field.cols() && get_band_index(i, j) == get_band_index(i, start)) continue;
        paths[get_band_index(i, start)] += format_string("M{} {}.5H{}", start, i, j);
        start = j;
      }
    }
    svg_ += format_string(
        R"svg(<g shape-rendering="crispEdges" transform="matrix({} 0 0 {} {} {})">)svg",
        get_plot_width() / field.cols(), -get_plot_height() / field.rows(), x_.pixels[0],
        y_.pixels[0]);
    for (int k = 0; k < kBandCount; ++k) {
      svg_ += format_string("<path stroke=\"{}\" d=\"{}\"/>\n",
                            interpolate_colour((k + 0.5) / kBandCount), paths[k]);
    }
    svg_ += "</g>";
  }

  std::string format_path(const Series& series) const {
    std::string path;
    if (series.mark == Mark::horizontal_rules) {
      for (const double y : series.y)
        path += format_string("M{}H{}", format_point(x_.range[0], y), x_.pixels[1]);
      return path;
    }
    if (series.mark == Mark::vertical_rules) {
      for (const double x : series.x)
        path += format_string("M{}V{}", format_point(x, y_.range[0]), y_.pixels[1]);
      return path;
    }
    // At most one marker per 2x2-pixel cell preserves outliers and bounds the file size.
    std::unordered_set<double> occupied_cells;
    bool continues_line = false;
    for (std::size_t i = 0; i < series.x.size(); ++i) {
      const double x = series.x[i], y = series.y[i];
      const bool finite = std::isfinite(x) && std::isfinite(y);
      if (finite && !is_marker(series.mark)) {
        path += format_string("{}{}", continues_line ? 'L' : 'M', format_point(x, y));
      } else if (finite && occupied_cells
                               .insert(std::floor(x_.map_value(x) / 2) * 1e4 +
                                       std::floor(y_.map_value(y) / 2))
                               .second) {
        path += format_string("M{}h0", format_point(x, y));
      }
      continues_line = finite;
    }
    return path;
  }

  void draw_colour_scale() {
    const double left = x_.pixels[1] + 10, band = get_plot_height() / kBandCount;
    for (int k = 0; k < kBandCount; ++k) {
      svg_ += format_string(R"(<rect x="{}" y="{:.1f}" width="12" height="{:.1f}" fill="{}"/>)",
                            left, y_.pixels[0] - (k + 1) * band, band + 0.6,
                            interpolate_colour((k + 0.5) / kBandCount));
    }
    const Axis scale{field_range_, y_.pixels};
    for (const Tick& tick : compute_ticks(field_range_, 6)) {
      draw_text(left + 16, scale.map_value(tick.value) + 4, tick.text, "start");
    }
    draw_vertical_caption(chart_.width - 10, chart_.field_label);
  }

  // Draws below the axes, so that no data is occluded. Returns the total height.
  double draw_legend() {
    double x = chart_.width, y = chart_.height - 8.0;
    for (const Series& series : chart_.series) {
      if (series.label.empty()) continue;
      const double width = 38 + kCharacterWidth * series.label.size();
      if (x + width > chart_.width) {
        x = x_.pixels[0];
        y += kLegendRowHeight;
      }
      svg_ += format_string(R"(<path {} d="M{:.1f} {}h{}"/>)", format_stroke(series),
                            x + (is_marker(series.mark) ? 11 : 0), y - 4,
                            is_marker(series.mark) ? 0 : 22);
      draw_text(x + 27, y, series.label, "start");
      x += width;
    }
    return y + 8;
  }

  const Chart& chart_;
  Axis x_{};
  Axis y_{};
  Range field_range_ = kEmptyRange;
  std::string svg_;
};

}  // namespace

std::string escape_markup(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      escaped += format_string("&#{};", static_cast<int>(c));
    } else {
      escaped += static_cast<unsigned char>(c) < ' ' ? ' ' : c;  // XML forbids control characters.
    }
  }
  return escaped;
}

std::string render_svg(std::span<const Chart> charts) {
  std::string body, description;
  double width = 0, height = 0;
  for (const Chart& chart : charts) {
    body += format_string("<g transform=\"translate({} 0)\">\n", width);
    height = std::max(height, ChartRenderer(chart).render_chart(body));
    body += "</g>\n";
    width += chart.width;
    description += (description.empty() ? "" : "; ") + chart.title;
  }
  return format_string(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
      R"(role="img" aria-label="{2}" font-family="Helvetica, Arial, sans-serif" font-size="12" )"
      "fill=\"#222\">\n<rect width=\"{0}\" height=\"{1}\" fill=\"#fff\"/>\n{3}</svg>\n",
      width, height, escape_markup(description), body);
}

}  // namespace difftree::cli
