// ci/slurm-test does the same with a real scheduler.

#include "bisect/runner/launcher.hpp"

#include "bisect/tests/support.hpp"

namespace lockstep::bisect {
namespace {

class Launched : public RealHunt {
 protected:
  /// A launcher that does this, with the job's script as $1.
  std::string launcher(const std::string& commands) const {
    File::create(repo.beside("launcher")).write("cd \"$(dirname \"$0\")\"\n" + commands);
    return fmt::format("sh '{}'", repo.beside("launcher").string());
  }
  Termination run(const std::string& commands, const std::string& command,
                  std::optional<double> limit = {}) {
    return launch(launcher(commands), {{"sh", "-c", command}, repo.path(), {"WORD=it's $a"}, limit},
                  output, errors);
  }

  File output = File::in_memory();
  File errors = File::in_memory();
};

TEST_F(Launched, BuildsAndRunsGoThroughItWithTheirQuotes) {
  const std::string culprit = bury({{"value", "20"}});
  request.launcher = launcher("echo 'job 77 queued'; export THROUGH=it; \"$1\"");
  request.build = R"(test "$THROUGH" && cp value "it's built")";
  request.run = R"(test "$THROUGH" -a "$LOCKSTEP_RUN" && cat "it's built" >&2)";
  request.metric = "regex:([0-9]+)";
  const Report report = hunt();
  EXPECT_THAT(culprits_of(report), ElementsAre(culprit));
  EXPECT_EQ(report.values.at(report.range.bad)[0], 20);
}

TEST_F(Launched, TheCommandKeepsItsFolderVariablesAndExitCode) {
  EXPECT_EQ(run(R"(env -i "$1"; "$1")", R"(cat value; echo "$WORD"; exit 125)").code, 125);
  EXPECT_EQ(output.read(), "10\nit's $a\n");
}

TEST_F(Launched, TheQueueCountsTowardsNoTime) {
  const auto start = std::chrono::steady_clock::now();
  const Termination termination = run("sleep 0.5; \"$1\"", "sleep 0.1");
  const std::chrono::duration<double> all = std::chrono::steady_clock::now() - start;
  EXPECT_GE(termination.seconds, 0.1);
  EXPECT_LE(termination.seconds, all.count() - 0.5);
  EXPECT_TRUE(run("sleep 0.2; \"$1\"; touch outlived", "sleep 600", 0.1).hung);
  EXPECT_TRUE(fs::exists(repo.beside("outlived")));
}

TEST_F(Launched, ACancelledJobIsStartedAgain) {
  const std::string once =
      "if mkdir ../cancelled; then kill $(cat ../job); sleep 600; fi; echo ran";
  EXPECT_TRUE(run("echo $$ >job; exec \"$1\"", once).succeeded());
  EXPECT_EQ(output.read(), "ran\n");
  EXPECT_THAT(error_of([&] { run("echo $$ >job; exec \"$1\"", "kill $(cat ../job); sleep 600"); }),
              HasSubstr("the command did not finish"));
}

TEST_F(Launched, ItsOwnFailureBlamesNoCommit) {
  const std::string culprit = bury({{"test", "exit 1"}});
  request.launcher = launcher("echo 'no such partition' >&2; exit 1");
  EXPECT_THAT(error(), HasSubstr("exited with 1: no such partition; the command did not start"));
  launcher("exit 0");
  EXPECT_THAT(error(), HasSubstr("must wait for its job"));
  launcher("\"$1\"");
  EXPECT_THAT(culprits_of(hunt()), ElementsAre(culprit));
}

}  // namespace
}  // namespace lockstep::bisect
