#include "difftree/table.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/monitor.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/features.hpp"
#include "difftree/limits.hpp"
#include "io/csv/dependent_columns.hpp"
#include "io/csv/labels.hpp"
#include "io/csv/loaded_column.hpp"
#include "io/csv/model_table.hpp"
#include "io/csv/row_identifiers.hpp"
#include "io/csv/row_reader.hpp"

namespace difftree::detail {
namespace {

using ColumnIndices = std::vector<std::size_t>;

bool contains_column(const ColumnIndices& columns, std::size_t column) {
  return std::ranges::find(columns, column) != columns.end();
}

class TableLoader {
 public:
  TableLoader(const std::filesystem::path& path, const TableOptions& options,
              const std::vector<std::string>& required_names)
      : options_(options),
        reader_(path, required_names, {options.decimal_mark, options.encoding}),
        monitor_({.threads = options.threads}),
        is_named_(reader_.names().size()) {
    const ColumnIndices columns = reader_.find_columns(required_names);
    for (const std::size_t column : columns) is_named_[column] = true;
    inputs_.assign(columns.begin(), columns.begin() + std::ssize(options.inputs));
    outputs_.assign(columns.begin() + std::ssize(options.inputs), columns.end());
    inferred_columns_ = inputs_.empty() ? &inputs_ : outputs_.empty() ? &outputs_ : nullptr;
    if (options.categorical) categoricals_ = reader_.find_columns(*options.categorical);
    if (options.integer) integers_ = reader_.find_columns(*options.integer);
    if (options.class_labels) class_column_ = outputs_.front();
    if (!options.group_column.empty()) group_column_ = reader_.find_column(options.group_column);
    for (std::size_t j = 0; j < reader_.names().size(); ++j) {
      index_by_name_[to_lower_case(reader_.names()[j])] = j;
    }
    for (std::size_t j = 0; j < reader_.names().size(); ++j) {
      const bool is_candidate = inferred_columns_ != nullptr && j != group_column_;
      if (is_named_[j] || is_candidate || is_gradient_column(j))
        loaded_.push_back({j, contains_column(categoricals_, j)});
    }
  }

  void set_input_types(const InputSchema& inputs) {
    has_model_inputs_ = !inputs.names.empty();
    for (std::size_t j = 0; j < inputs.names.size(); ++j) {
      LoadedColumn& column = get_loaded(inputs_[j]);
      const CategoricalInput* input = find_categorical(inputs, j);
      column.reads_booleans = input == nullptr;
      if (input != nullptr && std::holds_alternative<std::string>(input->levels.front())) {
        column.text_cells.keep_spellings();
      }
    }
  }

  Table load_table() {
    LabelEncoder groups;
    while (reader_.read_row()) {
      for (LoadedColumn& column : loaded_) values_.push_back(read_cell(column));
      table_.line_numbers.push_back(reader_.line_number());
      if (group_column_) table_.groups.push_back(groups.encode_cell(reader_, *group_column_));
    }
    table_.notes = reader_.get_notes();
    if (inferred_columns_ != nullptr) infer_columns();
    check_selected_columns();
    if (inferred_columns_ == &inputs_) check_inputs_are_independent();
    if (inferred_columns_ != nullptr) remove_row_counter();
    describe_input_types();

    ColumnIndices columns = inputs_;
    columns.insert(columns.end(), outputs_.begin(), outputs_.end());
    for (const std::size_t column : find_gradient_columns()) columns.push_back(column);
    table_.input_names = get_names(inputs_);
    table_.output_names = get_names(outputs_);
    table_.values = extract_columns(columns);
    if (class_column_) table_.classes = classes_.sort_labels(table_.values, inputs_.size());
    for (const std::string& label : table_.classes) reader_.require_utf8("the label", label);
    return std::move(table_);
  }

 private:
  double read_cell(LoadedColumn& column) {
    if (column.index == class_column_) return read_class_index();
    return column.read_cell(reader_);
  }

