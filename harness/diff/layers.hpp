// Judges a dump's pairs in the order of the layers, each in the light of those around it.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <vector>

#include "harness/diff/causes/causes.hpp"
#include "harness/diff/golden/stored_noise.hpp"
#include "harness/diff/judge.hpp"
#include "harness/diff/kinks.hpp"
#include "harness/diff/layout.hpp"
#include "harness/diff/matching.hpp"
#include "harness/diff/noise_rules.hpp"
#include "harness/diff/noise_run.hpp"
#include "harness/diff/padding.hpp"

namespace lockstep {

struct LayerOptions {
  ToleranceOverrides tolerance;
  bool any_layout = false;
  std::set<const DumpTensor*> gradients;
  NoiseRun noise;
  StoredNoise stored_noise;
  std::vector<Padding> paddings;
};

class LayerJudge {
 public:
  LayerJudge(const Matching& matching, LayerOptions options);

  /// Call it for each pair that has both sides, in order.
  PairVerdict judge(size_t index, const ReadProgress& progress);

 private:
  /// The pair in hand. Its sides are replaced by views as layout and padding are seen through.
  struct Sides {
    size_t index;
    const DumpTensor* expected;
    const DumpTensor* actual;
    Circumstances known;
    std::string layout_doubt;
  };

  PairVerdict judge_as_paired(size_t index, const ReadProgress& progress);
  PairVerdict compare(Sides& sides, const ReadProgress& progress);
  PairVerdict compare_real_positions(Sides& sides, PairVerdict whole);
  PairVerdict rejudge(const Sides& sides, bool find_cause) const;

  void excuse_if_narrower(const Sides& sides, PairVerdict& verdict) const;
  void find_porting_cause(const Sides& sides, PairVerdict& verdict) const;
  void note_what_is_open(const Sides& sides, PairVerdict& verdict) const;
  void settle_layout(const Sides& sides, const DumpTensor& actual, PairVerdict& verdict) const;
  void learn_from(const Sides& sides, const PairVerdict& verdict);
  std::string which_run_settles(const Tolerance& tolerance) const;
  const DumpTensor* keep(DumpTensor view);

  const Matching& matching_;
  LayerOptions options_;
  Tolerances tolerances_;
  MeasuredNoise noise_;
  KinkRules kinks_;
  LayoutFinder layouts_;
  std::deque<DumpTensor> views_;
  std::vector<TensorPair> seen_;
  size_t last_computed_ = 0;
  bool diverged_ = false;
  std::optional<Shape> last_logits_;   ///< The last tensor's shape, if it may be logits.
  std::optional<Precision> narrower_;  ///< The 16-bit type in which a layer was last saved.
  double last_scale_ = 0;
};

}  // namespace lockstep
