#include "problem/expression_parser.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "base/names.hpp"
#include "base/text.hpp"
#include "difftree/labels.hpp"

namespace difftree::detail {
namespace {

enum class Relation { less_equal, greater_equal, equal, not_equal };

constexpr std::array<std::pair<std::string_view, Operation>, 6> kExpressionFunctions{
    {{"sqrt", Operation::sqrt},
     {"exp", Operation::exp},
     {"log", Operation::log},
     {"abs", Operation::abs},
     {"min", Operation::minimum},
     {"max", Operation::maximum}}};

char to_lower_ascii(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }
bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
bool is_quote(char c) { return c == '"' || c == '\'' || c == '`'; }

// Bytes of non-ASCII characters count as letters.
bool is_word_character(char c) {
  return is_digit(c) || (to_lower_ascii(c) >= 'a' && to_lower_ascii(c) <= 'z') || c == '_' ||
         c == '.' || static_cast<unsigned char>(c) >= 0x80;
}

// Whether `text` starts with `name`, ignoring letter case, and the match ends at a word boundary.
bool starts_with_name(std::string_view text, std::string_view name) {
  if (name.empty() || name.size() > text.size()) return false;
  const auto is_equal = [](char a, char b) { return to_lower_ascii(a) == to_lower_ascii(b); };
  if (!std::equal(name.begin(), name.end(), text.begin(), is_equal)) return false;
  if (name.size() < text.size() && is_word_character(name.back()) &&
      is_word_character(text[name.size()])) {
    return false;
  }
  return std::ranges::any_of(name, is_word_character);  // A column named "-" must be quoted.
}

std::string format_expression_error(std::string_view argument, std::string_view text,
                                    std::size_t text_offset, std::string_view reason) {
  const auto starts_character = [](char c) { return (c & 0xC0) != 0x80; };
  const auto position = 1 + std::ranges::count_if(text.substr(0, text_offset), starts_character);
  return format_string("{} {}, at position {}: {}", argument, quote_string(text), position, reason);
}

// A recursive-descent parser. The rule for each nonterminal appends its subtree to nodes_.
class ExpressionParser {
 public:
  ExpressionParser(const Model& model, std::string_view text, std::string_view argument)
      : inputs_(model.inputs),
        feature_offsets_(get_feature_offsets(model.inputs)),
        names_(model.inputs.names),
        input_count_(model.input_count()),
        text_(text),
        argument_(argument) {
    if (text.size() > limits::kExpressionBytes) {
      throw_invalid_input("{} {} is {} bytes long; the limit is {}", argument, quote_string(text),
                          text.size(), limits::kExpressionBytes);
    }
    names_.insert(names_.end(), model.outputs.names.begin(), model.outputs.names.end());
  }

  Expression parse_objective() {
    if (const std::optional<std::size_t> column = find_column(text_, 0)) {
      offset_ = text_.size();
      append_column(*column, 0);
      return release_expression();
    }
    std::int64_t index = 0;
    const std::string_view trimmed = trim_whitespace(text_);
    const auto [end, error] =
        std::from_chars(trimmed.data(), trimmed.data() + trimmed.size(), index);
    if (error == std::errc() && end == trimmed.data() + trimmed.size()) return select_output(index);
    parse_sum();
    if (parse_relation()) {
      throw_error(0, "an objective cannot contain a comparison; pass that as a constraint");
    }
    expect_end();
    return release_expression();
  }

  Expression select_output(std::int64_t index) {
    const auto output_names = std::span(names_).subspan(input_count_);
    append_column(input_count_ + resolve_column(output_names, index, argument_), 0);
    return release_expression();
  }