  double read_class_index() {
    const std::size_t index = classes_.encode_cell(reader_, *class_column_);
    if (classes_.size() > limits::kClasses) {
      throw_invalid_input("{}, line {}, column {}: there are more classes than the limit of {}",
                          reader_.file_name(), reader_.line_number(),
                          quote_string(reader_.names()[*class_column_]), limits::kClasses);
    }
    return static_cast<double>(index);
  }

  std::vector<std::string> get_names(const ColumnIndices& columns) const {
    std::vector<std::string> names;
    for (const std::size_t column : columns) names.push_back(reader_.names()[column]);
    return names;
  }

  // Returns the index in loaded_ of a column of the file.
  std::size_t find_loaded_index(std::size_t column) const {
    return std::ranges::lower_bound(loaded_, column, {}, &LoadedColumn::index) - loaded_.begin();
  }

  MatrixView view_column(std::size_t column) const {
    return MatrixView(values_.data(), reader_.row_count(), loaded_.size())
        .slice_cols(find_loaded_index(column), 1);
  }

  // Whether the column is named "dOUTPUT/dINPUT" for a possible output and a possible input.
  bool is_gradient_column(std::size_t column) const {
    const std::string name = to_lower_case(reader_.names()[column]);
    const auto may_belong_to = [&](const ColumnIndices& columns, const std::string& part) {
      const auto entry = index_by_name_.find(part);
      if (entry == index_by_name_.end()) return false;
      return &columns == inferred_columns_ ? !is_named_[entry->second]
                                           : contains_column(columns, entry->second);
    };
    constexpr std::size_t kMaxNameLength = 1000;
    if (!name.starts_with('d') || name.size() > kMaxNameLength) return false;
    for (auto slash = name.find("/d"); slash != std::string::npos;
         slash = name.find("/d", slash + 1)) {
      if (may_belong_to(outputs_, name.substr(1, slash - 1)) &&
          may_belong_to(inputs_, name.substr(slash + 2))) {
        return true;
      }
    }
    return false;
  }

  LoadedColumn& get_loaded(std::size_t column) { return loaded_[find_loaded_index(column)]; }

  void set_value(std::size_t row, std::size_t column, double value) {
    values_[row * loaded_.size() + find_loaded_index(column)] = value;
  }

  // Whether each row lacks every named output.
  std::vector<bool> find_failed_rows() {
    std::vector<std::size_t> missing_counts(options_.numbers_only ? 0 : reader_.row_count());
    for (const std::size_t column : outputs_) {
      for (const std::size_t row : get_loaded(column).missing_rows) {
        if (row < missing_counts.size()) ++missing_counts[row];
      }
    }
    std::vector<bool> has_failed;
    for (const std::size_t count : missing_counts) has_failed.push_back(count == outputs_.size());
    return has_failed;
  }

  bool may_infer_categorical(const LoadedColumn& column) const {
    return !options_.categorical && column.text_count > 0 &&
           !column.is_numeric(reader_.row_count());
  }

  bool is_inferred_text_input(LoadedColumn& column) {
    if (inferred_columns_ != &inputs_ || options_.numbers_only || !may_infer_categorical(column)) {
      return false;
    }
    Vector indices;
    column.levels = column.text_cells.encode_levels(view_column(column.index), indices);
    return !column.levels.empty() &&
           !is_annotation_column(column, reader_.names()[column.index], indices);
  }

