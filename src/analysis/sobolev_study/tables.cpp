// Reads the study's input table and writes its CSV files.

#include <array>
#include <limits>

#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/atomic_file.hpp"
#include "difftree/study.hpp"
#include "io/csv/cells.hpp"
#include "io/csv/row_reader.hpp"

namespace difftree {
namespace {

using namespace detail;

double read_optional_number(RowReader& reader, std::size_t column) {
  return is_missing(reader.get_cell(column)) ? std::numeric_limits<double>::quiet_NaN()
                                             : reader.read_number(column);
}

// GeoSphere labels a day with the timestamp of its midnight.
std::string format_date(std::string_view cell) {
  constexpr std::string_view kMidnight = "T00:00+00:00";
  if (cell.ends_with(kMidnight)) cell.remove_suffix(kMidnight.size());
  return unescape_cell(cell);
}

void append_numbers(std::string& text, VectorView numbers) {
  for (const double number : numbers) {
    append_number(text, number);
    text += ',';
  }
  text.back() = '\n';
}

std::string format_data_table(const StudyData& data, bool with_dates) {
  std::string text = with_dates ? "date,tmin,tmax\n" : "tmin,tmax\n";
  for (std::size_t i = 0; i < data.x.size(); ++i) {
    if (with_dates && !data.dates.empty()) append_csv_text(text, data.dates[i]);
    if (with_dates) text += ',';
    append_numbers(text, std::array{data.x[i], data.y[i]});
  }
  return text;
}

std::string format_curve_table(std::string header, const Matrix& rows) {
  for (std::size_t i = 0; i < rows.rows(); ++i) append_numbers(header, rows.row(i));
  return header;
}

}  // namespace

StudyData read_study_data(const std::filesystem::path& path, const std::string& x,
                          const std::string& y, DecimalMark decimal_mark,
                          const std::string& encoding) {
  RowReader reader(path, std::array{x, y}, {decimal_mark, encoding});
  const std::size_t x_column = reader.find_column(x), y_column = reader.find_column(y);
  require(x_column != y_column, "x and y are both the column {}", quote_string(x));
  std::optional<std::size_t> date_column = find_name(reader.names(), "date");
  if (!date_column) date_column = find_name(reader.names(), "time");
  StudyData data{.x_name = reader.names()[x_column], .y_name = reader.names()[y_column]};
  for (const std::string& name : {data.x_name, data.y_name})
    reader.require_utf8("the column name", name);
  while (reader.read_row()) {
    data.x.push_back(read_optional_number(reader, x_column));
    data.y.push_back(read_optional_number(reader, y_column));
    data.lines.push_back(static_cast<std::int64_t>(reader.line_number()));
    if (date_column) data.dates.push_back(format_date(reader.get_cell(*date_column)));
  }
  data.notes = reader.get_notes();
  return data;
}

std::vector<std::filesystem::path> study_table_paths(
    const std::filesystem::path& output_directory) {
  std::vector<std::filesystem::path> paths;
  for (const char* name : {"weather", "scatter", "net", "tree", "spline"}) {
    paths.push_back(output_directory / format_string("sobolevspace_{}.csv", name));
  }
  return paths;
}

void write_study_tables(const Study& study, const std::filesystem::path& output_directory) {
  std::error_code error;
  if (!output_directory.empty()) std::filesystem::create_directories(output_directory, error);
  if (error) {
    throw FileError(format_string("cannot create the directory {}: {}",
                                  quote_string(output_directory.string()), error.message()),
                    error.value());
  }
  const std::vector<std::filesystem::path> paths = study_table_paths(output_directory);
  write_file_atomically(paths[0], format_data_table(study.data, true));
  write_file_atomically(paths[1], format_data_table(study.data, false));
  write_file_atomically(paths[2], format_curve_table("tmin,pred,slope\n", study.network_curve));
  write_file_atomically(paths[3], format_curve_table("tmin,pred\n", study.tree_curve));
  write_file_atomically(paths[4], format_curve_table("tmin,pred\n", study.smoother_curve));
}

}  // namespace difftree
