#pragma once

#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "engine/base/process.hpp"
#include "engine/tests/support.hpp"

namespace lockstep {

using Words = std::vector<std::string>;

inline const std::string fixtures = LOCKSTEP_FIXTURES;
inline const std::string patient = fixtures + "/patient";

inline Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

/// Waits for a while, since a process takes a moment to die.
inline bool ends(pid_t pid) {
  for (int i = 0; i < 2000 && kill(pid, 0) == 0; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return kill(pid, 0) != 0;
}

/// The number after the first `word` in the text, or 0.
inline pid_t number_after(const std::string& word, const std::string& text) {
  const size_t at = text.find(word + " ");
  return at == std::string::npos ? 0 : pid_t(std::strtol(&text[at + word.size()], nullptr, 10));
}

/// Runs the real program, in a scratch folder.
class Program : public testing::Test {
 protected:
  /// `meanwhile` is shown the output so far, again and again. Returns the exit code.
  int start(const Words& words, const std::function<void(const std::string&)>& meanwhile = {}) {
    const File output = File::in_memory();
    const Termination end = run_process({words, scratch.path(), environment, 300,
                                         [&] { meanwhile ? meanwhile(output.read()) : void(); }},
                                        output, output);
    out = output.read();
    return end.code;
  }

  /// Runs a command, expects its exit code, and returns its JSON document.
  nlohmann::json lockstep(Words words, int exit) {
    words.insert(words.begin() + 1, {"--json", scratch / "out.json"});
    const int code = start(Words{LOCKSTEP_PROGRAM} + words);
    EXPECT_EQ(code, exit) << out;
    return nlohmann::json::parse(read_file(scratch / "out.json"));
  }

  /// Signals the program alone once `word` and a process id appear, and expects that one to end.
  void expect_no_survivor(const Words& words, const std::string& word, int signal) {
    pid_t descendant = 0;
    const int code = start(Words{"sh", "-c", R"(echo program $$; exec env --default-signal "$@")",
                                 "sh", LOCKSTEP_PROGRAM} +
                               words,
                           [&](const std::string& text) {
                             if (descendant != 0) return;
                             descendant = number_after(word, text);
                             if (descendant == 0) return;
                             kill(number_after("program", text), signal);
                             // Here, because the test's own process group is cleared afterwards.
                             EXPECT_TRUE(ends(descendant)) << "after signal " << signal;
                           });
    EXPECT_EQ(code, 128 + signal) << out;
    EXPECT_NE(descendant, 0);
  }

  Scratch scratch;
  Words environment{"OMP_NUM_THREADS=1"};
  std::string out;
};

}  // namespace lockstep