  void infer_columns() {
    ColumnIndices ignored, results;
    const std::vector<bool> has_failed =
        inferred_columns_ == &inputs_ ? find_failed_rows() : std::vector<bool>();
    for (LoadedColumn& column : loaded_) {
      const std::string& name = reader_.names()[column.index];
      if (is_named_[column.index] || is_gradient_column(column.index)) continue;
      const MatrixView values = view_column(column.index);
      if (inferred_columns_ == &inputs_ &&
          (column.is_declared_categorical || contains_column(integers_, column.index))) {
        inputs_.push_back(column.index);
      } else if (is_run_result(column, values, has_failed)) {
        results.push_back(column.index);
      } else if (column.is_numeric(reader_.row_count()) ? !is_named_row_identifier(name, values)
                                                        : is_inferred_text_input(column)) {
        inferred_columns_->push_back(column.index);
      } else if (!name.empty() || column.missing_count < reader_.row_count()) {
        ignored.push_back(column.index);
      }
    }
    if (!results.empty()) {
      table_.notes.push_back("ignored as results, since they show which runs failed: " +
                             quote_list(get_names(results)));
    }
    const std::string list = quote_list(get_names(ignored));
    if (!ignored.empty()) table_.notes.push_back("ignored as text, empty or row labels: " + list);
    require(has_model_inputs_ || !inferred_columns_->empty(),
            "{} has no other numeric column to use as {}{}", reader_.file_name(),
            inferred_columns_ == &inputs_ ? "an input" : "an output",
            ignored.empty() ? "" : "; these are text, empty or row labels: " + list);
    require(inputs_.size() <= limits::kInputs && outputs_.size() <= limits::kOutputs,
            "{} has {} inputs and {} outputs; the limits are {} and {}", reader_.file_name(),
            inputs_.size(), outputs_.size(), limits::kInputs, limits::kOutputs);
  }

  // For a counter that is not named as one. It stays until the other inputs are known not to be
  // functions of it, because it may instead be the only input.
  void remove_row_counter() {
    const auto counter = std::ranges::find_if(*inferred_columns_, [&](std::size_t column) {
      return get_loaded(column).levels.empty() && !contains_column(integers_, column) &&
             is_row_counter(view_column(column));
    });
    if (counter == inferred_columns_->end()) return;
    const auto is_other_varying_column = [&](std::size_t column) {
      const Matrix values = view_column(column).copy();
      return column != *counter &&
             std::ranges::min(values.values()) < std::ranges::max(values.values());
    };
    if (std::ranges::none_of(*inferred_columns_, is_other_varying_column)) return;
    require(
        inferred_columns_ != &inputs_ || reader_.row_count() >= kMinDistinctCountForDependence,
        "{}: column {} could be a row counter or an input, and {} rows are too few to tell; name "
        "the inputs with --inputs",
        reader_.file_name(), quote_string(reader_.names()[*counter]), reader_.row_count());
    table_.notes.push_back("ignored as a row counter: " + quote_string(reader_.names()[*counter]));
    inferred_columns_->erase(counter);
  }

  // Replaces the labels of a categorical input by level indices.
  void encode_categorical(LoadedColumn& column) {
    if (!column.first_label_error.empty()) throw InvalidInput(column.first_label_error);
    Vector indices;
    column.levels = column.text_cells.encode_levels(view_column(column.index), indices);
    require(!column.levels.empty(), "{}: column {} has more levels than the limit of {}",
            reader_.file_name(), quote_string(reader_.names()[column.index]), limits::kLevels);
    for (const Label& level : column.levels) reader_.require_utf8("the label", format_label(level));
    for (std::size_t i = 0; i < indices.size(); ++i) set_value(i, column.index, indices[i]);
  }

  void resolve_input(LoadedColumn& column) {
    if (column.is_declared_categorical || may_infer_categorical(column)) {
      encode_categorical(column);
    } else if (!column.first_error.empty()) {
      const bool has_labels = !options_.numbers_only && column.has_text_label;
      throw InvalidInput(
          column.first_error +
          (has_labels ? "; if the column holds labels, name it in --categorical" : ""));
    }
  }

