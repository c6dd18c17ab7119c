// Hunts in real repositories of every shape.

#include "bisect/tests/support.hpp"

namespace lockstep::bisect {
namespace {

using Repositories = RealHunt;

std::map<fs::path, std::pair<std::string, fs::file_time_type>> snapshot(const fs::path& folder) {
  std::map<fs::path, std::pair<std::string, fs::file_time_type>> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    files[entry] = {entry.is_regular_file() ? contents(entry) : "", entry.last_write_time()};
  }
  return files;
}

TEST_F(Repositories, LeavesEveryByteOfTheUsersAlone) {
  const std::string culprit = bury({{"test", "exit 1"}});
  request.bad = repo.head();
  repo.git({"bisect", "start", request.bad, request.good});
  File::create(repo.path() / "value").write("staged");
  repo.git({"add", "value"});
  File::create(repo.path() / "test").write("exit 0 # not staged");
  request.build = "git tag scribble && echo more >>value && git add value";
  const auto before = snapshot(repo.path());

  // As in a hook, where git has been pointed at the user's repository.
  setenv("GIT_DIR", (repo.path() / ".git").c_str(), 1);
  const Report report = hunt();
  unsetenv("GIT_DIR");
  EXPECT_THAT(culprits_of(report), ElementsAre(culprit));
  EXPECT_TRUE(snapshot(repo.path()) == before);
}

TEST_F(Repositories, FindsACulpritOnABranchThatForkedBeforeTheGoodEnd) {
  repo.git({"checkout", "--quiet", "-b", "side"});
  const std::string culprit = repo.commit({{"test", "exit 1"}});
  repo.pad(2);
  repo.git({"checkout", "--quiet", "main"});
  request.good = repo.commit();
  repo.pad(2);
  const std::string merge = repo.merge("side");
  repo.pad(2);
  EXPECT_THAT(culprits_of(hunt()), ElementsAre(culprit));
  request.first_parent = true;
  EXPECT_THAT(culprits_of(hunt()), ElementsAre(merge));
}

TEST_F(Repositories, BlamesAMergeOfBranchesThatAreEachGood) {
  request.run = "! { test -f left && test -f right; }";
  repo.git({"checkout", "--quiet", "-b", "side"});
  repo.commit({{"left", ""}});
  repo.git({"checkout", "--quiet", "main"});
  repo.commit({{"right", ""}});
  const std::string merge = repo.merge("side");
  repo.pad(1);
  const Report report = hunt();
  EXPECT_THAT(culprits_of(report), ElementsAre(merge));
  EXPECT_THAT(report.warnings, IsEmpty());
}

class Submodules : public RealHunt {
 protected:
  Submodules() {
    library.commit({{"test", "exit 0"}});
    repo.git({"submodule", "add", "--name", "a.name", library.path(), "third party"});
    request.good = repo.commit();
    request.run = "'third party/test'";
    repo.pad(1);
    library.commit({{"test", "exit 1"}});
    repo.git({"submodule", "update", "--remote"});
    culprit = repo.commit({{"note", ""}});
    repo.pad(1);
  }

  ScratchRepository library;
  std::string culprit;
};

TEST_F(Submodules, ComeFromTheUsersCopyAtEachCommitsVersion) {
  fs::remove_all(library.path());
  const auto before = snapshot(repo.path());
  EXPECT_THAT(culprits_of(hunt()), ElementsAre(culprit));
  EXPECT_TRUE(snapshot(repo.path()) == before);
}

TEST_F(Submodules, AreFetchedIfTheUserHasNoCopy) {
  request.repository = repo.beside("bare");
  repo.git({"clone", "--quiet", "--bare", ".", request.repository});
  setenv("GIT_ALLOW_PROTOCOL", "file", 1);
  EXPECT_THAT(culprits_of(hunt()), ElementsAre(culprit));

  fs::remove_all(library.path());
  request.fresh = true;
  const Report report = hunt();
  unsetenv("GIT_ALLOW_PROTOCOL");
  EXPECT_EQ(report.findings.verdict, Verdict::inconclusive);
  EXPECT_THAT(report.untestable.at(report.range.good), HasSubstr("submodule third party"));
}

TEST_F(Repositories, WorksInAShallowSparseAndPartialClone) {
  repo.pad(1);
  fs::create_directory(repo.path() / "deep");
  request.good = repo.commit({{"deep/test", "exit 0"}});
  repo.git({"tag", "-a", "v1", "-m", "v1"});
  const std::string culprit = bury({{"deep/test", "exit 1"}});
  request.repository = repo.beside("clone");
  repo.git({"config", "uploadpack.allowFilter", "true"});
  repo.git({"clone", "--quiet", "--depth=6", "--sparse", "--filter=blob:none",
            "file://" + repo.path().string(), request.repository});
  request.build = "git describe | grep ^v1 && git log && git diff-index --cached --quiet HEAD";
  request.run = "deep/test";
  EXPECT_THAT(culprits_of(hunt()), ElementsAre(culprit));
  request.good = "HEAD~6";
  EXPECT_THAT(error(), HasSubstr("this clone is shallow"));
}

TEST_F(Repositories, WorksInALinkedWorktreeWithLongHashes) {
  ScratchRepository other("sha256");
  request.good = other.commit({{"test", "exit 0"}});
  const std::string culprit = other.commit({{"test", "exit 1"}});
  request.build = "git log";
  request.repository = other.beside("linked");
  other.git({"worktree", "add", "--quiet", request.repository});
  EXPECT_THAT(culprits_of(hunt()), ElementsAre(culprit));
}

TEST_F(Repositories, BadInputIsNamedBeforeAnythingIsWritten) {
  EXPECT_THAT(error(), HasSubstr("are the same commit"));
  repo.pad(1);
  std::swap(request.good, request.bad);
  EXPECT_THAT(error(), HasSubstr("are they swapped?"));
  for (const std::string revision : {"nowhere", "--all", "HEAD:test", "HEAD~1..HEAD", "^HEAD"}) {
    request.good = revision;
    EXPECT_THAT(error(), HasSubstr("the good revision '" + revision + "' names no commit"));
  }
  request.good = "HEAD~1";
  request.bad = "HEAD";
  request.metric = "speed";
  EXPECT_THAT(error(), HasSubstr("unknown metric 'speed'"));
  request.metric = "exit";
  EXPECT_FALSE(fs::exists(request.work));

  request.work = repo.path() / "value";
  EXPECT_THAT(error(), HasSubstr("value: cannot make the work folder"));
  request.repository = repo.beside("absent");
  EXPECT_THAT(error(), HasSubstr("absent: there is no such folder"));
  request.repository = "/";
  EXPECT_THAT(error(), HasSubstr("/: git rev-parse exited with 128"));
}

}  // namespace
}  // namespace lockstep::bisect
