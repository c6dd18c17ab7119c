#pragma once

#include <functional>

#include "engine/base/open_file.hpp"

namespace lockstep::bisect {

/// The file of a journal: a header, and then a JSON object a line, each on the disk before the
/// work goes on.
class LineLog {
 public:
  LineLog(fs::path path, std::string format, int version)
      : path_(std::move(path)), format_(std::move(format)), version_(version) {}

  /// Gives `take` each line after the header. False if there is nothing to go on from, as after
  /// `finish`. Throws InputError, and changes nothing, if a line is damaged or `take` throws.
  bool resume(const std::function<void(const std::string& line)>& take);
  /// Keeps an old file under a numbered name. The header has the `settings`, which are JSON, under
  /// the `key`.
  void start(const std::string& key, const std::string& settings);
  void append(const std::string& line) const;
  void finish() const;

 private:
  fs::path path_;
  std::string format_;
  int version_;
  Descriptor file_;
};

}  // namespace lockstep::bisect