  // For an output or a gradient.
  void resolve_missing_values(std::size_t index) {
    const LoadedColumn& column = get_loaded(index);
    const std::string& error =
        options_.numbers_only ? column.first_error : column.first_present_error;
    if (!error.empty()) throw InvalidInput(error);
    require(column.missing_rows.size() < reader_.row_count(),
            "{}: column {} has no value in any row", reader_.file_name(),
            quote_string(reader_.names()[index]));
    for (const std::size_t row : column.missing_rows) set_value(row, index, std::nan(""));
  }

  // The indices among the inputs of the columns that `option` names.
  ColumnIndices find_input_indices(const ColumnIndices& columns, std::string_view option) const {
    ColumnIndices indices;
    for (const std::size_t column : columns) {
      require(contains_column(inputs_, column), "{} names the column {}, which is not an input",
              option, quote_string(reader_.names()[column]));
      indices.push_back(std::ranges::find(inputs_, column) - inputs_.begin());
    }
    return indices;
  }

  void describe_input_types() {
    for (std::size_t j = 0; j < inputs_.size(); ++j) {
      std::vector<Label>& levels = get_loaded(inputs_[j]).levels;
      if (!levels.empty()) table_.categoricals.push_back({j, std::move(levels)});
    }
    if (options_.integer) table_.integers = find_input_indices(integers_, "--integer");
    for (const std::size_t column : integers_) {
      const MatrixView values = view_column(column);
      for (std::size_t i = 0; i < values.rows(); ++i) {
        require(values(i, 0) == std::floor(values(i, 0)),
                "{}, line {}, column {}: {} is not an integer", reader_.file_name(),
                table_.line_numbers[i], quote_string(reader_.names()[column]), values(i, 0));
      }
    }
  }

  void check_selected_columns() {
    find_input_indices(categoricals_, "--categorical");
    for (const ColumnIndices* columns : {&inputs_, &outputs_}) {
      for (const std::size_t column : *columns) {
        reader_.require_utf8("the column name", reader_.names()[column]);
        if (columns == &inputs_) {
          resolve_input(get_loaded(column));
        } else {
          resolve_missing_values(column);
        }
      }
      if (const auto name = find_repeated_name(get_names(*columns))) {
        throw_invalid_input("{}: the header has two columns named {}; rename one",
                            reader_.file_name(), quote_string(*name));
      }
    }
  }

  // Of the categorical inputs that are small enough to be predictors in the test of dependence.
  std::vector<Vector> make_indicator_columns() {
    constexpr std::size_t kMaxIndicatorCount = 32;
    std::vector<Vector> indicators;
    for (const std::size_t column : inputs_) {
      const std::size_t first = indicators.size(), level_count = get_loaded(column).levels.size();
      if (level_count == 0 || first + level_count > kMaxIndicatorCount) continue;
      const MatrixView levels = view_column(column);
      indicators.resize(first + level_count, Vector(levels.rows()));
      for (std::size_t i = 0; i < levels.rows(); ++i) {
        indicators[first + static_cast<std::size_t>(levels(i, 0))][i] = 1;
      }
    }
    return indicators;
  }

  void check_inputs_are_independent() {
    std::vector<MatrixView> columns;
    ColumnIndices numeric_inputs;
    const std::vector<Vector> indicators = make_indicator_columns();
    for (const Vector& values : indicators) columns.push_back(MatrixView::one_column(values));
    for (const std::size_t column : inputs_) {
      if (!get_loaded(column).levels.empty()) continue;
      numeric_inputs.push_back(column);
      columns.push_back(view_column(column));
    }
    const auto dependent = find_dependent_column(columns, monitor_);
    if (!dependent) return;
    throw_invalid_input(
        "{}: column {} is a function of the other columns, so it may be an output and not an "
        "input; name the inputs with --inputs (the candidates are {})",
        reader_.file_name(),
        quote_string(reader_.names()[numeric_inputs.at(*dependent - indicators.size())]),
        quote_list(get_names(inputs_)));
  }

