// For any bytes, read_table must throw InvalidInput or return finite inputs, valid level indices
// and outputs that are finite or NaN.

#include "difftree/table.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>

#include "difftree/errors.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace difftree;
  static const int kFile = memfd_create("table", 0);
  if (ftruncate(kFile, 0) != 0 || pwrite(kFile, bytes, size, 0) < 0) std::abort();
  const std::string path = "/proc/self/fd/" + std::to_string(kFile);
  for (const TableOptions& options :
       {TableOptions{{}, {"y"}}, TableOptions{{"x"}, {}, DecimalMark::comma},
        TableOptions{{"x"}, {"y"}, DecimalMark::automatic, true},
        TableOptions{.outputs = {"y"}, .categorical = std::vector<std::string>{"x"}},
        TableOptions{.outputs = {"y"}, .encoding = "utf-16"},
        TableOptions{.outputs = {"y"}, .group_column = "x"}}) {
    try {
      const Table table = read_table(path, options);
      if (table.dataset().X.empty() || table.dataset().y.empty()) std::abort();
      for (std::size_t e = 0; e < table.values.size(); ++e) {
        const double value = table.values.data()[e];
        const bool is_input = e % table.values.cols() < table.input_names.size();
        if (std::isinf(value) || (is_input && std::isnan(value))) std::abort();
      }
      for (const CategoricalInput& input : table.categoricals) {
        for (std::size_t i = 0; i < table.values.rows(); ++i) {
          if (table.values(i, input.index) >= static_cast<double>(input.levels.size()))
            std::abort();
        }
      }
    } catch (const InvalidInput&) {
      continue;
    }
  }
  return 0;
}
