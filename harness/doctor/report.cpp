#include "harness/doctor/report.hpp"

#include "engine/base/error.hpp"
#include "harness/doctor/flushing.hpp"

namespace lockstep {
namespace {

void require_readable(pid_t pid) {
  const std::vector<Task> threads = threads_of(pid);
  require(!threads.empty(), "--pid {}: there is no such process", pid);
  require(threads[0].state != 'Z', "--pid {}: that process has ended", pid);
  if (!mappings_of(pid).empty()) return;
  fail<Unavailable>("--pid {}: its memory map cannot be read; run this as its user, or as root",
                    pid);
}

void judge_backend(const BackendFacts& backend, Item& item, DoctorReport& report, Json& document) {
  Json entry{{"name", backend.name}, {"available", backend.reason.empty()}};
  item.reported = true;
  if (backend.reason.empty()) {
    document["environment"]["backends"][backend.name] = backend.facts;
    entry["device"] = Json(backend.facts).value("device", "");
    entry["kernels"] = backend.kernels;
    item.pass();
  } else {
    entry["reason"] = backend.reason;
    item.waive(backend.reason);
  }
  document["backends"].push_back(std::move(entry));
  // A machine may lack a GPU, but the cpu backend should run anywhere.
  if (backend.name != "cpu" || backend.reason.empty()) return;
  report.problems.push_back({"no-cpu-backend", "cpu is unavailable: " + backend.reason,
                             "install OpenBLAS's OpenMP or pthread build"});
  item.fail({report.problems.back().finding});
}

}  // namespace

DoctorReport examine_process(pid_t pid, const std::vector<BackendFacts>& backends, bool with_stacks,
                             Checklist& list, Json& document) {
  document["pid"] = pid;
  for (const char* key : {"backends", "problems", "unchecked"}) document[key] = Json::array();
  require_readable(pid);
  DoctorReport report;
  for (const BackendFacts& backend : backends) {
    judge_backend(backend, list.add("backend", backend.name), report, document);
  }
  std::vector<Examination> parts = examine_quietly(pid);
  if (with_stacks) add_stacks(document, report.stacks = stacks_of(pid));
  parts.push_back(examine_flushing(pid));
  require_readable(pid);  // one that ended meanwhile would seem healthy
  for (const Examination& part : parts) {
    Item& item = list.add("check", part.subject).pass();
    if (!part.unchecked.empty()) item.cannot_judge(part.unchecked);
    for (const std::string& line : part.unchecked) document["unchecked"].push_back(line);
    std::vector<std::string> findings;
    for (const Problem& problem : part.problems) {
      findings.insert(findings.end(), {problem.finding, "try: " + problem.advice});
      report.problems.push_back(problem);
    }
    if (!findings.empty()) item.fail(findings);
  }
  add_problems(document, report.problems);
  return report;
}

void add_problems(Json& document, const std::vector<Problem>& problems) {
  Json& entries = document["problems"] = Json::array();
  for (const auto& [kind, finding, advice] : problems) {
    entries.push_back({{"kind", kind}, {"problem", finding}, {"advice", advice}});
  }
}

void add_stacks(Json& document, const std::vector<ThreadStack>& stacks) {
  Json& entries = document["threads"] = Json::array();
  for (const ThreadStack& stack : stacks) {
    entries.push_back({{"pid", stack.process},
                       {"thread", stack.thread.id},
                       {"name", stack.thread.name},
                       {"activity", stack.activity},
                       {"stack", stack.frames}});
    if (!stack.problem.empty()) entries.back()["no_stack"] = stack.problem;
  }
}

}  // namespace lockstep
