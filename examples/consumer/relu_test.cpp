// Lockstep's comparison without a test framework.

#include <lockstep/oracle.hpp>

int main() {
  const lockstep::Oracle oracle("relu(f32[2])", {{-1, 2}});
  const bool accepts_right = oracle.objection_to({0, 2}).empty();
  const bool accepts_wrong = oracle.objection_to({-1, 2}).empty();
  return accepts_right && !accepts_wrong ? 0 : 1;
}
