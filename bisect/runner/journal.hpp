#pragma once

#include <map>
#include <memory>
#include <vector>

#include "bisect/git/repository.hpp"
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
  void finish();

 private:
  /// The length of its whole lines. Zero if there is nothing to go on from.
  size_t load();
  void write(const std::string& line);

  fs::path path_;
  const Range& range_;
  std::vector<Entry> entries_;
  std::unique_ptr<File> file_;
};

}  // namespace lockstep::bisect
