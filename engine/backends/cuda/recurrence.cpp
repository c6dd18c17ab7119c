#include "engine/backends/cuda/vendor.hpp"
#include "engine/core/op.hpp"

namespace lockstep::cuda {
namespace {

/// A run of floats that our tensors and cuDNN's weight space both hold.
struct Piece {
  size_t port;  ///< Of w, r or b.
  Index ours;
  size_t theirs;  ///< In bytes.
  Index count;
};

/// One layer. The gradient runs the forward pass again, which refills cuDNN's reserve space.
class Recurrence {
 public:
  Recurrence(Handles handles, const Call& call)
      : handles_(handles),
        lstm_(call.op.starts_with("lstm")),
        first_(call.op.ends_with("_grad") ? 1 : 0),
        last_only_(call.flag("last_only")),
        x_(around_axis(call.shape(first_), 1)),
        directions_(call.shape(first_ + h0)[0]),
        size_(call.shape(first_ + h0)[2]),
        lengths_(x_.outer, int(x_.size)),
        state_(describe_strided(DType::f32, call.shape(first_ + h0),
                                strides_of(call.shape(first_ + h0)), 3)) {
    check(cudnnSetRNNDescriptor_v8(
              rnn_.get(), CUDNN_RNN_ALGO_STANDARD, lstm_ ? CUDNN_LSTM : CUDNN_GRU,
              CUDNN_RNN_DOUBLE_BIAS, directions_ == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL,
              CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_FMA_MATH, int(x_.inner),
              int(size_), int(size_), 1, nullptr, CUDNN_RNN_PADDED_IO_ENABLED),
          call.op);
    describe_sequences();
    check(cudnnGetRNNWeightSpaceSize(handles.cudnn, rnn_.get(), &weights_.bytes), call.op);
    check(cudnnGetRNNTempSpaceSizes(handles.cudnn, rnn_.get(), mode(), x_layout_.get(),
                                    &work_.bytes, &reserve_.bytes),
          call.op);
    sequence_.bytes = sizeof(float) * x_.outer * x_.size * directions_ * size_;
    last_.bytes = sizeof(float) * directions_ * x_.outer * size_;
    if (first_ > 0) dweights_.bytes = weights_.bytes;
    if (first_ > 0 && last_only_) zeros_.bytes = sequence_.bytes;
    for (Space* space : {&weights_, &dweights_, &work_, &reserve_, &sequence_, &zeros_, &last_}) {
      space->offset = std::exchange(bytes_, bytes_ + (space->bytes + 255) / 256 * 256);
    }
    for (int direction = 0; direction < directions_; ++direction) find_pieces(direction);
  }

  size_t workspace_bytes() const { return bytes_; }

  void run(const Arguments& a) {
    // cuDNN wants the lengths on the host as well.
    check(cudaMemcpyAsync(lengths_.data(), in(a, lengths), lengths_.size() * sizeof(int),
                          cudaMemcpyDeviceToHost, handles_.stream),
          action);
    check(cudaStreamSynchronize(handles_.stream), action);
    describe_sequences();
    clear(weights_.in(a), weights_.bytes);
    for (const Piece& piece : pieces_) {
      copy(weights_.in(a) + piece.theirs, in(a, piece.port) + piece.ours, piece.count);
    }
    const bool forward = first_ == 0;
    void* y = forward && !last_only_ ? a.outputs[0] : sequence_.in(a);
    check(cudnnRNNForward(handles_.cudnn, rnn_.get(), mode(), a.in<int32_t>(first_ + lengths),
                          x_layout_.get(), in(a, x), y_layout_.get(), y, state_.get(), in(a, h0),
                          forward ? a.out(1) : nullptr, state_.get(), in(a, c0),
                          forward && lstm_ ? a.out(2) : nullptr, weights_.bytes, weights_.in(a),
                          work_.bytes, work_.in(a), reserve_.bytes,
                          forward ? nullptr : reserve_.in(a)),
          action);
    if (!forward) return backward(a);
    for (Index d = 0; d < directions_ && last_only_; ++d) {
      copy_rows(a.out(0) + d * size_, directions_, a.out(1) + d * x_.outer * size_, 1);
    }
  }

 private:
  enum Input : uint8_t { x, w, r, b, lengths, h0, c0 };
  static constexpr std::string_view action = "a recurrence";

  /// A part of the workspace.
  struct Space {
    size_t offset = 0;
    size_t bytes = 0;
    char* in(const Arguments& a) const { return static_cast<char*>(a.workspace) + offset; }
  };

  const float* in(const Arguments& a, size_t port) const { return a.in(first_ + port); }
  cudnnForwardMode_t mode() const {
    return first_ > 0 ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE;
  }

  void clear(void* memory, size_t bytes) const {
    check(cudaMemsetAsync(memory, 0, bytes, handles_.stream), action);
  }
  void copy(void* to, const void* from, Index count) const {
    check(
        cudaMemcpyAsync(to, from, count * sizeof(float), cudaMemcpyDeviceToDevice, handles_.stream),
        action);
  }
  /// Copies each example's state. The strides count whole states.
  void copy_rows(void* to, Index to_stride, const void* from, Index from_stride) const {
    const size_t row = size_ * sizeof(float);
    check(cudaMemcpy2DAsync(to, to_stride * row, from, from_stride * row, row, x_.outer,
                            cudaMemcpyDeviceToDevice, handles_.stream),
          action);
  }

