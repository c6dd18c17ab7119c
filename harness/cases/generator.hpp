#pragma once

#include <string>
#include <vector>

#include "engine/core/random.hpp"
#include "engine/io/setting.hpp"

namespace lockstep {

/// How to fill one input of a case. Each element is mean + spread * (a draw of this kind).
struct Generator {
  enum class Kind : uint8_t {
    normal,
    uniform,   ///< Over -1 to 1.
    integers,  ///< -2 to 2, evenly.
    sorted,    ///< Normal, in ascending order.
    wide,      ///< Positive, and log-uniform over 1e-6 to 1e6.
    indices,   ///< 0 to `below` - 1, evenly.
    pattern,   ///< `values`, repeated.
  };

  Kind kind = Kind::normal;
  double mean = 0;
  double spread = 1;
  int64_t below = 0;
  std::vector<double> values;
  int64_t run = 1;  ///< How many elements in a row take each of `values`.
  /// Overwrite evenly spaced elements, from the first to the last. One alone goes last.
  std::vector<double> planted;

  /// The keys that `configure` reads.
  static const std::vector<std::string>& keys();
  /// Overrides the fields that the table sets.
  void configure(const Setting& table);

  /// The elements before they are rounded, which are the same in every type.
  std::vector<double> elements(int64_t count, Random random) const;
  /// Throws InputError if integers are wanted and these are not.
  static Tensor stored_as(const TensorType& type, std::vector<double> elements);
  /// Whether rounding errors in sums of these values are related to each other.
  bool correlated() const;
  /// Changes whenever the values would.
  std::string signature() const;
};

/// Replaces each text "n" in a case with the number, and "2n" to "9n" with its multiples. Returns
/// whether there was any.
bool fill_in(Setting& setting, int64_t n);

}  // namespace lockstep