  // Each comparison becomes a constraint on the difference of its sides.
  std::vector<Constraint> parse_constraints() {
    std::vector<Constraint> constraints;
    parse_sum();
    std::optional<Relation> previous;
    for (std::size_t start = skip_spaces(); const auto relation = parse_relation();
         start = skip_spaces()) {
      const bool is_ordering =
          *relation == Relation::less_equal || *relation == Relation::greater_equal;
      if (previous && (*relation != *previous || !is_ordering || constraints.size() > 1)) {
        throw_error(start, "a chain must be a <= b <= c or a >= b >= c");
      }
      const auto left_size = static_cast<std::ptrdiff_t>(nodes_.size());
      parse_sum();
      std::vector<ExpressionNode> right_side(nodes_.begin() + left_size, nodes_.end());
      // A shadow price refers to the right side, so a constant on the left is moved there.
      const bool is_mirrored =
          std::none_of(nodes_.begin(), nodes_.begin() + left_size, [](const ExpressionNode& node) {
            return node.operation == Operation::input || node.operation == Operation::output;
          });
      if (is_mirrored) std::ranges::rotate(nodes_, nodes_.begin() + left_size);
      append_operation(Operation::subtract, start, 0);
      if (*relation == Relation::not_equal) append_integer_distance(start);
      Constraint constraint{release_expression()};
      if (*relation != Relation::less_equal) constraint.lo = 0.0;
      if (*relation == Relation::less_equal || *relation == Relation::equal) constraint.hi = 0.0;
      if (is_mirrored && is_ordering)
        constraint = {constraint.expression, 0 - constraint.hi, 0 - constraint.lo};
      if (*relation == Relation::not_equal) constraint.lo = 1.0;
      constraints.push_back(std::move(constraint));
      nodes_ = std::move(right_side);
      previous = relation;
    }
    expect_end();
    if (!constraints.empty()) return constraints;
    if (nodes_.size() != level_test_node_count_)
      throw_error(skip_spaces(), "expected <=, >= or ==");
    return {{release_expression(), 1.0}};
  }

 private:
  [[noreturn]] void throw_error(std::size_t offset, std::string_view reason) const {
    throw_expression_error(argument_, text_, offset, reason);
  }

  Expression release_expression() { return {std::exchange(nodes_, {}), std::string(text_)}; }

  // The term's text runs from `term_offset` to the current offset.
  void append_operation(Operation operation, std::size_t offset, std::size_t term_offset) {
    nodes_.push_back({.operation = operation,
                      .text_offset = offset,
                      .term_offset = term_offset,
                      .term_length = offset_ - term_offset});
  }

  void append_column(std::size_t column, std::size_t offset) {
    const bool is_input = column < input_count_;
    if (is_input && find_categorical(inputs_, column) != nullptr) {
      return parse_level_test(column, offset);
    }
    nodes_.push_back({.operation = is_input ? Operation::input : Operation::output,
                      .index = is_input ? feature_offsets_[column] : column - input_count_,
                      .text_offset = offset});
  }

  // After the name of a categorical input: == or !=, then a label. The value is 1 if true, else 0.
  void parse_level_test(std::size_t input, std::size_t start) {
    const bool is_negated = consume_token("!=");
    if (!is_negated && !consume_token("==")) {
      throw_error(start, format_string(
                             "the input {} is categorical; compare it with a label, as in {} == {}",
                             quote_string(names_[input]), names_[input],
                             quote_string(format_input_value(inputs_, input, 0))));
    }
    const std::size_t label_offset = skip_spaces();
    const bool is_quoted = offset_ < text_.size() && is_quote(text_[offset_]);
    std::string label = is_quoted ? parse_quoted_name() : consume_token("-") ? "-" : "";
    if (!is_quoted) label += parse_word();
    std::size_t level = 0;
    try {
      level = find_level(inputs_, input, label);
    } catch (const InvalidInput& error) {
      throw_error(label_offset, error.what());
    }
    if (is_negated) nodes_.push_back({.value = 1.0, .text_offset = start});
    nodes_.push_back({.operation = Operation::input,
                      .index = feature_offsets_[input] + level,
                      .text_offset = start});
    if (is_negated) append_operation(Operation::subtract, start, start);
    level_test_node_count_ = is_negated ? 3 : 1;
  }

  // For integers, a != b is |a - b| >= 1. nodes_ holds a - b.
  void append_integer_distance(std::size_t start) {
    const auto is_integer_valued = [&](const ExpressionNode& node) {
      if (node.operation == Operation::constant) return node.value == std::floor(node.value);
      if (node.operation != Operation::input) {
        return node.operation == Operation::negate || node.operation == Operation::add ||
               node.operation == Operation::subtract || node.operation == Operation::multiply;
      }
      const auto input = static_cast<std::size_t>(
          std::ranges::upper_bound(feature_offsets_, node.index) - feature_offsets_.begin() - 1);
      return std::ranges::binary_search(inputs_.integers, input);
    };
    if (!std::ranges::all_of(nodes_, is_integer_valued)) {
      throw_error(start, "!= applies only to categorical and integer inputs");
    }
    append_operation(Operation::abs, start, 0);
  }

