// What `lockstep bisect` prints and returns. The hunts themselves are tested in bisect/tests.

#include <nlohmann/json.hpp>

#include "bisect/tests/scratch_repository.hpp"
#include "harness/hunt/presets.hpp"
#include "harness/tests/support.hpp"

namespace lockstep {
namespace {

class BisectCli : public testing::Test {
 protected:
  BisectCli() {
    repo.commit({{"accuracy", "0.97"}});
    repo.pad(1);
    culprit = repo.commit({{"accuracy", "0.72"}});
    repo.pad(1);
  }

  /// Hunts in the accuracy, expects the exit code, and returns the JSON document.
  nlohmann::json hunt(std::vector<std::string> arguments, int exit) {
    arguments.insert(arguments.begin(), {"bisect", "--repo", repo.path(), "--bad", "HEAD", "--work",
                                         repo.beside("work"), "--json", repo.beside("out.json"),
                                         "--metric", "regex:(.+)"});
    outcome = lockstep(arguments);
    EXPECT_EQ(outcome.exit, exit) << outcome.out << outcome.err;
    return nlohmann::json::parse(bisect::contents(repo.beside("out.json")));
  }

  bisect::ScratchRepository repo;
  std::string culprit;
  Outcome outcome;
};

TEST_F(BisectCli, NamesTheCommitWithTheKeysThatScriptsRelyOn) {
  const auto json = hunt({"--good", "HEAD~3", "--run", "cat accuracy"}, 0);
  EXPECT_EQ(json["verdict"], "found");
  EXPECT_EQ(json["commit"], culprit);
  EXPECT_GE(json["confidence"], 0.99);
  EXPECT_GE(json["runs"], 10);
  EXPECT_EQ(json["culprits"][0]["share"], 1);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("FOUND " + culprit.substr(0, 10) + " Change 3 (Test)"),
                                 HasSubstr("0.97 -> 0.72, by -0.25"), HasSubstr("explains 100%")));
}

TEST_F(BisectCli, NoRegressionIsAnAnswerUnlessTheCheckoutsAreNotUsed) {
  EXPECT_EQ(hunt({"--good", "HEAD~3", "--run", "cat accuracy", "--worse", "higher"}, 0)["verdict"],
            "no-regression");
  EXPECT_EQ(hunt({"--good", "HEAD~3", "--run", "echo 1"}, 3)["warnings"].size(), 1);
  EXPECT_THAT(outcome.err, HasSubstr("warning: the run opens no file of its checkout"));
}

TEST_F(BisectCli, LockstepsOwnTroubleSkipsACommit) {
  const std::string program(gate::built_program);
  std::filesystem::create_directories((repo.path() / program).parent_path());
  repo.commit({{program, "echo 1"}});
  repo.commit({{program, "echo 2; exit 2"}});
  EXPECT_EQ(hunt({"--good", "HEAD~1", "--run", hunt::run_or_skip("")}, 3)["untestable"].size(), 1);
}

TEST_F(BisectCli, TooFewRunsGiveNoVerdict) {
  const auto json = hunt({"--good", "HEAD~3", "--run", "cat accuracy", "--max-runs", "9"}, 3);
  EXPECT_EQ(json["verdict"], "inconclusive");
  EXPECT_EQ(json["commit"], nullptr);
  EXPECT_EQ(json["runs"], 9);
  EXPECT_THAT(outcome.out, HasSubstr("a larger --max-runs goes on"));
}

TEST_F(BisectCli, BadUsageNamesTheCause) {
  EXPECT_THAT(hunt({"--good", "HEAD~3"}, 2).value("error", ""), HasSubstr("--run is needed"));
  EXPECT_EQ(hunt({"--good", "v9", "--run", "true"}, 2)["verdict"], "error");
  EXPECT_THAT(outcome.err, HasSubstr("the good revision 'v9' names no commit"));
}

}  // namespace
}  // namespace lockstep
