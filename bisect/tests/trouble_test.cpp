// Hunts among commits that do not build, skip, hang, or run the wrong program.

#include "bisect/tests/support.hpp"

namespace lockstep::bisect {
namespace {

using Trouble = RealHunt;

std::vector<std::string> reasons_of(const Report& report) {
  std::vector<std::string> reasons;
  reasons.reserve(report.untestable.size());
  for (const auto& [commit, reason] : report.untestable) reasons.push_back(reason);
  return reasons;
}

TEST_F(Trouble, GoesRoundBrokenBuildsAndSkips) {
  repo.commit({{"make", "exit 2"}});
  repo.pad(6);
  repo.commit({{"make", ""}, {"test", "exit 125"}});
  repo.pad(3);
  repo.commit({{"test", "exit 0"}});
  const std::string culprit = repo.commit({{"test", "exit 1"}});
  request.build = "test ! -f make || ./make";
  const Report report = hunt();
  EXPECT_THAT(culprits_of(report), ElementsAre(culprit));
  EXPECT_THAT(reasons_of(report), testing::Contains(HasSubstr("the build exited with 2")));
  EXPECT_THAT(reasons_of(report), testing::Contains("the run exited with 125"));
}

TEST_F(Trouble, BlamesNobodyIfTheParentOfTheFirstFailureDoesNotBuild) {
  repo.pad(2);
  repo.commit({{"make", "sleep 600"}});
  repo.commit({{"make", ""}, {"test", "exit 1"}});
  request.build = "test ! -f make || ./make";
  request.build_timeout = 2;
  const Report report = hunt();
  EXPECT_EQ(report.findings.verdict, Verdict::inconclusive);
  ASSERT_EQ(report.findings.open.size(), 1);
  EXPECT_EQ(report.findings.open[0].ending, Ending::inseparable);
  EXPECT_EQ(report.findings.open[0].suspects.size(), 2);
  EXPECT_THAT(reasons_of(report), ElementsAre(HasSubstr("the build hung")));
}

TEST_F(Trouble, FindsTheCommitThatHangs) {
  const std::string culprit = repo.commit({{"test", "sleep 600"}});
  request.timeout = 0.4;
  EXPECT_THAT(culprits_of(hunt()), ElementsAre(culprit));
}

TEST_F(Trouble, FindsASlowdown) {
  const std::string culprit = bury({{"test", "sleep 0.2"}});
  request.metric = "time";
  const Report report = hunt();
  ASSERT_THAT(culprits_of(report), testing::Contains(culprit));
  EXPECT_GE(report.findings.culprits[0].change.after, 0.2);
}

TEST_F(Trouble, FindsAChangeThroughNoiseAndCrashes) {
  const std::string culprit = bury({{"value", "16"}});
  request.run =
      "ulimit -c 0; test $((LOCKSTEP_RUN % 7)) != 0 || kill -SEGV $$;"
      "echo loss $(($(cat value) + LOCKSTEP_RUN * LOCKSTEP_RUN % 5))";
  request.metric = R"(regex:loss (\d+))";
  const Report report = hunt();
  ASSERT_THAT(culprits_of(report), ElementsAre(culprit));
  EXPECT_NEAR(report.findings.culprits[0].change.size(), 6, 3);
  EXPECT_THAT(report.untestable, IsEmpty());
}

TEST_F(Trouble, ShowsTheSuspectsDwindle) {
  bury({{"test", "exit 1"}});
  std::vector<int> left;
  find_culprits(request,
                {.progress = [&](const Progress& now) { left.push_back(now.suspects_left); }});
  ASSERT_THAT(left, testing::Not(IsEmpty()));
  EXPECT_EQ(left.front(), 5);
  EXPECT_EQ(left.back(), 1);
}

TEST_F(Trouble, SaysWhyAnEndCannotBeTested) {
  repo.pad(1);
  request.run = "./tset";
  const Report report = hunt();
  EXPECT_EQ(report.findings.verdict, Verdict::inconclusive);
  EXPECT_THAT(report.untestable.at(report.range.good), HasSubstr("./tset"));
}

TEST_F(Trouble, GivesNoAllClearIfBothEndsAlwaysFail) {
  repo.pad(1);
  request.run = "echo no licence >&2; exit 1";
  const Report report = hunt();
  EXPECT_EQ(report.findings.verdict, Verdict::inconclusive);
  EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("no licence")));
}

TEST_F(Trouble, GivesAnAllClearWithoutAWarningIfTheProgramsDiffer) {
  repo.commit({{"test", "true"}});
  const Report report = hunt();
  EXPECT_EQ(report.findings.verdict, Verdict::no_regression);
  EXPECT_THAT(report.warnings, IsEmpty());
}

TEST_F(Trouble, GivesNoAllClearIfTheBadEndOftenGivesNoValue) {
  repo.commit({{"value", "nan"}});
  request.run = "if [ $((LOCKSTEP_RUN % 5)) -lt 2 ]; then cat value; else echo 10; fi";
  request.metric = R"(regex:\w+)";
  const Report report = hunt();
  EXPECT_EQ(report.findings.verdict, Verdict::inconclusive);
  EXPECT_THAT(report.warnings, testing::Contains(HasSubstr("gave no value at the good end")));
}

