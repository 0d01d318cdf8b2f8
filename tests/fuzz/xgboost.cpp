// Any input is refused with InvalidInput, or gives a model that can be used and saved.

#include "ensemble_checks.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) try {
  check_foreign_ensemble(difftree::read_xgboost({reinterpret_cast<const char*>(bytes), size}));
  return 0;
} catch (const difftree::InvalidInput&) {
  return 0;
}
