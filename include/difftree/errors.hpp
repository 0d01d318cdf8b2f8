#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace difftree {

/// An argument, table or model file is invalid. The message names it and the violated constraint.
class InvalidInput : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// The operation does not apply to this kind of model. Python raises TypeError.
class WrongModelKind : public InvalidInput {
 public:
  using InvalidInput::InvalidInput;
};

/// A system call on a file failed.
class FileError : public std::runtime_error {
 public:
  FileError(const std::string& message, int error_number)
      : std::runtime_error(message), error_number_(error_number) {}
  /// The value of errno.
  int error_number() const { return error_number_; }

 private:
  int error_number_;
};

/// A progress callback returned false. The caller's objects are unchanged.
class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("interrupted") {}
};

/// Formats user text for an error message: quoted, truncated, with control characters escaped.
std::string quote_string(std::string_view text);
/// Formats names as "'a', 'b', 'c'", truncating a long list.
std::string quote_list(std::span<const std::string> names);

}  // namespace difftree
