#include <algorithm>
#include <cmath>
#include <memory>

#include "arguments.hpp"
#include "console.hpp"
#include "difftree/distribution.hpp"
#include "difftree/domain.hpp"
#include "difftree/failures.hpp"
#include "difftree/table.hpp"
#include "json.hpp"
#include "output_stream.hpp"
#include "text.hpp"

namespace difftree::cli {
namespace {

struct PredictArguments {
  std::string model;
  std::string data;
  std::string output;
  std::optional<double> interval;
  std::string decimal;
  std::string encoding;
  bool json = false;
  int threads = 0;
};

// Writes result rows as CSV, or as {"columns": [...], "data": [[...], ...]}.
class ResultWriter {
 public:
  ResultWriter(const PredictArguments& arguments, const std::vector<std::string>& columns)
      : json_(arguments.json), output_(arguments.output.empty() ? "-" : arguments.output) {
    if (json_) text_ = R"({"columns":[)";
    for (const std::string& column : columns) add_text(column);
    text_.back() = json_ ? ']' : '\n';
    if (json_) text_ += R"(,"data":[)";
  }

  void begin_row() {
    if (json_) text_ += row_count_ == 0 ? "\n[" : ",\n[";
    ++row_count_;
  }
  void add_text(const std::string& text) {
    if (json_) {
      text_ += dump_json(text);
    } else {
      append_csv_text(text_, text);
    }
    text_ += ',';
  }
  void add_number(double value) {
    if (json_ && !std::isfinite(value)) {
      text_ += dump_json(encode_json_number(value));
    } else {
      append_number(text_, value);
    }
    text_ += ',';
  }
  void end_row() { text_.back() = json_ ? ']' : '\n'; }
  std::size_t row_count() const { return row_count_; }

  void flush() {
    output_.write(text_);
    text_.clear();
  }
  void commit_output() {
    if (json_) text_ += "]}\n";
    flush();
    output_.commit();
  }

 private:
  bool json_;
  OutputStream output_;
  std::string text_;
  std::size_t row_count_ = 0;
};

std::vector<std::string> make_result_column_names(const Model& model, bool interval) {
  std::vector<std::string> columns;
  for (const std::string& name : model.outputs.names) {
    columns.push_back(name);
    if (interval) columns.insert(columns.end(), {name + "_lo", name + "_hi"});
  }
  for (const std::string& label : model.outputs.classes) columns.push_back("p_" + label);
  if (model.failure_log_odds) columns.emplace_back("failure_probability");
  return columns;
}

void write_classes(const Model& model, const Matrix& X, int threads, ResultWriter& writer) {
  const Matrix probabilities = predict_proba(model, X, false, {.threads = threads}).probabilities;
  for (std::size_t i = 0; i < X.rows(); ++i) {
    const VectorView row = probabilities.row(i);
    writer.begin_row();
    writer.add_text(model.outputs.classes[std::ranges::max_element(row) - row.begin()]);
    for (const double probability : row) writer.add_number(probability);
    writer.end_row();
  }
}

void write_values(const Model& model, const Matrix& X, const PredictArguments& arguments,
                  ResultWriter& writer) {
  const PredictOptions options{.threads = arguments.threads};
  const Matrix mean = predict(model, X, options);
  const Interval interval =
      arguments.interval ? predict_interval(model, X, *arguments.interval, options) : Interval{};
  if (arguments.interval && writer.row_count() == 0 && std::isinf(interval.hi(0, 0))) {
    print_warning(
        format_string("the intervals are infinite: the fit held out too few rows for a level of {}",
                      *arguments.interval));
  }
  const Vector failures = model.failure_log_odds ? predict_failure(model, X, options) : Vector();
  for (std::size_t i = 0; i < X.rows(); ++i) {
    writer.begin_row();
    for (std::size_t k = 0; k < mean.cols(); ++k) {
      writer.add_number(mean(i, k));
      if (!arguments.interval) continue;
      writer.add_number(interval.lo(i, k));
      writer.add_number(interval.hi(i, k));
    }
    if (!failures.empty()) writer.add_number(failures[i]);
    writer.end_row();
  }
}

ExitCode run_predict(const PredictArguments& arguments) {
  constexpr std::size_t kBlockRowCount = 8192;
  require(arguments.model != "-" || arguments.data != "-",
          "only one of the model and the data can come from standard input");
  require_distinct_files(arguments.output, {arguments.model, arguments.data});
  const Model model = load_model(arguments.model);
  if (arguments.interval) {
    require(!model.is_classifier(), "--interval needs a regressor, not a classifier");
    require(*arguments.interval > 0 && *arguments.interval < 1,
            "--interval must lie between 0 and 1, not {}", *arguments.interval);
  }
  TableReader reader(arguments.data, model.inputs, parse_decimal_mark(arguments.decimal),
                     arguments.encoding);
  ResultWriter writer(arguments, make_result_column_names(model, arguments.interval.has_value()));
  std::size_t outside_row_count = 0;
  for (Matrix X; (X = reader.read_rows(kBlockRowCount)).rows() > 0;) {
    if (model.is_classifier()) {
      write_classes(model, X, arguments.threads, writer);
    } else {
      write_values(model, X, arguments, writer);
    }
    if (model.inputs.box) outside_row_count += std::ranges::count(in_domain(model, X), 0);
    writer.flush();
  }
  writer.commit_output();
  print_notes(reader.get_notes());
  if (outside_row_count > 0) {
    print_warning(format_string("{} of {} rows lie outside the domain of the training data",
                                outside_row_count, writer.row_count()));
  }
  return ExitCode::success;
}

Command make_predict_command() {
  const auto values = std::make_shared<PredictArguments>();
  return {
      "predict",
      "Predict each row of a table, whose columns are matched by name",
      "difftree predict model.json new.csv --interval 0.9 -o predictions.csv",
      {make_model_argument(values->model),
       make_table_argument(values->data),
       {"--interval", &values->interval, "LEVEL",
        "Add NAME_lo and NAME_hi, an interval that contains each output with this probability"},
       {"-o,--output", &values->output, "FILE", "The file to write; standard output by default"},
       make_decimal_argument(values->decimal),
       make_encoding_argument(values->encoding),
       make_json_argument(values->json),
       make_threads_argument(values->threads)},
      [values] { return run_predict(*values); }};
}

const Registration kPredict(make_predict_command);

}  // namespace
}  // namespace difftree::cli
