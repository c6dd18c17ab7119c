// A case's table in a form that can be varied. Its calls and inputs are still made as a case's are,
// so a gradient's call gets inputs that a forward call could have left.
#pragma once

#include <optional>

#include "engine/core/random.hpp"
#include "harness/cases/catalog.hpp"

namespace lockstep {

struct CallSpec {
  struct Input {
    const Port* port = nullptr;
    Shape shape;
    Setting generator;
  };

  const OpDef* op = nullptr;
  std::string name;  ///< It seeds the values.
  std::vector<Input> inputs;
  Attributes attributes;  ///< Complete.
  Setting generator;      ///< The case's `data`, `mean` and `spread`.
  std::optional<Setting> dy;
  std::optional<Setting> defaults;

  /// From a file's [[case]] table, with `n` for its sweep. Throws InputError if that does not fit.
  static CallSpec from(const Setting& file, Setting table, int64_t n);

  /// Nothing, if the op refuses these shapes and attributes.
  std::optional<Call> call() const;
  /// The forward and backward calls in every type. Throws InputError.
  std::vector<OpCase> cases() const;
  /// Whether a NaN or an infinity is among its values.
  bool special() const;

  /// Every size that is a multiple of `size`, be it of a tensor or in an attribute.
  std::vector<int64_t*> multiples_of(int64_t size);
  /// Scales those of them whose bit is set by `to / size`, and keeps indices within the new size.
  void resize(int64_t size, int64_t to, uint64_t chosen);
};

/// Sets or replaces a key.
void set_key(Setting& table, const std::string& key, const decltype(Setting::value)& value);
bool erase_key(Setting& table, std::string_view key);

/// Changes sizes, ranks, attributes and values at random, and only in ways that the op accepts.
void vary(CallSpec& spec, Random& random);

/// Valid specs that are one step simpler, the boldest first. No chain of them is endless.
std::vector<CallSpec> simpler_than(const CallSpec& spec);

}  // namespace lockstep
