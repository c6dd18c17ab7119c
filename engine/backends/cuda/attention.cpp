// cuDNN's attention without its projections, where each of our heads is an example of its own.
// Its fused attention takes only 16 bits and rounds the weights to them, so that has no kernel.

#include <array>
#include <cmath>

#include "engine/backends/cuda/vendor.hpp"

namespace lockstep::cuda {
namespace {

using Sequences = Owned<cudnnSeqDataStruct>;

/// For a tensor [B,H,steps,width].
Sequences describe_sequences(const Shape& shape) {
  const std::vector<int> lengths(shape[0] * shape[1], int(shape[2]));
  std::array<int, CUDNN_SEQDATA_DIM_COUNT> sizes{};
  sizes[CUDNN_SEQDATA_BATCH_DIM] = int(lengths.size());
  sizes[CUDNN_SEQDATA_BEAM_DIM] = 1;
  sizes[CUDNN_SEQDATA_TIME_DIM] = int(shape[2]);
  sizes[CUDNN_SEQDATA_VECT_DIM] = int(shape[3]);
  const std::array axes{CUDNN_SEQDATA_BATCH_DIM, CUDNN_SEQDATA_BEAM_DIM, CUDNN_SEQDATA_TIME_DIM,
                        CUDNN_SEQDATA_VECT_DIM};
  Sequences sequences =
      create(cudnnCreateSeqDataDescriptor, cudnnDestroySeqDataDescriptor, "attention");
  check(
      cudnnSetSeqDataDescriptor(sequences.get(), CUDNN_DATA_FLOAT, CUDNN_SEQDATA_DIM_COUNT,
                                sizes.data(), axes.data(), lengths.size(), lengths.data(), nullptr),
      "attention");
  return sequences;
}

size_t aligned(size_t bytes) { return (bytes + 255) / 256 * 256; }

/// The gradient runs the forward pass again, which refills cuDNN's reserve space.
template <bool gradient>
Prepared prepare_attention(Handles handles, const Call& call) {
  if (call.inputs.size() > (gradient ? 4 : 3)) return Declined{"cuDNN's attention takes no mask"};
  if (call.real("scale") < 0) return Declined{"cuDNN's attention takes no negative scale"};
  const Shape& shape = call.shape(0);
  const int heads = int(shape[0] * shape[1]);
  const int queries = int(shape[2]);
  const int keys = int(call.shape(1)[2]);
  const TensorType result{DType::f32, {shape[0], shape[1], queries, call.shape(2)[3]}};
  const double scale =
      call.real("scale") != 0 ? call.real("scale") : 1 / std::sqrt(double(shape[3]));
  const auto op = create(cudnnCreateAttnDescriptor, cudnnDestroyAttnDescriptor, call.op);
  const cudnnStatus_t status = cudnnSetAttnDescriptor(
      op.get(), CUDNN_ATTN_QUERYMAP_ALL_TO_ONE, 1, scale, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT,
      CUDNN_FMA_MATH, nullptr, nullptr, int(shape[3]), int(shape[3]), int(result.shape[3]), 0, 0, 0,
      0, queries, keys, heads, 1);
  if (auto refusal = unsupported(status, call.op)) return *refusal;
  size_t weight_bytes = 0;
  size_t work_bytes = 0;
  size_t reserve_bytes = 0;
  check(cudnnGetMultiHeadAttnBuffers(handles.cudnn, op.get(), &weight_bytes, &work_bytes,
                                     gradient ? &reserve_bytes : nullptr),
        call.op);

  std::vector<int> lengths(heads, queries);
  lengths.insert(lengths.end(), heads, keys);
  const std::vector<int> firsts(queries, 0);
  std::vector<int> ends(queries, keys);
  for (int s = 0; s < queries && call.flag("causal"); ++s) ends[s] = std::min(s + 1, keys);
  const size_t reserve_at = aligned(work_bytes);
  const size_t lengths_at = reserve_at + aligned(reserve_bytes);
  const size_t result_at = lengths_at + aligned(lengths.size() * sizeof(int));
  const auto run = [=, q = describe_sequences(shape), k = describe_sequences(call.shape(1)),
                    v = describe_sequences(call.shape(2)),
                    y = describe_sequences(result.shape)](const Arguments& a) {
    auto* work = static_cast<char*>(a.workspace);
    auto* counts = reinterpret_cast<int*>(work + lengths_at);
    check(cudaMemcpyAsync(counts, lengths.data(), lengths.size() * sizeof(int),
                          cudaMemcpyHostToDevice, handles.stream),
          "attention");
    check(cudnnMultiHeadAttnForward(
              handles.cudnn, op.get(), -1, firsts.data(), ends.data(), counts, counts + heads,
              q.get(), a.in(0), nullptr, k.get(), a.in(1), v.get(), a.in(2), y.get(),
              gradient ? work + result_at : a.outputs[0], 0, nullptr, work_bytes, work,
              reserve_bytes, gradient ? work + reserve_at : nullptr),
          "attention");
    if (!gradient) return;
    check(cudnnMultiHeadAttnBackwardData(
              handles.cudnn, op.get(), firsts.data(), ends.data(), counts, counts + heads, y.get(),
              a.in(3), q.get(), a.out(0), a.in(0), k.get(), a.out(1), a.in(1), v.get(), a.out(2),
              a.in(2), 0, nullptr, work_bytes, work, reserve_bytes, work + reserve_at),
          "attention's gradient");
  };
  return Plan{run, result_at + (gradient ? result.bytes() : 0)};
}

// It takes one query at a time, so it is far slower than the shared kernel.
const Register<VendorKernel> attention_kernels({
    {"attention", "cudnn", prepare_attention<false>, {}, only_f32, last_resort},
    {"attention_grad", "cudnn", prepare_attention<true>, {}, only_f32, last_resort},
});

}  // namespace
}  // namespace lockstep::cuda