TEST_F(Trouble, GivesNoAllClearIfAnEndFailsAfterGivingItsValue) {
  repo.commit({{"test", "exit 1"}});
  request.run = R"(echo 0.5; echo [0.5] >out.json; ./test)";
  for (const char* metric : {"regex:.+", "json:out.json#/0"}) {
    request.metric = metric;
    const Report report = hunt();
    ASSERT_EQ(report.findings.verdict, Verdict::inconclusive);
    EXPECT_EQ(report.findings.open[0].ending, Ending::loses_runs);
  }
}

TEST_F(Trouble, GivesNoAllClearUnlessTheCommandUsesEachCheckout) {
  repo.commit({{"notes", "more"}});
  request.max_runs = 70;  // enough, although such cheap runs would go on
  for (const char* launcher : {"", "env"}) {
    request.launcher = launcher;
    request.run = R"(cat "$LOCKSTEP_GOOD_CHECKOUT/value")";
    EXPECT_EQ(hunt().findings.verdict, Verdict::inconclusive) << launcher;
    request.run = "test $(cat value) = 10";
    EXPECT_EQ(hunt().findings.verdict, Verdict::no_regression) << launcher;
  }
}

TEST_F(Trouble, GivesNoAllClearIfAScriptImportsAnotherCopyOfAModule) {
  request.good = repo.commit({{"run.py", "import model"}, {"model.py", "1"}});
  repo.commit({{"run.py", "import model # changed"}, {"model.py", "2"}});
  request.run = "cat run.py";
  const Report report = hunt();
  EXPECT_EQ(report.findings.verdict, Verdict::inconclusive);
  EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("not the model in the checkout")));
}

TEST_F(Trouble, GivesNoAllClearIfTheRunTakesTheUsersOwnFiles) {
  repo.commit({{"value", "11"}});
  File::create(repo.path() / "data").write("1");
  fs::copy_file(repo.path() / "test", repo.path() / "built");
  request.max_runs = 70;
  for (const auto& [file, verdict] : {std::pair{"value", Verdict::inconclusive},
                                      {"built", Verdict::inconclusive},
                                      {"data", Verdict::no_regression}}) {
    request.run = fmt::format("./test && cd '{}' && cat {}", repo.path().string(), file);
    EXPECT_EQ(hunt().findings.verdict, verdict) << file;
  }
}

TEST_F(Trouble, LooksForAFixAmongTheCommitsThatChangeTheSameFiles) {
  repo.commit({{"test", "exit 1"}, {"notes", "1"}});
  repo.commit({{"notes", "2"}});
  repo.commit({{"value", "11"}});
  repo.commit({{"test", "exit 0"}, {"notes", "3"}});
  const std::string culprit = repo.commit({{"test", "exit 2"}, {"notes", "4"}});
  const Report report = hunt();
  EXPECT_THAT(culprits_of(report), ElementsAre(culprit));
  EXPECT_THAT(Repository(repo.path()).changing_same_files(report.range, 1),
              ElementsAre(4, 5, 2, 4, 5));
}

TEST_F(Trouble, BuildsOfAnotherScriptOrGoodEndAreNotUsedAgain) {
  const std::string second = repo.commit({{"value", "11"}});
  repo.pad(1);
  request.run = "cat data";
  request.metric = R"(regex:\d+)";
  request.build = fmt::format("sh '{}'", repo.beside("build").string());
  File::create(repo.beside("build")).write("echo 1 >data");
  EXPECT_EQ(hunt().findings.verdict, Verdict::no_regression);
  File::create(repo.beside("build")).write(R"(cp "$LOCKSTEP_GOOD_CHECKOUT/value" data)");
  repo.pad(1);
  EXPECT_EQ(hunt().findings.verdict, Verdict::no_regression);
  request.good = second;
  EXPECT_EQ(hunt().findings.verdict, Verdict::no_regression);
}

class StaleProgram : public RealHunt {
 protected:
  StaleProgram() {
    fs::create_directory(repo.beside("bin"));
    fs::copy_file(repo.path() / "test", repo.beside("bin/tool"));
    setenv("PATH", (repo.beside("bin").string() + ":" + path_).c_str(), 1);
    request.build = "cp test tool";
  }
  ~StaleProgram() override { setenv("PATH", path_.c_str(), 1); }

 private:
  std::string path_ = std::getenv("PATH");
};

TEST_F(StaleProgram, IsNamedEvenIfItsInputChanged) {
  repo.commit({{"test", "exit 1"}, {"value", "11"}});
  request.run = "tool <value";
  const Report report = hunt();
  EXPECT_EQ(report.findings.verdict, Verdict::inconclusive);
  EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("bin/tool is installed")));
}

TEST_F(StaleProgram, IsNoticedBehindAScript) {
  request.good = repo.commit({{"script", "tool; echo $$ >log"}});
  request.run = "./script";
  for (const char* script : {"tool; echo $$ >log", "tool # changed"}) {
    repo.commit({{"test", "exit 1"}, {"script", script}});
    const Report report = hunt();
    EXPECT_EQ(report.findings.verdict, Verdict::inconclusive);
    EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("bin/tool is installed")));
  }
}

}  // namespace
}  // namespace lockstep::bisect
