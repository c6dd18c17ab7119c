#include "harness/doctor/python_stacks.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "engine/base/process.hpp"
#include "engine/base/text.hpp"

namespace lockstep {
namespace {

/// By what it has loaded, since a process may rename itself or embed the interpreter.
bool runs_python(pid_t pid) {
  return std::ranges::any_of(mappings_of(pid), [](const Mapping& mapping) {
    const std::string name = fs::path(mapping.path).filename();
    return mapping.access.find('x') != std::string::npos &&
           (name.starts_with("python") || name.starts_with("libpython"));
  });
}

/// On our path, or else beside an interpreter, as in an environment that was not activated.
std::string find_py_spy(const std::vector<PythonStacks>& pythons) {
  const char* path = std::getenv("PATH");
  std::vector<std::string> folders = split(path ? path : "", ":");
  for (const PythonStacks& python : pythons) {
    const std::vector<std::string> words = arguments_of(python.process);
    if (words.empty() || !fs::path(words[0]).has_parent_path()) continue;
    folders.push_back(fmt::format("/proc/{}/cwd", python.process) /
                      fs::path(words[0]).parent_path());
  }
  for (const std::string& folder : folders) {
    std::error_code absent;
    const fs::path program = fs::absolute(fs::path(folder) / "py-spy", absent);
    if (fs::is_regular_file(program, absent) && access(program.c_str(), X_OK) == 0) return program;
  }
  return "";
}

std::vector<PythonThread> python_threads_in(const Json& dump) {
  std::vector<PythonThread> threads;
  for (const Json& entry : dump.get_ref<const Json::array_t&>()) {
    const Json id = entry.value("os_thread_id", Json());
    const Json name = entry.value("thread_name", Json());
    PythonThread thread{id.is_null() ? 0 : id.get<pid_t>(),
                        name.is_null() ? "" : name.get<std::string>(),
                        entry.value("owns_gil", false)};
    for (const Json& frame : entry.at("frames")) {
      thread.frames.push_back(fmt::format("{} at {}:{}", frame.at("name").get<std::string>(),
                                          frame.at("filename").get<std::string>(),
                                          frame.at("line").get<int64_t>()));
    }
    threads.push_back(std::move(thread));
  }
  // The main thread comes first.
  std::ranges::stable_sort(threads, {}, &PythonThread::id);
  return threads;
}

std::string py_spy_failure(const Termination& end, const std::string& errors) {
  for (const char* sign : {"Permission", "not permitted"}) {
    if (errors.find(sign) == std::string::npos) continue;
    return "py-spy is not permitted to read the process. It needs root or "
           "kernel.yama.ptrace_scope at 0, no debugger attached, and in a container perhaps "
           "--cap-add SYS_PTRACE";
  }
  // Its reason comes first, and its own backtrace may follow.
  const std::vector<std::string> lines = split(errors, "\n");
  return fmt::format("py-spy {}{}", end.describe(),
                     lines.empty() ? "" : ": " + last_line(lines[0]));
}

/// Returns whether its time ran out.
bool run_py_spy(const std::string& program, double seconds, PythonStacks& python) {
  Process process{.arguments = {program, "dump", "--json", "--pid", std::to_string(python.process)},
                  .time_limit = seconds};
  // py-spy would wait for ever to pause a thread that is inside a driver.
  if (std::ranges::count(threads_of(python.process), 'D', &Task::state) > 0) {
    process.arguments.emplace_back("--nonblocking");
  }
  // The hang is the finding, and no trouble with py-spy may take its place.
  try {
    const File output = File::in_memory();
    const File errors = File::in_memory();
    const Termination end = run_process(process, output, errors);
    if (end.hung) {
      python.problem = fmt::format("py-spy gave no answer in {:g} s", seconds);
      return true;
    }
    if (end.succeeded()) python.threads = python_threads_in(Json::parse(output.read()));
    if (!python.threads.empty()) return false;
    python.problem =
        end.succeeded() ? "py-spy found no Python thread" : py_spy_failure(end, errors.read());
  } catch (const InputError& error) {
    python.problem = error.what();
  } catch (const Json::exception& error) {
    python.problem = "py-spy's answer cannot be read: " + reason_of(error);
  }
  return false;
}

}  // namespace

std::vector<PythonStacks> python_stacks_of(const std::vector<Task>& processes, double seconds) {
  std::vector<PythonStacks> stacks;
  for (const Task& process : processes) {
    if (runs_python(process.id)) stacks.push_back({process.id});
  }
  const std::string program = find_py_spy(stacks);
  int overruns = 0;
  for (PythonStacks& python : stacks) {
    if (program.empty()) {
      python.problem = "py-spy is not on the PATH; `pip install py-spy` gives it";
    } else if (overruns == 2) {
      python.problem = "py-spy was not tried, since it gave no answer for two other processes";
    } else {
      overruns += int(run_py_spy(program, seconds, python));
    }
  }
  return stacks;
}

std::vector<std::string> describe(const std::vector<PythonStacks>& stacks) {
  struct Shared {
    std::vector<std::string> frames;
    std::string problem;
    std::vector<std::string> owners;
  };
  std::vector<Shared> groups;
  const auto add = [&](const Shared& one) {
    const auto alike = std::ranges::find_if(groups, [&](const Shared& group) {
      return group.frames == one.frames && group.problem == one.problem;
    });
    alike == groups.end() ? groups.push_back(one) : alike->owners.push_back(one.owners[0]);
  };
  for (const PythonStacks& python : stacks) {
    if (!python.problem.empty()) add({{}, python.problem, {std::to_string(python.process)}});
    for (const PythonThread& thread : python.threads) {
      add({thread.frames,
           "",
           {fmt::format("{}{} of process {}{}", thread.id,
                        thread.name.empty() ? "" : " (" + thread.name + ")", python.process,
                        thread.holds_gil ? " (holds the GIL)" : "")}});
    }
  }
  std::vector<std::string> lines;
  for (const auto& [frames, problem, owners] : groups) {
    const bool several = owners.size() > 1;
    lines.push_back(problem.empty()
                        ? fmt::format("Python thread{} {}:", several ? "s" : "", join(owners))
                        : fmt::format("no Python stacks of process{} {}: {}", several ? "es" : "",
                                      join(owners), problem));
    for (size_t i = 0; i < frames.size(); ++i) {
      lines.push_back(fmt::format("  #{:<2} {}", i, frames[i]));
    }
  }
  return lines;
}

void add_python_stacks(Json& document, const std::vector<PythonStacks>& stacks) {
  for (const PythonStacks& python : stacks) {
    Json entry{{"pid", python.process}, {"threads", Json::array()}};
    for (const auto& [id, name, holds_gil, frames] : python.threads) {
      entry["threads"].push_back(
          {{"thread", id}, {"name", name}, {"holds_gil", holds_gil}, {"stack", frames}});
    }
    if (!python.problem.empty()) entry["no_stack"] = python.problem;
    document["python"].push_back(std::move(entry));
  }
}

}  // namespace lockstep
