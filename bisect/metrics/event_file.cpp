#include "bisect/metrics/event_file.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <array>
#include <bit>
#include <boost/crc.hpp>
#include <cmath>
#include <cstring>
#include <vector>

#include "engine/base/error.hpp"

namespace lockstep::bisect {
namespace {

/// A message, read by field number. The few that are needed do not repay a generated schema.
class WireMessage {
 public:
  explicit WireMessage(std::string_view bytes) {
    require(fields_.ParseFromArray(bytes.data(), int(bytes.size())), "is not a TensorBoard event");
  }

  /// The strings or messages of a field.
  std::vector<std::string_view> parts(int number) const {
    std::vector<std::string_view> parts;
    for (int i = 0; i < fields_.field_count(); ++i) {
      const Field& field = fields_.field(i);
      if (field.number() != number || field.type() != Field::TYPE_LENGTH_DELIMITED) continue;
      parts.emplace_back(field.length_delimited());
    }
    return parts;
  }
  std::string_view part(int number) const {
    const std::vector<std::string_view> all = parts(number);
    return all.empty() ? "" : all.back();
  }
  /// The bits of a number that is not packed.
  std::optional<uint64_t> bits(int number) const {
    for (int i = fields_.field_count() - 1; i >= 0; --i) {
      const Field& field = fields_.field(i);
      if (field.number() != number) continue;
      if (field.type() == Field::TYPE_VARINT) return field.varint();
      if (field.type() == Field::TYPE_FIXED32) return field.fixed32();
      if (field.type() == Field::TYPE_FIXED64) return field.fixed64();
    }
    return std::nullopt;
  }

 private:
  using Field = google::protobuf::UnknownField;

  google::protobuf::UnknownFieldSet fields_;
};

// The fields' numbers in event.proto, summary.proto, tensor.proto and tensor_shape.proto.
constexpr int event_wall_time = 1, event_step = 2, event_summary = 5;
constexpr int summary_value = 1, value_tag = 1, value_simple = 2, value_tensor = 8;
constexpr int tensor_dtype = 1, tensor_shape = 2, tensor_content = 4, shape_dim = 2, dim_size = 1;

uint64_t little_endian(std::string_view bytes) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data(), std::min(bytes.size(), sizeof bits));
  return bits;
}

double float_of_bits(uint64_t bits) { return std::bit_cast<float>(uint32_t(bits)); }
double double_of_bits(uint64_t bits) { return std::bit_cast<double>(bits); }
double bfloat_of_bits(uint64_t bits) { return float_of_bits(bits << 16); }
double half_of_bits(uint64_t bits) {
  const auto exponent = int(bits >> 10 & 31);
  const auto fraction = double(bits & 1023);
  if (exponent == 31) return fraction == 0 ? HUGE_VAL : std::nan("");
  const double size = std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  return (bits & 0x8000) != 0 ? -size : size;
}
template <class Integer>
double integer_of_bits(uint64_t bits) {
  return double(Integer(bits));
}

struct ScalarType {
  uint64_t dtype;
  size_t size;
  int field;  ///< Such as `float_val`. Those of floats and doubles hold bytes, the others varints.
  double (*value_of)(uint64_t bits);
};

constexpr std::array scalar_types{ScalarType{1, 4, 5, float_of_bits},
                                  ScalarType{2, 8, 6, double_of_bits},
                                  ScalarType{3, 4, 7, integer_of_bits<int32_t>},
                                  ScalarType{4, 1, 7, integer_of_bits<uint8_t>},
                                  ScalarType{5, 2, 7, integer_of_bits<int16_t>},
                                  ScalarType{6, 1, 7, integer_of_bits<int8_t>},
                                  ScalarType{9, 8, 10, integer_of_bits<int64_t>},
                                  ScalarType{10, 1, 11, integer_of_bits<uint8_t>},
                                  ScalarType{14, 2, 13, bfloat_of_bits},
                                  ScalarType{17, 2, 7, integer_of_bits<uint16_t>},
                                  ScalarType{19, 2, 13, half_of_bits},
                                  ScalarType{22, 4, 16, integer_of_bits<uint32_t>},
                                  ScalarType{23, 8, 17, integer_of_bits<uint64_t>}};

std::optional<double> scalar_in(const WireMessage& tensor) {
  const auto* type =
      std::ranges::find(scalar_types, tensor.bits(tensor_dtype).value_or(0), &ScalarType::dtype);
  if (type == scalar_types.end()) return std::nullopt;
  const WireMessage shape(tensor.part(tensor_shape));
  for (const std::string_view dim : shape.parts(shape_dim)) {
    if (WireMessage(dim).bits(dim_size).value_or(0) != 1) return std::nullopt;
  }
  std::string_view bytes = tensor.part(tensor_content);
  const std::string_view packed = tensor.part(type->field);
  if (bytes.empty() && type->field <= 6) bytes = packed;
  if (!bytes.empty()) {
    if (bytes.size() != type->size) return std::nullopt;
    return type->value_of(little_endian(bytes));
  }
  // A tensor that lists no value is zero.
  uint64_t bits = tensor.bits(type->field).value_or(0);
  if (!packed.empty()) {
    google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(packed.data()),
                                                  int(packed.size()));
    if (!stream.ReadVarint64(&bits) || !stream.ExpectAtEnd()) return std::nullopt;
  }
  return type->value_of(bits);
}

void visit_event(const WireMessage& event, const std::function<void(const SummaryValue&)>& visit) {
  const WireMessage summary(event.part(event_summary));
  for (const std::string_view bytes : summary.parts(summary_value)) {
    const WireMessage value(bytes);
    const std::optional<uint64_t> simple = value.bits(value_simple);
    visit({std::string(value.part(value_tag)), int64_t(event.bits(event_step).value_or(0)),
           double_of_bits(event.bits(event_wall_time).value_or(0)),
           simple ? float_of_bits(*simple) : scalar_in(WireMessage(value.part(value_tensor)))});
  }
}

/// Takes `size` bytes and their masked CRC-32C off `records`.
std::string_view take_checked(std::string_view& records, uint64_t size) {
  require(records.size() >= 4 && size <= records.size() - 4,
          "is cut short; the program must close its writer before it ends");
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(records.data(), size);
  const uint32_t masked = std::rotr(uint32_t(crc.checksum()), 15) + 0xa282ead8U;
  require(masked == little_endian(records.substr(size, 4)),
          "does not match its checksum; the file is damaged, or is no event file");
  const std::string_view bytes = records.substr(0, size);
  records.remove_prefix(size + 4);
  return bytes;
}

}  // namespace

void for_each_summary(std::string_view records, const std::string& name,
                      const std::function<void(const SummaryValue&)>& visit) {
  for (size_t number = 1; !records.empty(); ++number) {
    try {
      const uint64_t size = little_endian(take_checked(records, 8));
      visit_event(WireMessage(take_checked(records, size)), visit);
    } catch (const InputError& error) {
      fail("{}: record {} {}", name, number, error.what());
    }
  }
}

}  // namespace lockstep::bisect
