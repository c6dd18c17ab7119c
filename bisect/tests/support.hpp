#pragma once

#include <gmock/gmock.h>

#include <thread>

#include "bisect/bisect.hpp"
#include "bisect/tests/scratch_repository.hpp"

namespace lockstep::bisect {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

template <class Work>
std::string error_of(Work work) {
  try {
    work();
  } catch (const InputError& error) {
    return error.what();
  }
  return "nothing was thrown";
}

/// Waits for what another process will do. The limit only keeps a failing test from hanging.
template <class Condition>
bool eventually(Condition condition) {
  for (int i = 0; i < 3000 && !condition(); ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return condition();
}

inline std::vector<std::string> culprits_of(const Report& report) {
  std::vector<std::string> hashes;
  hashes.reserve(report.findings.culprits.size());
  for (const Culprit& culprit : report.findings.culprits) {
    hashes.push_back(report.range.commits[culprit.commit].hash);
  }
  return hashes;
}

/// A hunt from a first commit, whose ./test passes and whose `value` is 10, to HEAD.
class RealHunt : public testing::Test {
 protected:
  RealHunt() {
    request.repository = repo.path();
    request.work = repo.beside("work");
    request.good = repo.commit({{"test", "exit 0"}, {"value", "10"}});
    request.bad = "HEAD";
    request.run = "./test";
  }

  /// Makes a commit between others that change nothing.
  std::string bury(const std::map<std::string, std::string>& files) {
    repo.pad(2);
    std::string hash = repo.commit(files);
    repo.pad(2);
    return hash;
  }
  Report hunt() const { return find_culprits(request); }
  std::string error() const {
    return error_of([&] { hunt(); });
  }

  ScratchRepository repo;
  Request request;
};

}  // namespace lockstep::bisect
