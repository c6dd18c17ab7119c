#pragma once

#include <cmath>

namespace lockstep {

/// The mean of so many independent numbers between 0 and 1.
struct ShareOf {
  double share;
  double trials;
};

/// The logarithm of the likelihood ratio against their being alike. By Chernoff's bound it passes x
/// with a chance of about exp(-x) at most, whatever the distribution and however few the trials.
inline double surprise(ShareOf a, ShareOf b) {
  const double pooled = (a.share * a.trials + b.share * b.trials) / (a.trials + b.trials);
  const auto term = [](double p, double q) { return p > 0 && q > 0 ? p * std::log(p / q) : 0; };
  const auto part = [&](ShareOf side) {
    return side.trials * (term(side.share, pooled) + term(1 - side.share, 1 - pooled));
  };
  return part(a) + part(b);
}

}  // namespace lockstep
