#pragma once

// Linear inequalities that one nonlinear term satisfies throughout a box, round-off included.
// `variable` is the index of the term's own variable.

#include "problem/term_relaxation.hpp"

namespace difftree::detail {

/// McCormick's inequalities for a product or a quotient. For a term of one operand: its chord, the
/// tangent parallel to that, and the tangents at the ends of the operand's range.
void append_term_cuts(const AuxiliaryVariable& term, std::size_t variable, const Box& box,
                      std::vector<TermCut>& cuts);

/// For a term of one operand: the cut with the slope at `operand`; nullopt if that is infinite.
std::optional<TermCut> make_tangent_cut(const AuxiliaryVariable& term, std::size_t variable,
                                        const Box& box, double operand);

}  // namespace difftree::detail
