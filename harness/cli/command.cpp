// Runs one command: turns exceptions into exit codes, and writes the JSON document.

#include "harness/cli/command.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"
#include "engine/base/file.hpp"
#include "engine/core/machine.hpp"
#include "harness/cli/ci_report.hpp"
#include "harness/cli/parser.hpp"
#include "harness/cli/stale_results.hpp"
#include "harness/results/build_info.hpp"
#include "harness/tensors/crash_guard.hpp"

namespace lockstep::cli {
namespace {

constexpr int schema_version = 1;

/// Runs `work`. If it throws, reports that and returns the exit code for that kind of failure.
template <class Work>
Exit guarded(Console& console, Json& document, Work work) {
  const auto report = [&](std::string_view message, Exit exit) {
    console.error(message);
    document["error"] = message;
    return exit;
  };
  try {
    return work();
  } catch (const InputError& error) {
    return report(error.what(), Exit::bad_input);
  } catch (const std::filesystem::filesystem_error& error) {
    return report(fmt::format("{}: {}", error.path1().string(), error.code().message()),
                  Exit::bad_input);
  } catch (const Unavailable& error) {
    return report(error.what(), Exit::no_verdict);
  } catch (const std::bad_alloc&) {
    return report("out of memory", Exit::no_verdict);
  } catch (const std::exception& error) {
    return report(error.what(), Exit::mismatch);
  }
}

Json new_document(const std::string& command) {
  return {{"schema", schema_version},
          {"command", command},
          {"verdict", "incomplete"},
          {"environment",
           {{"version", build_version()},
            {"commit", build_commit()},
            {"processor", processor_name()},
            {"threads", thread_count()},
            {"backends", Json::object()}}}};
}

std::optional<Invocation> parse_or_report(const std::vector<std::string>& arguments,
                                          Console& console) {
  try {
    return parse(arguments, console);
  } catch (const InputError& error) {
    Json document = new_document(arguments.empty() ? "" : arguments[0]);
    document.update({{"verdict", "error"}, {"error", error.what()}});
    replace_stale_results(arguments, document);
    throw;
  }
}

Exit execute(const Invocation& invocation, Console& console) {
  if (invocation.threads) set_thread_count(*invocation.threads);
  Json document = new_document(invocation.command);
  const auto start = std::chrono::steady_clock::now();
  const auto save_junit = [&] {
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    write_file(invocation.junit_file, junit_xml(document, time.count()));
  };
  const auto save = [&] { write_file(invocation.json_file, text_of(document)); };
  // A bad path shows before the work, and a crash cannot leave an earlier run's pass in the file.
  const bool saves = !invocation.json_file.empty();
  if (saves && !is_stream(invocation.json_file)) save();
  if (!invocation.junit_file.empty() && !is_stream(invocation.junit_file)) save_junit();
  CrashGuard::report_to(invocation.json_file, [document](const std::string& message) mutable {
    document["verdict"] = "error";
    document["error"] = message;
    return text_of(document);
  });

  console.document_is_read = saves || !invocation.junit_file.empty() || in_github_job();
  const Exit exit =
      guarded(console, document, [&] { return invocation.action(console, document); });
  console.end_progress();
  constexpr std::array verdicts{"pass", "fail", "error", "inconclusive"};
  // A command with verdicts of its own has already set one.
  if (document["verdict"] == "incomplete") document["verdict"] = verdicts[size_t(exit)];
  if (saves) save();
  if (!invocation.junit_file.empty()) save_junit();
  if (invocation.reports_to_ci) annotate_github_job(document, console);
  return exit;
}

}  // namespace

std::string text_of(const Json& document) {
  // A file's name need not be valid UTF-8.
  return document.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Exit run(const std::vector<std::string>& arguments, Console& console) {
  Json unused;
  return guarded(console, unused, [&] {
    const std::optional<Invocation> invocation = parse_or_report(arguments, console);
    return invocation ? execute(*invocation, console) : Exit::good;
  });
}

}  // namespace lockstep::cli
