#pragma once

// A study of how regular three models of one column on another are: a ReLU network, a tree and a
// smoother. docs/sobolev-study.md describes its nine blocks.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "difftree/control.hpp"
#include "difftree/model.hpp"
#include "difftree/table.hpp"

namespace difftree {

struct StudyData {
  std::string x_name = "x";
  std::string y_name = "y";
  Vector x;                        ///< (n,). A NaN marks a missing value.
  Vector y;                        ///< (n,). Likewise.
  std::vector<std::string> dates;  ///< Optional, (n,).
  /// Optional, (n,): each row's line in its file, by which the study then refers to it.
  std::vector<std::int64_t> lines;
  std::vector<std::string> notes;  ///< What reading the file skipped, such as a row of units.
};

/// Two columns of a CSV file, or of standard input for "-", with dates from its column "date" or
/// "time" if it has one. An empty cell, NaN or the like is a missing value; other text is an error.
StudyData read_study_data(const std::filesystem::path& path, const std::string& x,
                          const std::string& y, DecimalMark decimal_mark = DecimalMark::automatic,
                          const std::string& encoding = {});

struct StudyOptions {
  /// Seeds the network's initial weights and the test points. With the default, gradient descent
  /// converges at the initial learning rate on most data.
  std::uint64_t seed = 1;
};

struct Claim {
  enum class Status {
    observed,  ///< A fact about this data, which is not checked.
    holds,     ///< A mathematical claim, checked to within round-off.
    fails,
  };
  Status status = Status::observed;
  std::string text;
};

struct StudyBlock {
  std::string name;  ///< Such as "lipschitz".
  std::string title;
  std::vector<Claim> claims;
  Settings figures;  ///< The values in the claims, at full precision.
};

struct Study {
  StudyData data;                          ///< The rows that have both values.
  std::vector<std::int64_t> skipped_rows;  ///< The others, by line if known, else by index.
  std::vector<StudyBlock> blocks;

  Model network;
  Model tree;
  Model smoother;
  double lipschitz = 0.0;  ///< The network's Lipschitz constant.
  Matrix network_curve;    ///< x, value and slope at both ends of each linear piece.
  Matrix tree_curve;       ///< x and value at both ends of each step.
  Matrix smoother_curve;   ///< x and value at each knot.

  std::size_t count(Claim::Status status) const;
  bool passed() const { return count(Claim::Status::fails) == 0; }
};

/// Rows with a missing value are left out, and the first block says which.
Study run_study(const StudyData& data, const StudyOptions& options = {},
                const Control& control = {});

/// One line for each block and each claim, and the number of checks that pass.
std::string describe(const Study& study);

/// The five files that write_study_tables writes in `output_directory`.
std::vector<std::filesystem::path> study_table_paths(const std::filesystem::path& output_directory);
/// Writes the rows and the three curves as CSV, creating `output_directory` if necessary.
void write_study_tables(const Study& study, const std::filesystem::path& output_directory);

}  // namespace difftree
