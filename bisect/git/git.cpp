#include "bisect/git/git.hpp"

#include "engine/base/error.hpp"
#include "engine/base/text.hpp"

namespace lockstep::bisect {
namespace {

struct Reply {
  Termination termination;
  std::string output;
  std::string errors;
};

Reply ask(const Git& git, const std::vector<std::string>& arguments) {
  Process process{{"git"}, git.folder, git.environment, git.time_limit};
  process.arguments.insert(process.arguments.end(), git.options.begin(), git.options.end());
  process.arguments.insert(process.arguments.end(), arguments.begin(), arguments.end());
  process.environment.emplace_back("GIT_TERMINAL_PROMPT=0");
  const File output = File::in_memory();
  const File errors = File::in_memory();
  Reply reply{run_process(process, output, errors), output.read(), errors.read()};
  if (reply.output.ends_with('\n')) reply.output.pop_back();
  return reply;
}

/// git follows the cause with advice.
std::string cause_in(const std::string& errors) {
  for (const std::string& line : split(errors, "\n")) {
    if (line.starts_with("fatal: ") || line.starts_with("error: ")) return line;
  }
  return last_line(errors);
}

}  // namespace

std::string Git::run(const std::vector<std::string>& arguments) const {
  const Reply reply = ask(*this, arguments);
  if (reply.termination.succeeded()) return reply.output;
  fail("{}: git {} {}: {}", folder.string(), arguments[0], reply.termination.describe(),
       cause_in(reply.errors));
}

std::optional<std::string> Git::attempt(const std::vector<std::string>& arguments) const {
  const Reply reply = ask(*this, arguments);
  if (!reply.termination.succeeded()) return std::nullopt;
  return reply.output;
}

fs::path Git::path(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), "rev-parse");
  return fs::weakly_canonical(fs::absolute(folder) / run(arguments));
}

}  // namespace lockstep::bisect
