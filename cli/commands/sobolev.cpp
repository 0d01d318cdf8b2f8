#include <algorithm>
#include <memory>

#include "arguments.hpp"
#include "console.hpp"
#include "difftree/atomic_file.hpp"
#include "difftree/study.hpp"
#include "json.hpp"
#include "report/chart.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

using Paths = std::vector<std::filesystem::path>;

constexpr std::size_t kMaxPoints = 5'000;

struct SobolevArguments {
  std::string table, x, y, output_directory, decimal_mark, encoding;
  int seed = static_cast<int>(StudyOptions().seed);
  int threads = 0;
  bool json = false;
};

Series make_curve_series(Mark mark, const Matrix& rows, std::size_t column, const char* colour,
                         std::string label) {
  Series series{mark, {}, {}, colour, std::move(label)};
  for (std::size_t i = 0; i < rows.rows(); ++i) {
    series.x.push_back(rows(i, 0));
    series.y.push_back(rows(i, column));
  }
  return series;
}

Series make_scatter_series(const StudyData& data) {
  const std::size_t stride = (data.x.size() - 1) / kMaxPoints + 1;
  Series points{Mark::points,
                {},
                {},
                colour::kGrey,
                stride == 1 ? "data" : format_string("data (1 row in {})", stride)};
  for (std::size_t i = 0; i < data.x.size(); i += stride) {
    points.x.push_back(data.x[i]);
    points.y.push_back(data.y[i]);
  }
  return points;
}

std::string render_study_figure(const Study& study) {
  const StudyData& data = study.data;
  const Chart model_chart{
      "(a) Three models of the same data",
      data.x_name,
      data.y_name,
      {make_scatter_series(data),
       make_curve_series(Mark::line, study.network_curve, 1, colour::kBlue, "ReLU network"),
       make_curve_series(Mark::dashed_line, study.tree_curve, 1, colour::kOrange, "depth-2 tree"),
       make_curve_series(Mark::dotted_line, study.smoother_curve, 1, colour::kGreen,
                         "H1 smoother")}};

  const Series slope =
      make_curve_series(Mark::line, study.network_curve, 2, colour::kBlue, "weak derivative");
  const auto [min_slope, max_slope] = std::ranges::minmax(slope.y);
  const double bound = study.lipschitz;
  Series bound_rules{
      Mark::horizontal_rules, {}, {}, colour::kBlack, format_string("L = {:.4g}", bound)};
  if (max_slope > 0 || min_slope == 0) bound_rules.y.push_back(bound);
  if (min_slope == -bound) bound_rules.y.push_back(-bound);
  const Series jump_rules{Mark::vertical_rules,
                          study.tree.get_tree()->thresholds,
                          {},
                          colour::kOrange,
                          "jumps of the tree"};
  const Chart slope_chart{"(b) The network's slope stays within L",
                          data.x_name,
                          format_string("slope of {}", data.y_name),
                          {slope, bound_rules, jump_rules}};
  return render_svg(std::array{model_chart, slope_chart});
}

OrderedJson encode_figure(const Setting& figure) {
  if (const auto* count = std::get_if<std::int64_t>(&figure)) return *count;
  if (const auto* number = std::get_if<double>(&figure)) return encode_json_number(*number);
  OrderedJson numbers = OrderedJson::array();
  for (const double number : std::get<Vector>(figure))
    numbers.push_back(encode_json_number(number));
  return numbers;
}

OrderedJson encode_block(const StudyBlock& block) {
  OrderedJson json{{"title", block.title},
                   {"checks", OrderedJson::array()},
                   {"observations", OrderedJson::array()}};
  for (const Claim& claim : block.claims) {
    if (claim.status == Claim::Status::observed) {
      json["observations"].push_back(claim.text);
    } else {
      json["checks"].push_back(
          {{"claim", claim.text}, {"holds", claim.status == Claim::Status::holds}});
    }
  }
  for (const auto& [name, figure] : block.figures) json[name] = encode_figure(figure);
  return json;
}

std::string format_study_json(const Study& study, const Paths& files) {
  OrderedJson json{{"passed", study.passed()},
                   {"checks_passed", study.count(Claim::Status::holds)},
                   {"checks_failed", study.count(Claim::Status::fails)},
                   {"x", study.data.x_name},
                   {"y", study.data.y_name},
                   {"rows", study.data.x.size()},
                   {"skipped_lines", study.skipped_rows}};
  for (const StudyBlock& block : study.blocks) json["blocks"][block.name] = encode_block(block);
  for (const auto& file : files) json["files"].push_back(file.string());
  return dump_json(json) + '\n';
}

ExitCode run_sobolev(const SobolevArguments& arguments) {
  require(arguments.seed >= 0, "--seed must not be negative, got {}", arguments.seed);
  const std::filesystem::path output_directory = arguments.output_directory;
  Paths files = study_table_paths(output_directory);
  files.push_back(output_directory / "sobolevspace.svg");
  for (const auto& file : files) require_distinct_files(file.string(), {arguments.table});
  const StudyData data =
      read_study_data(arguments.table, arguments.x, arguments.y,
                      parse_decimal_mark(arguments.decimal_mark), arguments.encoding);
  print_notes(data.notes);
  const Study study = run_study(data, {static_cast<std::uint64_t>(arguments.seed)},
                                make_terminal_control(arguments.threads));
  if (!study.skipped_rows.empty()) {
    print_warning(
        format_string("{} of {} rows lack a value and are left out; the report lists them",
                      study.skipped_rows.size(), data.x.size()));
  }
  write_study_tables(study, output_directory);
  write_file_atomically(files.back(), render_study_figure(study));
  print_result(arguments.json ? format_study_json(study, files) : describe(study));
  return study.passed() ? ExitCode::success : ExitCode::failure;
}

Command make_sobolev_command() {
  const auto arguments = std::make_shared<SobolevArguments>();
  return {
      "sobolev",
      "Check how regular a network, a tree and a smoother of two columns are",
      "difftree sobolev weather.csv --x tmin --y tmax -o study",
      {make_table_argument(arguments->table),
       {"--x", &arguments->x, "NAME", "The input column", true},
       {"--y", &arguments->y, "NAME", "The column to forecast", true},
       {"-o,--output", &arguments->output_directory, "DIRECTORY",
        "The directory for five CSV files and a figure", true},
       {"--seed", &arguments->seed, "N", "Seeds the network's initial weights and the test points"},
       make_decimal_argument(arguments->decimal_mark),
       make_encoding_argument(arguments->encoding),
       make_threads_argument(arguments->threads),
       make_json_argument(arguments->json)},
      [arguments] { return run_sobolev(*arguments); }};
}

const Registration kSobolev(make_sobolev_command);

}  // namespace
}  // namespace difftree::cli
