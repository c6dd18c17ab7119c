#include "engine/backends/cpu/team.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "engine/core/machine.hpp"
#include "engine/tests/support.hpp"

namespace lockstep::cpu {
namespace {

class TeamOfFour : public testing::TestWithParam<bool> {
 protected:
  TeamOfFour() { set_thread_count(4); }
  ~TeamOfFour() override { set_thread_count(usual_threads); }

  int usual_threads = thread_count();
  Team team{GetParam()};
};

TEST_P(TeamOfFour, RunsEachPartOnceWhetherItsThreadsSpinOrSleep) {
  for (int round = 0; round < 500; ++round) {
    if (round % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const int parts = round % 9;
    std::vector<int> runs(parts);
    std::vector<std::thread::id> threads(parts);
    team.run(parts, [&](int part) {
      ++runs[part];
      threads[part] = std::this_thread::get_id();
    });
    ASSERT_THAT(runs, testing::Each(1));
    ASSERT_EQ(std::set(threads.begin(), threads.end()).size(), size_t(std::min(parts, 4)));
  }
}

TEST_P(TeamOfFour, KeepsNestedWorkOnItsThread) {
  std::atomic<int> stayed = 0;
  team.run(4, [&](int) {
    const std::thread::id outer = std::this_thread::get_id();
    team.run(3, [&](int) { stayed += std::this_thread::get_id() == outer ? 1 : 0; });
  });
  EXPECT_EQ(stayed, 12);
  EXPECT_EQ(thread_count(), 4);
}

TEST_P(TeamOfFour, PassesOnAnExceptionAndGoesOn) {
  for (const int guilty : {0, 3}) {
    EXPECT_THROW(team.run(4, [&](int part) { require(part != guilty, "bad part"); }), InputError);
    std::atomic<int> runs = 0;
    team.run(4, [&](int) { ++runs; });
    EXPECT_EQ(runs, 4);
  }
}

TEST_P(TeamOfFour, WorksInAForkedChild) {
  std::atomic<int> done = 0;
  team.run(4, [&](int) { ++done; });
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    team.run(4, [&](int) { ++done; });
    _exit(done == 8 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

INSTANTIATE_TEST_SUITE_P(Passive, TeamOfFour, testing::Bool());

}  // namespace
}  // namespace lockstep::cpu
