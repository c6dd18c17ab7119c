#pragma once

#include <map>
#include <set>
#include <thread>
#include <vector>

#include "engine/base/open_file.hpp"

namespace lockstep::bisect {

/// Tells `touch` from a write of the same bytes, which leave a file alike. It sees only what this
/// machine does.
class TouchWatch {
 public:
  /// Forgets the files that it watched before.
  void start(const std::vector<fs::path>& files);
  /// Those whose times or permissions were set, and to which nothing else was done.
  std::set<fs::path> only_touched();

 private:
  Descriptor events_;  ///< Kept from run to run, since it is slow to close.
  std::map<int, std::pair<fs::path, uint32_t>> seen_;
};

/// Tells a log that was begun anew from one that was added to. They end alike if a run that was
/// killed is repeated with its seed.
class ShrinkWatch {
 public:
  explicit ShrinkWatch(std::map<fs::path, uintmax_t> sizes);

  /// Stops watching. Returns the files that stayed below their size for a while, which one that is
  /// only written out again with more rows does not.
  const std::set<fs::path>& finish();

 private:
  void watch(const std::stop_token& stop);

  std::map<fs::path, uintmax_t> sizes_;
  std::set<fs::path> shrunk_;
  std::jthread thread_;
};

}  // namespace lockstep::bisect
