#include <algorithm>
#include <cmath>
#include <utility>

#include "base/checks.hpp"
#include "base/text.hpp"
#include "difftree/foreign.hpp"
#include "difftree/limits.hpp"
#include "importers/columns.hpp"
#include "models/conversions.hpp"

namespace difftree {
namespace {

using detail::require;
using Kind = ColumnStep::Kind;
using Values = NetworkBuilder::Values;

void check_parameter_count(std::size_t count) {
  require(count <= limits::kParameters, "the network needs more than the limit of {} weights",
          limits::kParameters);
}

}  // namespace

NetworkBuilder::NetworkBuilder(std::size_t inputs) : source_count_(inputs) {
  require(inputs >= 1 && inputs <= limits::kInputs,
          "the network has {} inputs; it must have between 1 and {}", inputs, limits::kInputs);
  network_.input_count = inputs;
}

Values NetworkBuilder::make_source_values(std::size_t first, std::size_t count) {
  Values result;
  for (std::size_t i = 0; i < count; ++i) result.forms_.push_back({{{first + i, 1.0}}, 0.0});
  return result;
}

Values NetworkBuilder::inputs() const { return make_source_values(0, network_.input_count); }

Values NetworkBuilder::constants(VectorView numbers) {
  Values result;
  for (const double number : numbers) result.forms_.push_back({{}, number});
  return result;
}

Values NetworkBuilder::select(const Values& values, const std::vector<std::size_t>& indices) {
  std::size_t size = 0;
  for (const std::size_t index : indices) {
    require(index < values.size(), "index {} is out of range for {} values", index, values.size());
    size += values.forms_[index].terms.size() + 1;
  }
  check_parameter_count(size);
  Values result;
  for (const std::size_t index : indices) result.forms_.push_back(values.forms_[index]);
  return result;
}

Values NetworkBuilder::concatenate(const std::vector<Values>& parts) {
  Values result;
  for (const Values& part : parts) {
    result.forms_.insert(result.forms_.end(), part.forms_.begin(), part.forms_.end());
  }
  return result;
}

Values NetworkBuilder::add(const Values& a, const Values& b, double factor) {
  require(a.size() == b.size(), "cannot add {} values to {}", b.size(), a.size());
  Values sum;
  for (std::size_t i = 0; i < a.size(); ++i) {
    Values pair;
    pair.forms_ = {a.forms_[i], b.forms_[i]};
    sum.forms_.push_back(std::move(multiply(pair, Matrix{{1.0}, {factor}}).forms_[0]));
  }
  return sum;
}

Values NetworkBuilder::multiply(const Values& values, MatrixView weights) {
  require(weights.rows() == values.size(), "weights of shape ({}, {}) cannot multiply {} values",
          weights.rows(), weights.cols(), values.size());
  detail::require_finite("weights", weights);
  std::vector<std::size_t> used_sources;
  for (const Values::Form& form : values.forms_) {
    for (const Values::Term& term : form.terms) used_sources.push_back(term.source);
  }
  std::ranges::sort(used_sources);
  used_sources.erase(std::unique(used_sources.begin(), used_sources.end()), used_sources.end());
  check_parameter_count((used_sources.size() + 1) * weights.cols());

  Values product;
  product.forms_.resize(weights.cols());
  Matrix sums(used_sources.size(), weights.cols());
  for (std::size_t i = 0; i < values.size(); ++i) {
    for (const Values::Term& term : values.forms_[i].terms) {
      const VectorSpan row =
          sums.row(std::ranges::lower_bound(used_sources, term.source) - used_sources.begin());
      for (std::size_t k = 0; k < row.size(); ++k) row[k] += term.weight * weights(i, k);
    }
  }
  for (std::size_t k = 0; k < weights.cols(); ++k) {
    Values::Form& form = product.forms_[k];
    for (std::size_t s = 0; s < used_sources.size(); ++s)
      form.terms.push_back({used_sources[s], sums(s, k)});
    for (std::size_t i = 0; i < values.size(); ++i) {
      form.constant += values.forms_[i].constant * weights(i, k);
    }
  }
  return product;
}

Values NetworkBuilder::apply(Values values, const ColumnStep& step) {
  detail::check_step(step, values.size());
  const auto apply_affine_step = [](Values operand, const ColumnStep& affine_step) {
    const bool scales = affine_step.kind == Kind::multiply || affine_step.kind == Kind::divide;
    for (std::size_t i = 0; i < operand.size(); ++i) {
      Values::Form& form = operand.forms_[i];
      form.constant = detail::apply_step(affine_step, i, form.constant);
      if (!scales) continue;
      for (Values::Term& term : form.terms)
        term.weight = detail::apply_step(affine_step, i, term.weight);
    }
    return operand;
  };
  if (step.kind != Kind::at_least && step.kind != Kind::at_most) {
    return apply_affine_step(std::move(values), step);
  }
  // max(v, c) = c + relu(v - c) and min(v, c) = c - relu(c - v).
  const ColumnStep sign{Kind::multiply, {step.kind == Kind::at_least ? 1.0 : -1.0}};
  values = apply_affine_step(apply_affine_step(std::move(values), {Kind::subtract, step.constants}),
                             sign);
  return apply_affine_step(apply_affine_step(relu(values), sign), {Kind::add, step.constants});
}

Values NetworkBuilder::normalize(const Values& values, VectorView mean, VectorView variance,
                                 double epsilon) {
  ColumnStep divide_by_stddev{Kind::divide, {}};
  for (const double entry : variance)
    divide_by_stddev.constants.push_back(std::sqrt(entry + epsilon));
  return apply(apply(values, {Kind::subtract, {mean.begin(), mean.end()}}), divide_by_stddev);
}

Values NetworkBuilder::relu(const Values& values, double negative_slope) {
  const std::size_t units = values.size();
  require(source_count_ + units - network_.input_count <= limits::kHiddenUnits,
          "the network has more than the limit of {} hidden units", limits::kHiddenUnits);
  network_.hidden.push_back(make_layer(values));
  parameter_count_ += network_.hidden.back().weights.size();
  layer_starts_.push_back(source_count_);
  Values positive = make_source_values(source_count_, units);
  source_count_ += units;
  if (negative_slope == 0) return positive;
  return add(positive, add(values, positive, -1.0), negative_slope);
}

ReluNetwork::Layer NetworkBuilder::make_layer(const Values& values) const {
  std::size_t min_source = layer_starts_.back();
  for (const Values::Form& form : values.forms_) {
    for (const Values::Term& term : form.terms) {
      require(term.source < source_count_, "the values come from another builder");
      min_source = std::min(min_source, term.source);
    }
  }
  ReluNetwork::Layer layer;
  layer.first_source = *(std::ranges::upper_bound(layer_starts_, min_source) - 1);
  const std::size_t width = source_count_ - layer.first_source;
  check_parameter_count(parameter_count_ + values.size() * width);
  layer.weights = Matrix(values.size(), width);
  for (std::size_t i = 0; i < values.size(); ++i) {
    layer.bias.push_back(values.forms_[i].constant);
    for (const Values::Term& term : values.forms_[i].terms) {
      layer.weights(i, term.source - layer.first_source) = term.weight;
    }
  }
  return layer;
}

Model NetworkBuilder::finish(const Values& outputs, const ForeignColumns& columns) const {
  ReluNetwork network = network_;
  network.output = make_layer(outputs);
  return detail::apply_column_names(detail::make_imported_model(std::move(network)), columns);
}

}  // namespace difftree
