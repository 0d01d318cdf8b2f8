#pragma once

#include "difftree/model.hpp"
#include "export/writers/c_writer.hpp"

namespace difftree::detail {

/// Writes $_evaluate, $_leaf and $_in_domain in terms of the functions that start with $_features,
/// which take the features and omit the link.
void write_input_wrapper(const Model& model, HeaderWriter& out);

}  // namespace difftree::detail
