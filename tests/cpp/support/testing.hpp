#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <string>

#include "base/random.hpp"
#include "difftree/errors.hpp"
#include "difftree/model.hpp"
#include "kernels/dispatch.hpp"

namespace difftree::testing {

Matrix make_uniform_matrix(std::size_t rows, std::size_t cols, detail::Random& random,
                           double lo = -1, double hi = 1);

/// sin(3 x0) + x1^2 plus Gaussian noise, as one column.
Matrix sample_wave_function(const Matrix& X, double noise, detail::Random& random);

/// One input on [0, scale]: y = x / scale up to and including the middle, 2 - x / scale beyond.
Model make_step_model(double scale = 1.0);

/// A complete tree with random splits through [-1, 1]^p, which is its box, and random leaves.
Model make_random_tree_model(std::size_t p, std::size_t m, int depth, detail::Random& random);

/// A network with these widths, inputs first and outputs last, on the box [-1, 1]^p.
Model make_random_network_model(const std::vector<std::size_t>& widths, bool skip,
                                detail::Random& random);

/// Compares `gradient` with central differences of `function` at x. `tolerance` is relative to the
/// largest entry of the gradient.
void expect_gradient(const std::function<double(VectorView)>& function, Vector x,
                     VectorView gradient, double step = 1e-6, double tolerance = 1e-6);

/// Runs `test` once on every instruction set that this processor has.
void for_each_target(const std::function<void()>& test);

/// Passes if `action` throws InvalidInput with `expected_text` in its message.
::testing::AssertionResult throws_invalid_input(const std::function<void()>& action,
                                                const std::string& expected_text);

}  // namespace difftree::testing