  void describe_sequences() {
    for (const auto& [layout, width] :
         {std::pair{x_layout_.get(), x_.inner}, {y_layout_.get(), directions_ * size_}}) {
      float padding = 0;
      check(cudnnSetRNNDataDescriptor(layout, CUDNN_DATA_FLOAT,
                                      CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED, int(x_.size),
                                      int(x_.outer), int(width), lengths_.data(), &padding),
            action);
    }
  }

  /// cuDNN has our order of gates, with the input's before the state's. Of its biases for the
  /// state only the GRU candidate's is used.
  void find_pieces(int direction) {
    const int gates = lstm_ ? 4 : 3;
    const TensorDescriptor ignored = describe_tensor(DType::f32, 1, 1);
    // The query only adds offsets to this address.
    alignas(256) static const char origin = 0;
    for (int id = 0; id < 2 * gates; ++id) {
      void* matrix = nullptr;
      void* bias = nullptr;
      check(cudnnGetRNNWeightParams(handles_.cudnn, rnn_.get(), direction, weights_.bytes, &origin,
                                    id, ignored.get(), &matrix, ignored.get(), &bias),
            action);
      const auto offset = [](void* address) { return uintptr_t(address) - uintptr_t(&origin); };
      const Index count = size_ * (id < gates ? x_.inner : size_);
      pieces_.push_back(
          {id < gates ? w : r, (direction * gates + id % gates) * count, offset(matrix), count});
      if (id < gates || (!lstm_ && id == 5)) {
        pieces_.push_back({b, (direction * 4 + std::min(id, 3)) * size_, offset(bias), size_});
      }
    }
  }

  void backward(const Arguments& a) const {
    const void* dy = a.in(0);
    if (last_only_) {
      clear(zeros_.in(a), zeros_.bytes);
      dy = zeros_.in(a);
      for (Index d = 0; d < directions_; ++d) {
        copy_rows(last_.in(a) + d * x_.outer * size_ * sizeof(float), 1, a.in(0) + d * size_,
                  directions_);
      }
    }
    clear(a.out(x), sizeof(float) * x_.outer * x_.size * x_.inner);
    clear(dweights_.in(a), dweights_.bytes);
    const auto* device_lengths = a.in<int32_t>(first_ + lengths);
    check(cudnnRNNBackwardData_v8(handles_.cudnn, rnn_.get(), device_lengths, y_layout_.get(),
                                  sequence_.in(a), dy, x_layout_.get(), a.out(x), state_.get(),
                                  in(a, h0), last_only_ ? last_.in(a) : nullptr, a.out(h0 - 1),
                                  state_.get(), in(a, c0), nullptr, lstm_ ? a.out(c0 - 1) : nullptr,
                                  weights_.bytes, weights_.in(a), work_.bytes, work_.in(a),
                                  reserve_.bytes, reserve_.in(a)),
          action);
    check(cudnnRNNBackwardWeights_v8(
              handles_.cudnn, rnn_.get(), CUDNN_WGRAD_MODE_ADD, device_lengths, x_layout_.get(),
              in(a, x), state_.get(), in(a, h0), y_layout_.get(), sequence_.in(a), dweights_.bytes,
              dweights_.in(a), work_.bytes, work_.in(a), reserve_.bytes, reserve_.in(a)),
          action);
    for (const Piece& piece : pieces_) {
      copy(a.out(piece.port) + piece.ours, dweights_.in(a) + piece.theirs, piece.count);
    }
  }

  Handles handles_;
  bool lstm_;
  size_t first_;  ///< The port of x. In a gradient's call, dy comes before it.
  bool last_only_;
  Axis x_;  ///< [batch, steps, features]
  Index directions_;
  Index size_;
  std::vector<int> lengths_;
  TensorDescriptor state_;
  Owned<cudnnRNNStruct> rnn_ = create(cudnnCreateRNNDescriptor, cudnnDestroyRNNDescriptor, action);
  Owned<cudnnRNNDataStruct> x_layout_ =
      create(cudnnCreateRNNDataDescriptor, cudnnDestroyRNNDataDescriptor, action);
  Owned<cudnnRNNDataStruct> y_layout_ =
      create(cudnnCreateRNNDataDescriptor, cudnnDestroyRNNDataDescriptor, action);
  Space weights_, dweights_, work_, reserve_, sequence_, zeros_, last_;
  size_t bytes_ = 0;
  std::vector<Piece> pieces_;
};

Prepared prepare_recurrence(Handles handles, const Call& call) {
  if (call.inputs.size() == find_op(call.op).inputs.size() && call.op.starts_with("lstm")) {
    return Declined{"cuDNN has no peepholes"};
  }
  if (call.op.starts_with("gru") && !call.flag("reset_after")) {
    return Declined{"cuDNN applies the reset gate only after the product"};
  }
  const auto recurrence = std::make_shared<Recurrence>(handles, call);
  return Plan{[recurrence](const Arguments& a) { recurrence->run(a); },
              recurrence->workspace_bytes()};
}

// In 16 bits cuDNN rounds the state after every step, which is not accumulation in f32.
// Networks prefer the shared kernel, since these make a step wait for the lengths.
const Register<VendorKernel> recurrence_kernels({
    {"lstm", "cudnn", prepare_recurrence, {}, only_f32, last_resort},
    {"lstm_grad", "cudnn", prepare_recurrence, {}, only_f32, last_resort},
    {"gru", "cudnn", prepare_recurrence, {}, only_f32, last_resort},
    {"gru_grad", "cudnn", prepare_recurrence, {}, only_f32, last_resort},
});

}  // namespace
}  // namespace lockstep::cuda
