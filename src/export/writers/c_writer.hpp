#pragma once

// Assembles a C header. In its code, $ is replaced by the header's name, and @ by that name in
// upper case.

#include <cctype>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "difftree/matrix.hpp"

namespace difftree::detail {

class HeaderWriter {
 public:
  explicit HeaderWriter(std::string name) { set_name(std::move(name)); }

  void set_name(std::string name) {
    upper_case_name_ = name_ = std::move(name);
    for (char& c : upper_case_name_)
      c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  }

  void write_code(std::string_view pattern) {
    for (const char c : pattern) {
      if (c == '$' || c == '@') {
        text_ += c == '$' ? name_ : upper_case_name_;
      } else {
        text_ += c;
      }
    }
  }

  void write_constant(std::string_view name, std::size_t value) {
    write_code(format_string("#define @_{} {}\n", name, value));
  }

  void write_real_array(std::string_view name, VectorView values) {
    write_array("double", name, values.size(), [&](std::size_t i) {
      const std::size_t start = text_.size();
      append_number(text_, values[i]);
      if (text_.find_first_of(".e", start) == std::string::npos) text_ += ".0";
    });
  }

  template <class Integer>
  void write_integer_array(std::string_view name, const std::vector<Integer>& values) {
    write_array("int", name, values.size(),
                [&](std::size_t i) { text_ += std::to_string(values[i]); });
  }

  // Octal escapes prevent a name from terminating the string or forming a trigraph.
  void write_name_function(std::string_view function, std::span<const std::string> names) {
    write_code(format_string("\nstatic inline const char *$_{}(int index) {{\n", function));
    text_ += "  static const char *const names[] = {\n";
    for (const std::string& name : names) {
      text_ += "    \"";
      for (const char c : name) {
        const bool is_printable = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
        text_ += is_printable ? std::string(1, c)
                              : format_string("\\{:03o}", static_cast<unsigned char>(c));
      }
      text_ += "\",\n";
    }
    text_ += "  };\n  return names[index];\n}\n";
  }

  std::string finish() && { return std::move(text_); }

 private:
  void write_array(std::string_view type, std::string_view name, std::size_t count,
                   auto append_entry) {
    constexpr std::size_t kMaxLineLength = 76;
    write_code(format_string("\nstatic const {} $_{}[] = {{", type, name));
    std::size_t line_start = 0;
    for (std::size_t i = 0; i < count; ++i) {
      if (i == 0 || text_.size() - line_start > kMaxLineLength) {
        line_start = text_.size();
        text_ += "\n ";
      }
      text_ += ' ';
      append_entry(i);
      text_ += ',';
    }
    text_ += count == 0 ? "0};\n" : "\n};\n";  // C has no empty arrays.
  }

  std::string name_;
  std::string upper_case_name_;
  std::string text_;
};

}  // namespace difftree::detail
