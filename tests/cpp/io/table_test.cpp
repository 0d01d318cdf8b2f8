#include "difftree/table.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <fstream>

#include "base/text.hpp"
#include "io/csv/cells.hpp"
#include "io/encoding.hpp"
#include "support/temporary_directory.hpp"
#include "support/testing.hpp"

namespace difftree::testing {
namespace {

using detail::format_string;

Table read_text(const std::string& text, const TableOptions& options) {
  const TemporaryDirectory directory;
  std::ofstream(directory.path() / "table.csv") << text;
  return read_table(directory.path() / "table.csv", options);
}

// Row i has x = i + 0.5, y = -i, and the label i % 3. Some rows have a typographic minus, or a
// quoted note whose lines resemble rows.
struct LongTable {
  static constexpr std::size_t kRowCount = 40'000;
  std::string text = "x;note;label;y\r\n";

  LongTable() {
    for (std::size_t i = 0; i < kRowCount; ++i) {
      const bool has_lines = i > kRowCount / 2 && i % 7 == 0;
      text += format_string("{},5;{};{};{}{}\r\n", i, has_lines ? "\"a\r\n1;b;c0;2\r\n\"" : "b",
                            format_string("c{}", i % 3), i % 9'001 == 9'000 ? "−" : "-", i);
      if (i % 15'000 == 14'999) text += ";;;\r\n";
    }
  }
};

TEST(Table, ParsesNumbersBitwiseEqualToStrtod) {
  detail::Random random(0);
  const auto draw_digits = [&](std::size_t count) {
    std::string text(count, '0');
    for (char& digit : text) digit = static_cast<char>('0' + random.draw_index(10));
    return text;
  };
  for (int draw = 0; draw < 20'000; ++draw) {
    std::string text = (draw % 2 == 0 ? "-" : "") + draw_digits(1 + random.draw_index(10));
    if (draw % 3 > 0) text += '.' + draw_digits(random.draw_index(12));
    if (draw % 5 > 2) text += format_string("e{:+}", static_cast<int>(random.draw_index(70)) - 35);
    const auto expected = std::bit_cast<std::uint64_t>(std::strtod(text.c_str(), nullptr));
    for (const char mark : {'.', ','}) {
      std::ranges::replace(text, '.', mark);
      double value = 0.0;
      if (detail::parse_number_prefix(text, mark, value) != text.size()) {
        ASSERT_EQ(mark, ',') << text;
        value = detail::parse_number(text, mark).value();
      }
      ASSERT_EQ(std::bit_cast<std::uint64_t>(value), expected) << text;
    }
  }
  for (const char* text : {"", "-", "--1", "-.", "1e", "1e+", "1.2.3", "1e999", "-inf", "1-"}) {
    EXPECT_FALSE(detail::is_number(text)) << text;
  }
}

TEST(Table, ReadsValuesAndLineNumbersAcrossBufferRefills) {
  const LongTable file;
  Matrix expected;
  for (std::size_t i = 0; i < LongTable::kRowCount; ++i) {
    const auto row = static_cast<double>(i);
    expected.append_row(Vector{row + 0.5, -row, static_cast<double>(i % 3)});
  }
  const Table table =
      read_text(file.text, {.inputs = {"x", "y"}, .outputs = {"label"}, .class_labels = true});
  EXPECT_TRUE(table.values == expected);
  ASSERT_EQ(table.line_numbers.size(), LongTable::kRowCount);
  EXPECT_EQ(table.line_numbers.front(), 2U);
  const std::string_view preceding(file.text.data(), file.text.rfind("39999,5"));
  EXPECT_EQ(table.line_numbers.back(),
            static_cast<std::size_t>(std::ranges::count(preceding, '\n') + 1));
}

TEST(Table, EncodesGroupLabelsAndExcludesThemFromInputs) {
  const Table table =
      read_text("batch,x,y\n7,1,5\n3,4,2\n7.0,2,9\n", {.outputs = {"y"}, .group_column = "batch"});
  EXPECT_EQ(table.input_names, std::vector<std::string>{"x"});
  EXPECT_EQ(table.groups, (std::vector<std::int64_t>{0, 1, 0}));
  EXPECT_EQ(table.dataset().groups.size(), 3U);
}

TEST(TableReader, StreamsBlocksInRequestedColumnOrder) {
  const TemporaryDirectory directory;
  std::ofstream(directory.path() / "table.csv") << "a,note,b\n1,x,2\n# comment\n3,y,4\n5,z,7\n";
  TableReader reader(directory.path() / "table.csv", std::vector<std::string>{"b", "a"});
  EXPECT_TRUE(reader.read_rows(2) == Matrix({{2, 1}, {4, 3}}));
  EXPECT_TRUE(reader.read_rows(2) == Matrix({{7, 5}}));
  EXPECT_EQ(reader.read_rows(2).rows(), 0U);
  EXPECT_EQ(reader.get_notes().size(), 1U);
}

TEST(Utf8Converter, JoinsSequencesSplitAcrossBlocks) {
  const std::string utf16("\xFF\xFE\xB0\x00\x43\x00\x3D\xD8\x00\xDE", 10);
  detail::Utf8Converter converter("utf-16");
  std::string text;
  for (const char& byte : utf16) ASSERT_TRUE(converter.convert_bytes({&byte, 1}, text));
  EXPECT_TRUE(converter.convert_bytes({}, text));
  EXPECT_EQ(text, "\u00b0C\U0001F600");
  EXPECT_TRUE(converter.convert_bytes("a", text));
  EXPECT_FALSE(converter.convert_bytes({}, text));
}

TEST(Table, ReportsLineOfInvalidCellInLongTable) {
  const LongTable file;
  const auto line = std::ranges::count(file.text, '\n') + 1;
  const auto rejects_row = [&](const char* row, const std::string& message) {
    const std::string text = file.text + row + "\r\n1;b;c0;1\r\n";
    return throws_invalid_input([&] { read_text(text, {.outputs = {"y"}}); },
                                format_string("line {}{}", line, message));
  };
  EXPECT_TRUE(rejects_row(";b;c0;1", ", column 'x': the value is missing"));
  EXPECT_TRUE(rejects_row("1;b;c0;1.5", ", column 'y'"));
  EXPECT_TRUE(rejects_row("1;b;c0;1;2", ": the row starting"));
  EXPECT_TRUE(rejects_row("Total;b;c0;1", ": 'Total' marks a summary"));
}

}  // namespace
}  // namespace difftree::testing
