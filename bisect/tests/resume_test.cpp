// The journal, the cache of builds, and what a kill leaves behind.

#include <unistd.h>

#include <csignal>

#include "bisect/tests/support.hpp"
#include "engine/base/text.hpp"

namespace lockstep::bisect {
namespace {

/// A command's parent is its keeper.
const std::string kill_the_hunt = "kill -KILL $(cut -d' ' -f4 /proc/$PPID/stat); sleep 600";

class Resume : public RealHunt {
 protected:
  Resume() : culprit(bury({{"test", "exit 1"}})) {
    // A checkout is three folders below the scratch folder.
    request.build = "echo built >>../../../builds";
    request.run = "echo $LOCKSTEP_RUN >>../../../runs; ./test";
  }

  std::vector<std::string> lines(const std::string& name) const {
    return split(contents(repo.beside(name)), "\n");
  }
  fs::path begin_hunt(int runs) {
    request.max_runs = runs;
    const Report report = hunt();
    EXPECT_EQ(report.findings.verdict, Verdict::inconclusive);
    request.max_runs = default_max_runs;
    return report.journal;
  }

  std::string culprit;
};

bool is_gone(const std::string& pid) {
  std::error_code gone;
  return fs::read_symlink("/proc/" + pid + "/cwd", gone).empty();
}

TEST_F(Resume, AKillLosesNoRunAndLeavesNoProcess) {
  request.run =
      "if [ $LOCKSTEP_RUN = 10 ] && [ ! -e ../../../sleeper ]; then"
      "  sleep 600 & echo $! >../../../sleeper; " +
      kill_the_hunt + "; wait; fi;" + request.run;
  const auto hunt_detached = [&] {
    // A survivor that held GoogleTest's pipe would be waited for, and so never be seen.
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    hunt();
  };
  EXPECT_EXIT(hunt_detached(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_TRUE(eventually([&] { return is_gone(lines("sleeper")[0]); }));

  const Report report = hunt();
  EXPECT_THAT(culprits_of(report), ElementsAre(culprit));
  EXPECT_EQ(report.resumed_runs, 9);
  EXPECT_EQ(lines("runs").size(), report.runs);
}

TEST_F(Resume, ABuildThatWasKilledIsNotTrusted) {
  request.build =
      "[ -e ../../../killed ] || { touch ../../../killed half; " + kill_the_hunt + "; }";
  request.run = "test ! -e half && ./test";
  EXPECT_EXIT(hunt(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_THAT(culprits_of(hunt()), ElementsAre(culprit));
}

TEST_F(Resume, GoesOnInTheMiddleOfAPairAndPastATornLine) {
  File(begin_hunt(3), O_WRONLY | O_APPEND).write(R"({"commit":"4f)");
  begin_hunt(5);
  const Report report = hunt();
  EXPECT_THAT(culprits_of(report), ElementsAre(culprit));
  EXPECT_EQ(report.resumed_runs, 5);
  EXPECT_EQ(lines("runs").size(), report.runs);
  EXPECT_EQ(lines("builds").size(), report.builds);
}

TEST_F(Resume, TheGoodCheckoutIsThereForEveryCommandThoughTheBuildsWereDeleted) {
  request.run = R"(cmp test "$LOCKSTEP_GOOD_CHECKOUT/test")";
  request.max_runs = 8;
  fs::remove_all(hunt().checkouts);
  request.max_runs = 9;
  const Report report = hunt();
  EXPECT_TRUE(fs::exists(report.checkout(report.range.good) / "test"));
  request.max_runs = default_max_runs;
  EXPECT_THAT(culprits_of(hunt()), ElementsAre(culprit));
}

TEST_F(Resume, AFinishedHuntIsMeasuredAnewWithItsBuilds) {
  request.good = culprit + "~";
  request.bad = culprit;
  const fs::path journal = hunt().journal;
  const std::string first = contents(journal);
  EXPECT_EQ(hunt().resumed_runs, 0);
  EXPECT_EQ(lines("builds").size(), 2);
  EXPECT_EQ(contents(fs::path(journal).replace_extension("1.jsonl")), first);
}

TEST_F(Resume, NothingIsReusedAfterAChangeOrWhenAskedNotTo) {
  begin_hunt(2);
  request.run += " # another";
  begin_hunt(2);
  EXPECT_EQ(lines("runs").size(), 4);
  EXPECT_EQ(lines("builds").size(), 2);
  request.build += " # another";
  begin_hunt(2);
  request.fresh = true;
  begin_hunt(2);
  EXPECT_EQ(lines("runs").size(), 8);
  EXPECT_EQ(lines("builds").size(), 6);
}

TEST_F(Resume, ADamagedOrNewerJournalIsRefusedAndKept) {
  const fs::path journal = begin_hunt(2);
  const std::string whole = contents(journal);
  const auto error_for = [&](const std::string& text) {
    File::create(journal).write(text);
    std::string message = error();
    EXPECT_EQ(contents(journal), text);
    return message;
  };
  EXPECT_THAT(error_for(whole + "rubbish\n"), HasSubstr(".jsonl:4: the line is not a JSON object"));
  EXPECT_THAT(error_for(whole + R"({"commit":"f00","purpose":"ends"})" + "\n"),
              HasSubstr(R"(.jsonl:4: "f00" is not between the ends)"));
  EXPECT_THAT(error_for(R"({"format":"lockstep-bisect","version":2})" + std::string("\n")),
              HasSubstr(".jsonl:1: the journal has version 2"));
}

TEST_F(Resume, TwoHuntsDoNotShareAFolder) {
  std::string second;
  request.max_runs = 1;
  find_culprits(request, {.progress = [&](const Progress&) { second = error(); }});
  EXPECT_THAT(second, HasSubstr("another hunt is at work there"));
}

TEST(Process, AHangIsKilledWithItsChildren) {
  const File output = File::in_memory();
  Process process{{"sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait"}};
  // The time runs out only once the child is there.
  process.on_wait = [&] {
    if (!output.read().empty()) process.time_limit = 0;
  };
  EXPECT_TRUE(run_process(process, output, output).hung);
  EXPECT_TRUE(eventually([&] { return is_gone(last_line(output.read())); }));
}

}  // namespace
}  // namespace lockstep::bisect
