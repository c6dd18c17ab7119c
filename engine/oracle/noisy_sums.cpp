#include "engine/oracle/noisy_sums.hpp"

#include <algorithm>

namespace lockstep {

NoisyDots::NoisyDots(int64_t count, int64_t terms) : count_(count), panels_(panels_for(count)) {
  terms_.reserve(terms);
}

void NoisyDots::add(const Factors& factors, std::span<const Noisy> x) {
  for (int64_t k = 0; k < std::ssize(x); ++k) add(factors, k, x[k]);
}

void NoisyDots::add_to(int64_t i, const Noisy& a, const Noisy& b) {
  NoisyDot dot = (*this)[i];
  dot.add(a, b);
  Panel& panel = panels_[i / panel_width];
  panel.sums.set(i % panel_width, dot.sum);
  panel.inherited.set(i % panel_width, dot.inherited);
  panel.own_terms[i % panel_width] += 1;
}

NoisyDots::Panel& NoisyDots::catch_up(int64_t index) {
  Panel& panel = panels_[index];
  if (panel.done < terms_.size()) {
    lane_loops().noisy_dots(std::span(terms_).subspan(panel.done), index, panel.sums,
                            panel.inherited);
    panel.done = terms_.size();
  }
  return panel;
}

void NoisyDots::flush() {
  for (int64_t index = 0; index < std::ssize(panels_); ++index) catch_up(index).done = 0;
  flushed_ += terms_.size();
  terms_.clear();
}

NoisyDot NoisyDots::operator[](int64_t i) {
  const Panel& panel = catch_up(i / panel_width);
  const int64_t l = i % panel_width;
  return {panel.sums.get(l, double(flushed_ + panel.done) + panel.own_terms[l]),
          panel.inherited.get(l)};
}

std::vector<Noisy> NoisyDots::results() {
  std::vector<Noisy> all;
  all.reserve(count_);
  for (int64_t i = 0; i < count_; ++i) all.push_back((*this)[i].result());
  return all;
}

void weighted_sums(std::span<const Noisy> weights, const Panels<double>& x, std::span<Noisy> sums) {
  const Panels<double> scratch(panel_width, std::ssize(weights));
  Lanes<Noisy> lanes;
  for (int64_t first = 0; first < std::ssize(sums); first += panel_width) {
    lane_loops().weighted_sums(weights, x.at(first / panel_width), scratch.at(0), lanes);
    std::copy_n(lanes.begin(), std::min(panel_width, std::ssize(sums) - first), &sums[first]);
  }
}

}  // namespace lockstep
