#pragma once

#include <map>
#include <vector>

#include "bisect/git/repository.hpp"
#include "bisect/runner/line_log.hpp"
#include "bisect/search/run_log.hpp"

namespace lockstep::bisect {

struct Entry {
  Measurement run;
  std::string problem;  ///< Why there is no value, or how the run failed.
};

/// The runs of one hunt, as a line of JSON each, on the disk before the next one starts.
class Journal {
 public:
  using Settings = std::map<std::string, std::string>;

  /// Goes on from the file if its hunt is unfinished, unless asked for a `fresh` one. Otherwise it
  /// keeps the old file under a numbered name. Throws InputError, and changes nothing, if it is
  /// damaged.
  Journal(fs::path file, const Settings& settings, const Range& range, bool fresh);

  const std::vector<Entry>& entries() const { return entries_; }
  void append(const Entry& entry);
  /// The same command will then measure anew, since something outside git may have been mended.
  void finish() const { log_.finish(); }

 private:
  LineLog log_;
  const Range& range_;
  std::vector<Entry> entries_;
};

}  // namespace lockstep::bisect
