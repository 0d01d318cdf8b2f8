#pragma once

#include "binding.hpp"
#include "difftree/predict.hpp"

namespace difftree::python {

inline Routing to_routing(std::optional<bool> hard) {
  if (!hard) return Routing::automatic;
  return *hard ? Routing::hard : Routing::soft;
}

/// Options from Python's `hard`, under which Ctrl-C stops a long prediction.
inline PredictOptions make_predict_options(std::optional<bool> hard, int threads) {
  return {to_routing(hard), threads, [](const Progress&) {
            const nb::gil_scoped_acquire gil;
            return PyErr_CheckSignals() == 0;
          }};
}

}  // namespace difftree::python
