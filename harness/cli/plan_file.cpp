#include "harness/cli/plan_file.hpp"

#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"
#include "engine/base/file.hpp"
#include "engine/io/unicode.hpp"
#include "harness/bench/tuning.hpp"

namespace lockstep::cli {
namespace {

constexpr const char* format_name = "lockstep-plan";
constexpr int format_version = 1;

Placement read_plan(const std::string& file, const std::string& device, Console& console) {
  try {
    const nlohmann::json plan = nlohmann::json::parse(to_utf8(read_text(file)));
    require(plan.at("format") == format_name && plan.at("schema") == format_version,
            "{}: it is not a plan of version {}", file, format_version);
    if (plan.at("device") != device) {
      console.warning(fmt::format("{} was timed on {}", file, plan.at("device").dump()));
    }
    return plan.at("rows");
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    fail("{}: it is not a plan: {}", file, message.substr(message.find(' ') + 1));
  }
}

}  // namespace

void follow_plan(const std::string& file, Backend& backend, Executor& executor, Console& console) {
  const std::string device = backend.describe().at("device");
  const bool exists = std::filesystem::exists(file);
  Placement rows = exists ? read_plan(file, device, console) : Placement();
  const size_t known = rows.size();
  add_fastest_rows(backend, executor.graph(), rows);
  try {
    executor.place(rows);
  } catch (const InputError& error) {
    fail("{}: {}", file, error.what());
  }
  if (exists && rows.size() == known) return;
  const nlohmann::json plan{
      {"format", format_name}, {"schema", format_version}, {"device", device}, {"rows", rows}};
  write_file(file, plan.dump(1) + "\n");
}

}  // namespace lockstep::cli
