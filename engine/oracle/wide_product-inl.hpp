// Highway's form of include guard, which lets the file in once for each instruction set.
#if defined(LOCKSTEP_WIDE_PRODUCT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_WIDE_PRODUCT_INL
#undef LOCKSTEP_WIDE_PRODUCT_INL
#else
#define LOCKSTEP_WIDE_PRODUCT_INL
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The low half of each 64-bit lane, times `factor`. Highway multiplies only 32 bits by 32.
template <class Tag>
HWY_INLINE hn::Vec<Tag> wide_product([[maybe_unused]] Tag tag, hn::Vec<Tag> lanes,
                                     uint32_t factor) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(tag, uint32_t(hn::GetLane(lanes)) * uint64_t{factor});
#else
  constexpr hn::Repartition<uint32_t, Tag> halves;
  return hn::MulEven(hn::BitCast(halves, lanes), hn::Set(halves, factor));
#endif
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
