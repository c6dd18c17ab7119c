// The pieces into which a check divides, to be dealt to workers and shards.
#pragma once

#include <unordered_map>

#include "harness/check/check.hpp"

namespace lockstep {

enum class Way : uint8_t { isolated, free, unobserved, checkpoint };

/// An op case, or one way of checking a network case, on every backend.
struct Unit {
  std::string id;
  const CaseFile* file = nullptr;
  const OpCase* op = nullptr;
  const NetworkCase* network = nullptr;
  Way way = Way::isolated;

  std::string op_name() const { return op ? op->call.op : std::string(whole_network); }
};

/// In the catalog's order.
std::vector<Unit> selected_units(const Catalog& catalog, const Selection& selection);

/// Finds a unit again in a worker. Reading every case takes longer than many a check, so it reads
/// only the unit's file.
class UnitFinder {
 public:
  explicit UnitFinder(Selection selection);

  static Packet request_for(const Unit& unit);
  /// It lasts until the next call.
  const Unit& find(Packet& request);

 private:
  Selection selection_;
  std::string source_;
  Catalog catalog_;
  std::unordered_map<std::string, Unit> units_;
};

}  // namespace lockstep