  ColumnIndices find_gradient_columns() {
    ColumnIndices columns;
    std::string missing_name;
    for (const std::size_t output : outputs_) {
      for (const std::size_t input : inputs_) {
        const std::string name = "d" + reader_.names()[output] + "/d" + reader_.names()[input];
        const auto entry = index_by_name_.find(to_lower_case(name));
        if (entry != index_by_name_.end() && !is_named_[entry->second]) {
          columns.push_back(reader_.find_column(name));
        } else if (missing_name.empty()) {
          missing_name = name;
        }
      }
    }
    if (!columns.empty() && !table_.categoricals.empty()) {
      table_.notes.emplace_back("ignored the gradients: an input is categorical");
      return {};
    }
    if (missing_name.empty() || columns.empty()) {
      for (const std::size_t column : columns) resolve_missing_values(column);
      return columns;
    }
    const std::string reason = "some gradient columns, but no " + quote_string(missing_name);
    require(inferred_columns_ == nullptr, "{} has {}; add it, or name both inputs and outputs",
            reader_.file_name(), reason);
    table_.notes.push_back("ignored the gradients: the table has " + reason);
    return {};
  }

  // Moves values_ into a matrix of the given columns, rearranging it in place.
  Matrix extract_columns(const ColumnIndices& columns) {
    ColumnIndices sources;
    for (const std::size_t column : columns) sources.push_back(find_loaded_index(column));
    const std::size_t width = loaded_.size(), row_count = reader_.row_count();
    if (sources.size() != width || !std::ranges::is_sorted(sources)) {
      Vector row(width);
      for (std::size_t i = 0; i < row_count; ++i) {
        std::copy_n(&values_[i * width], width, row.begin());
        for (std::size_t j = 0; j < sources.size(); ++j) {
          values_[i * sources.size() + j] = row[sources[j]];
        }
      }
      values_.resize(row_count * sources.size());
    }
    return {row_count, sources.size(), std::move(values_)};
  }

  const TableOptions& options_;
  RowReader reader_;
  Monitor monitor_;
  std::vector<bool> is_named_;  // For each column, whether the options name it.
  ColumnIndices inputs_;
  ColumnIndices outputs_;
  ColumnIndices categoricals_;  // As the options name them, like integers_.
  ColumnIndices integers_;
  ColumnIndices* inferred_columns_ = nullptr;  // The list that the options leave empty, if any.
  bool has_model_inputs_ = false;              // Then the table need not have an output.
  std::optional<std::size_t> class_column_;
  std::optional<std::size_t> group_column_;
  std::unordered_map<std::string, std::size_t> index_by_name_;  // Names in lower case.
  std::vector<LoadedColumn> loaded_;                            // In file order.
  Vector values_;  // Row-major, one column per loaded_.
  LabelEncoder classes_;
  Table table_;
};

}  // namespace

Table read_model_table(const std::filesystem::path& path, const TableOptions& options,
                       const InputSchema& inputs) {
  std::vector<std::string> names = options.inputs;
  names.insert(names.end(), options.outputs.begin(), options.outputs.end());
  require(!names.empty(), "name the inputs, the outputs or both");
  require(!options.class_labels || options.outputs.size() == 1,
          "a classifier needs exactly one target, by name");
  TableLoader loader(path, options, names);
  loader.set_input_types(inputs);
  return loader.load_table();
}

}  // namespace difftree::detail

namespace difftree {

Dataset Table::dataset() const& {
  const std::size_t p = input_names.size(), m = output_names.size();
  const MatrixView all(values);
  return {.X = all.slice_cols(0, p),
          .y = all.slice_cols(p, m),
          .dydx = all.cols() > p + m ? all.slice_cols(p + m, m * p) : MatrixView(),
          .input_names = input_names,
          .output_names = output_names,
          .groups = groups,
          .categoricals = categoricals,
          .integers = integers};
}

Table read_table(const std::filesystem::path& path, const TableOptions& options) {
  return detail::read_model_table(path, options, {});
}

}  // namespace difftree
