#include "harness/cli/worker_options.hpp"

#include <sched.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "harness/run/saved_call.hpp"

namespace lockstep::cli {
namespace {

constexpr double usual_stall = 30;
// Each worker has a whole team of threads, and its own context on a GPU.
constexpr int most_jobs_unasked = 8;

int usable_cores() {
  cpu_set_t cores{};
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : most_jobs_unasked;
}

}  // namespace

void WorkerOptions::declare(Options& options) {
  options.number("--jobs", jobs, 0,
                 "Worker processes (default: one a core, up to 8). 0 runs the kernels in this "
                 "process, for a debugger");
  options.real("--stall", stall, 0.1, 1e7,
               "Seconds without progress after which a kernel has hung (default: 30)");
}

WorkerPoolOptions WorkerOptions::pool() const {
  return {jobs.value_or(std::min(usable_cores(), most_jobs_unasked)),
          {stall.value_or(usual_stall)}};
}

std::string WorkerOptions::flags() const { return stall ? fmt::format(" --stall {}", *stall) : ""; }

Shard parse_shard(const std::string& text) {
  std::istringstream stream(text);
  Shard shard;
  char slash = 0;
  const bool whole = stream >> shard.index >> slash >> shard.count && stream.eof() && slash == '/';
  require(whole && shard.index >= 1 && shard.index <= shard.count && shard.count <= 1'000'000,
          "--shard is '{}', but must be I/N with I from 1 to N, such as 2/4", text);
  return shard;
}

std::vector<std::string> save_calls(std::vector<Result>& results, const std::string& folder,
                                    const PluginOptions& plugins, Console& console) {
  std::vector<std::string> files;
  for (Result& result : results) {
    std::string& file = files.emplace_back();
    if (!result.call || !result.judgement.failed()) continue;
    SavedCall saved = *result.call;
    saved.case_id = result.case_id;
    saved.kernel = result.kernel;
    saved.finding = result.judgement.details[0];
    try {
      file = save_call(folder, saved);
    } catch (const InputError& error) {
      console.warning(error.what());  // the verdict matters more
      continue;
    }
    result.judgement.details.push_back(fmt::format(
        "saved: {} replay {}{}", shell_word(console.program), shell_word(file), plugins.flags()));
  }
  return files;
}

void name_crashes(const std::vector<Result>& results, Json& document) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].crash_or_hang.empty())
      document["results"][i]["status"] = results[i].crash_or_hang;
  }
}

}  // namespace lockstep::cli