  // Returns the offset of the next token.
  std::size_t skip_spaces() {
    while (offset_ < text_.size() && is_space(text_[offset_])) ++offset_;
    return offset_;
  }

  bool consume_token(std::string_view token) {
    if (!text_.substr(skip_spaces()).starts_with(token)) return false;
    offset_ += token.size();
    return true;
  }

  void expect_end() {
    if (skip_spaces() == text_.size()) return;
    if (text_[offset_] == ')') throw_error(offset_, "this ) has no matching (");
    throw_error(offset_, format_string("expected an operator before {}; write a product with *",
                                       quote_string(text_.substr(offset_))));
  }

  std::optional<Relation> parse_relation() {
    const std::size_t start = skip_spaces();
    if (consume_token("<=")) return Relation::less_equal;
    if (consume_token(">=")) return Relation::greater_equal;
    if (consume_token("==")) return Relation::equal;
    if (consume_token("!=")) return Relation::not_equal;
    if (consume_token("<") || consume_token(">") || consume_token("=")) {
      throw_error(start, "a comparison must be <=, >=, == or !=");
    }
    return std::nullopt;
  }

  void enter_nesting_level(std::size_t start) {
    if (++depth_ > limits::kExpressionNesting) {
      throw_error(start, format_string("nested more than {} deep", limits::kExpressionNesting));
    }
  }

  void parse_sum() {
    const std::size_t term_offset = skip_spaces();
    parse_product();
    while (true) {
      const std::size_t start = skip_spaces();
      const bool is_addition = consume_token("+");
      if (!is_addition && !consume_token("-")) return;
      parse_product();
      append_operation(is_addition ? Operation::add : Operation::subtract, start, term_offset);
    }
  }

  void parse_product() {
    const std::size_t term_offset = skip_spaces();
    parse_factor();
    while (true) {
      const std::size_t start = skip_spaces();
      const bool is_multiplication = consume_token("*");
      if (!is_multiplication && !consume_token("/")) return;
      parse_factor();
      append_operation(is_multiplication ? Operation::multiply : Operation::divide, start,
                       term_offset);
    }
  }

  // A power binds tighter than a sign on its left, and associates to the right.
  void parse_factor() {
    const std::size_t start = skip_spaces();
    const bool has_sign = start < text_.size() && (text_[start] == '-' || text_[start] == '+') &&
                          match_longest_name() == 0;
    if (has_sign) {
      enter_nesting_level(offset_++);
      parse_factor();
      if (text_[start] == '-') append_operation(Operation::negate, start, start);
    } else {
      parse_operand();
      const std::size_t operator_offset = skip_spaces();
      if (!consume_token("**") && !consume_token("^")) return;
      enter_nesting_level(operator_offset);
      parse_factor();
      append_operation(Operation::power, operator_offset, start);
    }
    --depth_;
  }

  // A name may contain any character, so the longest matching name takes precedence.
  std::size_t match_longest_name() const {
    std::size_t length = 0;
    for (const std::string& name : names_) {
      if (name.size() > length && starts_with_name(text_.substr(offset_), trim_whitespace(name))) {
        length = std::max(length, trim_whitespace(name).size());
      }
    }
    return length;
  }

  std::string_view parse_word() {
    const std::string_view rest = text_.substr(offset_);
    const std::string_view word(rest.begin(), std::ranges::find_if_not(rest, is_word_character));
    offset_ += word.size();
    return word;
  }

  void parse_operand() {
    const std::size_t start = skip_spaces();
    if (start == text_.size()) throw_error(start, "expected a number, a name or ( before the end");
    const std::string_view rest = text_.substr(start);
    const std::size_t name_length = match_longest_name();
    if (parse_number(name_length) || parse_function_call(name_length)) return;
    if (name_length > 0) {
      offset_ += name_length;
      append_named_column(rest.substr(0, name_length), start);
    } else if (is_quote(rest[0])) {
      append_named_column(parse_quoted_name(), start);
    } else if (rest[0] == '(') {
      enter_nesting_level(offset_++);
      parse_sum();
      if (!consume_token(")")) throw_error(skip_spaces(), "expected an operator or )");
      --depth_;
    } else if (is_word_character(rest[0])) {
      const std::string_view word = parse_word();
      if (consume_token("(")) {
        throw_error(
            start,
            format_string(
                "there is no function {}; the functions are sqrt, exp, log, abs, min and max",
                quote_string(word)));
      }
      append_named_column(word, start);
    } else {
      throw_error(start, "expected a number, a name or (");
    }
  }

