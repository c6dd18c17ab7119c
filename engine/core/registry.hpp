#pragma once

#include <deque>
#include <initializer_list>
#include <utility>

namespace lockstep {

/// Everything of type T that source files have registered. Entries never move.
template <class T>
std::deque<T>& registered() {
  static std::deque<T> entries;
  return entries;
}

/// A namespace-scope object of this type adds its entries at start-up, so no central list is
/// edited.
template <class T>
struct Register {
  explicit Register(T entry) { registered<T>().push_back(std::move(entry)); }
  explicit Register(std::initializer_list<T> entries) {
    registered<T>().insert(registered<T>().end(), entries);
  }
};

}  // namespace lockstep
