// What the files that Highway compiles once for each instruction set share.

// Highway's form of include guard, which lets the file in once for each.
#if defined(LOCKSTEP_CPU_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CPU_VECTORS_INL
#undef LOCKSTEP_CPU_VECTORS_INL
#else
#define LOCKSTEP_CPU_VECTORS_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Calls step(tag, i) on whole vectors, and then on the remaining elements one at a time.
template <class Step>
HWY_INLINE void for_vectors(int64_t count, Step step) {
  const hn::ScalableTag<float> whole;
  const auto lanes = int64_t(hn::Lanes(whole));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) step(whole, i);
  for (; i < count; ++i) step(hn::CappedTag<float, 1>(), i);
}

/// Highway's functions turn NaN into a number.
template <class V>
HWY_INLINE V keeping_nan(V argument, V result) {
  return hn::IfThenElse(hn::IsNaN(argument), argument, result);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