  // False unless a number of at least `min_length` bytes follows.
  bool parse_number(std::size_t min_length) {
    const char* first = text_.data() + offset_;
    if (!is_digit(*first) && *first != '.') return false;
    double value = 0.0;
    const auto [end, error] = std::from_chars(first, text_.data() + text_.size(), value);
    const auto length = static_cast<std::size_t>(end - first);
    if (length == 0 || length < min_length) return false;
    if (error != std::errc()) throw_error(offset_, "this number is out of range");
    nodes_.push_back({.operation = Operation::constant, .value = value, .text_offset = offset_});
    offset_ += length;
    return true;
  }

  // False unless a function's name of at least `min_length` bytes and a ( follow.
  bool parse_function_call(std::size_t min_length) {
    const std::size_t start = offset_;
    const std::string name = to_lower_case(parse_word());
    const auto* function = std::ranges::find_if(
        kExpressionFunctions, [&](const auto& entry) { return entry.first == name; });
    if (function == kExpressionFunctions.end() || name.size() < min_length || !consume_token("(")) {
      offset_ = start;
      return false;
    }
    const Operation operation = function->second;
    const bool is_variadic = operation == Operation::minimum || operation == Operation::maximum;
    enter_nesting_level(start);
    std::size_t argument_count = 0;
    do {
      parse_sum();
      if (++argument_count > 1) append_operation(operation, start, start);
    } while (is_variadic && consume_token(","));
    if (!consume_token(")")) throw_error(skip_spaces(), "expected an operator or )");
    if (!is_variadic) append_operation(operation, start, start);
    if (is_variadic && argument_count == 1) {
      throw_error(start, format_string("{} needs at least two arguments", name));
    }
    nodes_.back().term_length = offset_ - start;
    --depth_;
    return true;
  }

  // A doubled quote is a literal quote.
  std::string parse_quoted_name() {
    const std::size_t start = offset_;
    const char quote = text_[offset_++];
    std::string name;
    for (; offset_ < text_.size(); name += text_[offset_++]) {
      if (text_[offset_] != quote) continue;
      ++offset_;
      if (offset_ == text_.size() || text_[offset_] != quote) return name;
    }
    throw_error(start, "this quote is never closed");
  }

  std::optional<std::size_t> find_column(std::string_view name, std::size_t start) const {
    try {
      return find_name(names_, name);
    } catch (const InvalidInput& ambiguity) {
      throw_error(start, ambiguity.what());
    }
  }

  void append_named_column(std::string_view name, std::size_t start) {
    const std::optional<std::size_t> column = find_column(name, start);
    if (!column) {
      const std::span<const std::string> names(names_);
      throw UnknownColumnError(format_expression_error(
          argument_, text_, start,
          format_string("there is no column {}; the inputs are {} and the outputs are {}",
                        quote_string(name), quote_list(names.first(input_count_)),
                        quote_list(names.subspan(input_count_)))));
    }
    append_column(*column, start);
  }

  const InputSchema& inputs_;
  std::vector<std::size_t> feature_offsets_;
  std::vector<std::string> names_;  // Inputs, then outputs.
  std::size_t input_count_;
  std::string_view text_;
  std::string_view argument_;
  std::size_t offset_ = 0;
  int depth_ = 0;
  std::vector<ExpressionNode> nodes_;
  std::size_t level_test_node_count_ = 0;  // Of the latest comparison with a label.
};

}  // namespace

Expression parse_objective(const Model& model, const Column& objective, std::string_view argument) {
  if (const auto* index = std::get_if<std::int64_t>(&objective)) {
    return ExpressionParser(model, "", argument).select_output(*index);
  }
  return ExpressionParser(model, std::get<std::string>(objective), argument).parse_objective();
}

std::vector<Constraint> parse_constraint(const Model& model, std::string_view text) {
  return ExpressionParser(model, text, "constraint").parse_constraints();
}

void throw_expression_error(std::string_view argument, std::string_view text,
                            std::size_t text_offset, std::string_view reason) {
  throw InvalidInput(format_expression_error(argument, text, text_offset, reason));
}

}  // namespace difftree::detail
