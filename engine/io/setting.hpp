#pragma once

#include <filesystem>
#include <limits>
#include <string>
#include <variant>
#include <vector>

#include "engine/core/op.hpp"

namespace lockstep {

/// An InputError whose message already starts with its file and line.
struct PlacedError : InputError {
  using InputError::InputError;
};

/// A value in a TOML file. It knows its place, so every complaint can name the file and the line.
struct Setting {
  struct List {};
  struct Table {};

  std::string name;   ///< Its key, or its list's key.
  std::string place;  ///< "file:line:column"
  std::variant<Table, List, int64_t, double, bool, std::string> value;
  std::vector<Setting> children;

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(value);
  }

  // Each of these throws a PlacedError if the value is of another type or out of range.
  int64_t integer(int64_t min, int64_t max = std::numeric_limits<int32_t>::max()) const;
  double real() const;
  bool flag() const;
  const std::string& text() const;
  /// Text that is safe as part of a case's id, in a shell and as a name in HDF5.
  const std::string& identifier() const;
  /// The position of this text among `choices`.
  size_t choice(const std::vector<std::string>& choices) const;
  const std::vector<Setting>& items() const;
  const std::vector<Setting>& entries() const;
  Shape shape() const;
  /// A single number stands for a list of equal ones.
  Attribute attribute(const AttributeDef& definition) const;
  /// Those of the op's attributes that this table sets.
  Attributes attributes(const OpDef& op) const;

  /// Null if this table lacks the key.
  const Setting* find(std::string_view key) const;
  const Setting& at(std::string_view key) const;
  int64_t integer_or(std::string_view key, int64_t fallback, int64_t min) const;
  double real_or(std::string_view key, double fallback) const;
  bool flag_or(std::string_view key, bool fallback) const;
  /// Rejects any other key, since a mistyped one would silently leave its default in force.
  void allow_only(const std::vector<std::string>& keys) const;

  [[noreturn]] void reject(std::string_view cause) const;

  /// Runs `work`, and gives this place to any InputError that has none.
  template <class Work>
  auto blame(Work work, std::string_view context = "") const {
    try {
      return work();
    } catch (const PlacedError&) {
      throw;
    } catch (const InputError& error) {
      reject(fmt::format("{}{}", context, error.what()));
    }
  }
};

Setting read_toml(const std::filesystem::path& file);
/// `origin` stands for the file in messages.
Setting parse_toml(std::string_view text, const std::filesystem::path& origin);

}  // namespace lockstep
