// The Python stacks of a hung command. A script stands in for py-spy, and a C program for Python.

#include "harness/doctor/python_stacks.hpp"

#include "harness/run/tests/support.hpp"

namespace lockstep {
namespace {

class PySpy : public Program {
 protected:
  PySpy() {
    fs::create_directories(scratch / "venv");
    fs::copy_file(patient, scratch / "venv/python3");
    environment = {"PATH=" + scratch / "bin"};
  }

  void install(const std::string& folder, const std::string& script) const {
    fs::permissions(scratch.write(folder + "/py-spy", "#!/bin/sh\n" + script),
                    fs::perms::owner_all);
  }

  nlohmann::json watch(const std::string& script = "venv/python3 wait") {
    nlohmann::json result = lockstep({"watch", "--stall", "0.3", "--", "/bin/sh", "-c", script}, 1);
    EXPECT_EQ(result["status"], "hung");
    return result;
  }
};

TEST_F(PySpy, IsAskedAboutEveryPythonProcessAndNoOther) {
  install("bin", R"(printf '[{"os_thread_id": %s, "thread_name": null, "owns_gil": false, "frames":
                    [{"name": "load", "filename": "data.py", "line": 12}]}]' "$4")");
  const nlohmann::json python = watch("venv/python3 wait & venv/python3 wait & wait")["python"];
  ASSERT_EQ(python.size(), 2);
  EXPECT_EQ(python[1]["threads"][0]["thread"], python[1]["pid"]);
  EXPECT_EQ(python[1]["threads"][0]["stack"][0], "load at data.py:12");
  EXPECT_THAT(out, AllOf(HasSubstr("Python threads"), HasSubstr("#0  load at data.py:12")));
  EXPECT_FALSE(watch(patient + " wait").contains("python"));
}

TEST_F(PySpy, ItsTroubleIsAHintAndTheHangStands) {
  EXPECT_THAT(std::string(watch()["python"][0]["no_stack"]), HasSubstr("pip install py-spy"));
  for (const auto& [script, hint] : std::map<std::string, std::string>{
           {"echo 'Permission Denied' >&2; exit 1", "ptrace_scope at 0"},
           {"printf 'Error: too new\\nbacktrace' >&2; exit 1", "exited with 1: Error: too new"},
           {"echo '[{}]'", "answer cannot be read"}}) {
    install("venv", script);
    watch();
    EXPECT_THAT(out, HasSubstr(hint));
  }
}

TEST_F(PySpy, HasATimeLimit) {
  install("venv", "exec /bin/sleep 1000");
  const Child python({{scratch / "venv/python3", "wait"}}, {});
  const char* given = std::getenv("PATH");
  const std::string path = given ? given : "";
  setenv("PATH", "", 1);
  const std::vector<PythonStacks> stacks = python_stacks_of({3, {.id = python.pid()}}, 0.1);
  setenv("PATH", path.c_str(), 1);
  ASSERT_EQ(stacks.size(), 3);
  EXPECT_EQ(stacks[1].problem, "py-spy gave no answer in 0.1 s");
  EXPECT_THAT(stacks[2].problem, HasSubstr("not tried"));
}

}  // namespace
}  // namespace lockstep
