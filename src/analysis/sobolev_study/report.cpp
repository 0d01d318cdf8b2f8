#include <algorithm>

#include "base/text.hpp"
#include "difftree/study.hpp"

namespace difftree {

using detail::format_string;

std::size_t Study::count(Claim::Status status) const {
  std::size_t total = 0;
  for (const StudyBlock& block : blocks)
    total += std::ranges::count(block.claims, status, &Claim::status);
  return total;
}

std::string describe(const Study& study) {
  std::string text;
  for (const StudyBlock& block : study.blocks) {
    text += format_string("[B-{}] {}\n", block.name, block.title);
    for (const Claim& claim : block.claims) {
      const char* tag = claim.status == Claim::Status::holds ? "ok" : "FAIL";
      text += format_string("  [{}] {}\n",
                            claim.status == Claim::Status::observed ? "observed" : tag, claim.text);
    }
  }
  const std::size_t passed = study.count(Claim::Status::holds);
  return text +
         format_string("\n{}/{} checks pass\n", passed, passed + study.count(Claim::Status::fails));
}

}  // namespace difftree
