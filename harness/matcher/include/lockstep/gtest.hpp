// Lockstep's comparison as a GoogleTest matcher:
//
//   const lockstep::Oracle oracle("matmul(f32[3,4099], f32[4099,2])", {a, b});
//   EXPECT_THAT(my_product(a, b), lockstep::agrees_with(oracle));
#pragma once

#include <gmock/gmock.h>

#include <ostream>
#include <utility>

#include "lockstep/oracle.hpp"

namespace lockstep {

class OracleMatcher {
 public:
  using is_gtest_matcher = void;

  OracleMatcher(Oracle oracle, std::string output)
      : oracle_(std::move(oracle)),
        output_(std::move(output)),
        subject_(oracle_.describe(output_)) {}

  // NOLINTBEGIN(readability-identifier-naming): GoogleTest chooses these names
  template <class Range>
  bool MatchAndExplain(const Range& actual, std::ostream* explanation) const {
    const std::string objection = oracle_.objection_to(actual, output_);
    if (explanation && !objection.empty()) *explanation << "\n" << objection;
    return objection.empty();
  }
  void DescribeTo(std::ostream* out) const { *out << "is within the tolerance of " << subject_; }
  void DescribeNegationTo(std::ostream* out) const {
    *out << "is outside the tolerance of " << subject_;
  }
  // NOLINTEND(readability-identifier-naming)

 private:
  Oracle oracle_;
  std::string output_;
  std::string subject_;
};

/// Matches a range of numbers that is a correct result for the output of this name, or the first.
inline OracleMatcher agrees_with(Oracle oracle, std::string output = "") {
  return {std::move(oracle), std::move(output)};
}

}  // namespace lockstep
